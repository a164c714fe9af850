"""Digests of files. One is remembered for as long as its file's status proves it unchanged."""

import hashlib
import os
import sys
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import BinaryIO

from bevel.jit import store
from bevel.system.storage import watch_for_writes

_SECOND = 1_000_000_000
_WORTH_REMEMBERING_BYTES = 1 << 20


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def status_of(file: int | Path) -> tuple[int, ...]:
    status = os.stat(file)
    # Windows gives a file's birth in place of its last change.
    changed = status.st_mtime_ns if sys.platform == "win32" else status.st_ctime_ns
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, changed


def file_digest(path: Path) -> str:
    with open(path, "rb") as file:
        compute = partial(hashlib.file_digest, file, "sha256")
        return remembered(file, lambda: compute().hexdigest(), may_be_mapped=True)


def remembered(file: BinaryIO, compute: Callable[[], str], *, may_be_mapped: bool = False) -> str:
    """An open file's digest, computed only if none is known for its present status."""
    status, now = status_of(file.fileno()), time.time_ns()
    if not _is_worth_remembering(status):
        return compute()
    if (known := store.read("plans", _note_name(status))) is not None:
        return known.decode()
    is_watched = was_settled(status, now) and (not may_be_mapped or watch_for_writes(file.fileno()))
    found = compute()
    if is_watched and status_of(file.fileno()) == status:
        remember(status, found)
    return found


def was_settled(status: tuple[int, ...], moment: int) -> bool:
    """Whether a write after `moment` must change the status: file times advance in steps."""
    changed = status[-1]
    return moment - changed > (_SECOND // 20 if changed % _SECOND else 2 * _SECOND)


def remember(status: tuple[int, ...], found: str) -> None:
    if _is_worth_remembering(status):
        store.write("plans", _note_name(status), found.encode())


@cache
def source_digest() -> str:
    """Of Bevel itself, since what one version stored means nothing to another."""
    total = hashlib.sha256()
    for folder, folders, files in os.walk(Path(__file__).parents[2]):
        folders[:] = sorted(name for name in folders if name != "__pycache__")
        for name in sorted(files):
            if name.endswith((".py", ".pyc")):
                with open(f"{folder}/{name}", "rb", buffering=0) as file:
                    total.update(file.read())
    return total.hexdigest()


def _is_worth_remembering(status: tuple[int, ...]) -> bool:
    """Not on a file system that keeps whole seconds: images often give every file one date."""
    return status[2] >= _WORTH_REMEMBERING_BYTES and status[-1] % _SECOND != 0


def _note_name(status: tuple[int, ...]) -> str:
    # Earlier versions took their notes without syncing.
    return f"{digest(status, 'synced')[:32]}.digest"
