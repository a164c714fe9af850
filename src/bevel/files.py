"""Writing files whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from bevel.errors import BevelError, quoted


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yields a file that takes the place of `path` once the block has ended without an error."""
    if "\0" in os.fspath(path):
        raise BevelError(f"cannot write {quoted(path)}: no file can have that name")
    target = Path(os.path.realpath(path))
    draft = target.parent / f".bevel-{os.urandom(8).hex()}.part"
    try:
        if target.exists() and not target.is_file():
            raise BevelError(f"cannot write {quoted(path)}: it is not a regular file")
        with open(draft, "xb") as file:
            yield file
        with suppress(FileNotFoundError):
            draft.chmod(target.stat().st_mode)
        os.replace(draft, target)
    except OSError as error:
        raise BevelError(f"cannot write {quoted(path)}: {error.strerror or error}") from None
    finally:
        with suppress(OSError):
            draft.unlink()
