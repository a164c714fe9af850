"""What files need of the system beyond reading and writing: renaming, syncing and locks."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

if sys.platform == "win32":
    from bevel.system.windows import storage as windows
else:
    import fcntl

# Linux's numbers for tmpfs, ramfs and hugetlbfs.
_IN_MEMORY = (0x01021994, 0x858458F6, 0x958458F6)


def read_at(descriptor: int, size: int, start: int) -> bytes:
    if sys.platform == "win32":
        with _positioned(descriptor, start):
            return os.read(descriptor, size)
    return os.pread(descriptor, size, start)


def write_at(descriptor: int, data: memoryview, start: int) -> int:
    """Says how many of the bytes it wrote."""
    if sys.platform == "win32":
        with _positioned(descriptor, start):
            return os.write(descriptor, data)
    return os.pwrite(descriptor, data, start)


@contextmanager
def _positioned(descriptor: int, start: int) -> Iterator[None]:
    before = os.lseek(descriptor, 0, os.SEEK_CUR)
    os.lseek(descriptor, start, os.SEEK_SET)
    try:
        yield
    finally:
        os.lseek(descriptor, before, os.SEEK_SET)


def replace(source: Path, target: Path) -> None:
    """Whoever has the target mapped keeps what it held."""
    if sys.platform == "win32":
        windows.replace(source, target)
    else:
        os.replace(source, target)


def remove(path: Path) -> None:
    """It may be missing, or mapped."""
    if sys.platform == "win32":
        windows.remove(path)
    else:
        path.unlink(missing_ok=True)


def watch_for_writes(descriptor: int) -> bool:
    """Makes the next write to a file change its times, and says whether that worked.

    On Linux, a write through a mapping does so only if the page is clean, and a file that lives in
    memory has no clean pages. Windows and macOS promise nothing of such a write.
    """
    if sys.platform != "linux":
        return False
    status = (ctypes.c_ulong * 32)()
    if ctypes.CDLL(None).fstatfs(descriptor, status) or status[0] in _IN_MEMORY:
        return False
    try:
        os.fsync(descriptor)
    except OSError:
        return bool(os.fstatvfs(descriptor).f_flag & os.ST_RDONLY)
    return True


def sync_file(descriptor: int) -> None:
    """Makes a file's contents outlast a loss of power."""
    os.fsync(descriptor)
    if sys.platform == "darwin":
        # There, `fsync` leaves them in the drive's own cache. Some file systems can do no more.
        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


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
    if sys.platform == "win32":
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_BINARY)
        with suppress(OSError):
            windows.lock(descriptor)
    else:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        with suppress(OSError):
            os.lockf(descriptor, os.F_LOCK, 0)
    return descriptor


@contextmanager
def locked_folder(folder: Path) -> Iterator[None]:
    """Keeps out others who ask for the same lock, on file systems that have locks."""
    with ExitStack() as stack:
        with suppress(OSError):
            if sys.platform == "win32":
                stack.enter_context(windows.locked_folder(folder))
            else:
                descriptor = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                # A forked child shares the descriptor, so closing it would not be enough.
                stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
        yield
