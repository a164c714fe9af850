"""Files on Windows, where one that is open or mapped cannot simply be replaced or removed.

A mapped file can be renamed, and be marked to go when its last handle closes, if each of its
handles shares the right to delete. Those of `map_file` do.
"""

import ctypes
import mmap
import msvcrt
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bevel.system.windows.calls import call, checked

assert sys.platform == "win32"

_READ, _DELETE, _SHARE_ALL, _EXISTING, _DELETE_ON_CLOSE = 1 << 31, 1 << 16, 7, 3, 1 << 26
_EXCLUSIVE, _TIMED_OUT = 2, 0x102
# Other readers, and scanners for viruses, hold a file for a moment.
_PAUSES = (0.001, 0.004, 0.015, 0.06, 0.25, 0.5)
_WAIT_MILLISECONDS = 50


def map_file(descriptor: int) -> memoryview:
    handle = checked(
        "ReOpenFile", msvcrt.get_osfhandle(descriptor), _READ, _SHARE_ALL, 0, is_handle=True
    )
    with open(msvcrt.open_osfhandle(handle, os.O_RDONLY), "rb", buffering=0) as file:
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def replace(source: Path, target: Path) -> None:
    _patiently(lambda: _replace(source, target))


def remove(path: Path) -> None:
    """A file that is in use keeps its name until it goes, so it first gives that up."""
    if path.is_file() and os.access(path, os.W_OK):
        with suppress(FileNotFoundError):
            _remove_later(_set_aside(path))
    else:
        path.unlink(missing_ok=True)


def _replace(source: Path, target: Path) -> None:
    try:
        os.replace(source, target)
    except PermissionError:
        if not target.is_file():
            raise
        old = _set_aside(target)
        try:
            os.replace(source, target)
        except BaseException:
            with suppress(OSError):
                os.rename(old, target)
            raise
        _remove_later(old)


def _set_aside(path: Path) -> Path:
    return path.rename(path.with_name(f".bevel-{os.urandom(8).hex()}.part"))


def _remove_later(path: Path) -> None:
    """At once, if nothing has it open."""
    with suppress(OSError):
        opening = _DELETE, _SHARE_ALL, None, _EXISTING, _DELETE_ON_CLOSE, None
        call("CloseHandle", checked("CreateFileW", str(path), *opening, is_handle=True))


def _patiently(action: Callable[[], None]) -> None:
    for pause in _PAUSES:
        with suppress(PermissionError):
            return action()
        time.sleep(pause)
    action()


def lock(descriptor: int) -> None:
    """Until the descriptor is closed. The byte is far past the end, since a lock bars readers."""
    place = (ctypes.c_uint32 * 8)(0, 0, 0, 0, 0, 1 << 30)
    checked("LockFileEx", msvcrt.get_osfhandle(descriptor), _EXCLUSIVE, 0, 1, 0, place)


@contextmanager
def locked_folder(folder: Path) -> Iterator[None]:
    """A folder cannot be locked, so this is a mutex that is named after it."""
    status = folder.stat()
    name = f"Global\\bevel-{status.st_dev:x}-{status.st_ino:x}"
    mutex = checked("CreateMutexW", None, 0, name, is_handle=True)
    try:
        # Short waits let Ctrl-C in.
        while call("WaitForSingleObject", mutex, _WAIT_MILLISECONDS) == _TIMED_OUT:
            pass
        yield
    finally:
        call("ReleaseMutex", mutex)
        call("CloseHandle", mutex)
