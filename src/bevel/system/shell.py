"""Command lines as the system's shell spells them. On Windows a backslash is part of a path."""

import shlex
import subprocess
import sys
from collections.abc import Sequence


def split_command(line: str) -> list[str]:
    """Raises ValueError if a quotation is left open."""
    words = shlex.shlex(line, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if sys.platform == "win32":
        words.escape = ""
    return list(words)


def join_command(words: Sequence[str]) -> str:
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)
