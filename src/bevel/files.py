"""Writing files whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from bevel.errors import BevelError, quoted
from bevel.system.access import copy_access
from bevel.system.storage import remove, replace, sync_file, sync_folder

_PRIVATE = 0o600


@contextmanager
def atomic_write(path: str | os.PathLike[str], *, like: Path | None = None) -> Iterator[BinaryIO]:
    """Yields a file that takes the place of `path` once the block has ended without an error.

    From its first byte, it is as private as the file that it replaces, or else as `like`.
    """
    with writing(path):
        target = writable_target(path)
        model = next((p for p in (target, like) if p and p.exists()), None)
        with _draft(target, 0o666 if model is None else _PRIVATE) as file:
            if model is not None:
                copy_access(model, file)
            yield file
            file.flush()
            sync_file(file.fileno())
        sync_folder(target.parent)


@contextmanager
def disposable_write(path: Path) -> Iterator[BinaryIO]:
    """As `atomic_write`, but for this user alone, and unsynced: its reader must notice damage."""
    with _draft(path, _PRIVATE) as file:
        yield file


@contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[None]:
    """Gives the system's errors as Bevel's."""
    try:
        yield
    except OSError as error:
        raise BevelError(f"cannot write {quoted(path)}: {error.strerror or error}") from None


def writable_target(path: str | os.PathLike[str]) -> Path:
    """The file that `path` leads to. A rename needs no permission of it, so that is asked here."""
    if "\0" in os.fspath(path):
        raise BevelError(f"cannot write {quoted(path)}: no file can have that name")
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise BevelError(f"cannot write {quoted(path)}: it is not a regular file")
    if target.exists() and not (target.stat().st_mode & 0o222 and os.access(target, os.W_OK)):
        what = f"leads to {quoted(target)}, which is" if os.path.islink(path) else "is"
        raise BevelError(f"cannot write {quoted(path)}: it {what} read-only")
    return target


@contextmanager
def _draft(target: Path, mode: int) -> Iterator[BinaryIO]:
    draft = target.parent / f".bevel-{os.urandom(8).hex()}.part"
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
        replace(draft, target)
    except BaseException:
        with suppress(OSError):
            remove(draft)
        raise
