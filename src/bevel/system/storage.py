"""What files need of the system beyond reading and writing: syncing, locks and owners."""

import ctypes
import fcntl
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

# Linux's numbers for tmpfs, ramfs and hugetlbfs.
_IN_MEMORY = (0x01021994, 0x858458F6, 0x958458F6)


def watch_for_writes(descriptor: int) -> bool:
    """Makes the next write to a file change its times, and says whether that worked.

    A write through a mapping does so only if the page is clean, and a file that lives in memory
    has no clean pages.
    """
    if sys.platform == "linux":
        status = (ctypes.c_ulong * 32)()
        if ctypes.CDLL(None).fstatfs(descriptor, status) or status[0] in _IN_MEMORY:
            return False
    try:
        os.fsync(descriptor)
    except OSError:
        return bool(os.fstatvfs(descriptor).f_flag & os.ST_RDONLY)
    return True


def sync_folder(folder: Path) -> None:
    """Makes the renames in a folder outlast a loss of power, on file systems that can."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def open_locked(path: Path) -> int:
    """A private file, made if need be. No other process gets it until the descriptor is closed."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    with suppress(OSError):
        os.lockf(descriptor, os.F_LOCK, 0)
    return descriptor


def give_to(file: int | Path, *, user: int = -1, group: int = -1) -> bool:
    """Changes a file's owner or group, and says whether this process may."""
    try:
        os.chown(file, user, group)
    except OSError:
        return False
    return True


@contextmanager
def locked_folder(folder: Path) -> Iterator[None]:
    """Keeps out others who ask for the same lock, on file systems that have locks."""
    with ExitStack() as stack:
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            # A forked child shares the descriptor, so closing it would not be enough.
            stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
        yield
