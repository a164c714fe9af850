"""Who may use a file. Windows keeps that in a list of rights, and a file's mode says nothing."""

import ctypes
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from bevel.system.windows.calls import checked, filled

assert sys.platform == "win32"

_OWNER, _RIGHTS = 1, 4
_TOKEN_USER, _THIS_PROCESS_TOKEN = 1, -4
_DENIALS = (1, 6, 10, 12)
# To add, change or delete entries, to change the rights or the owner, and the generic two.
_WRITING = 0x2 | 0x4 | 0x40 | 0x1_0000 | 0x4_0000 | 0x8_0000 | 0x1000_0000 | 0x4000_0000


def _identity(authority: int, *parts: int) -> bytes:
    return struct.pack(f"<BB5xB{len(parts)}I", 1, len(parts), authority, *parts)


# The system, the administrators, and the two that stand for a file's owner.
_TRUSTED = {_identity(5, 18), _identity(5, 32, 544), _identity(3, 0), _identity(3, 4)}


def others_can_write(folder: Path) -> bool:
    """Rights that only the files in the folder would inherit count too."""
    return not set(_writers(_descriptor(folder, _OWNER | _RIGHTS).raw)) <= {*_TRUSTED, _user()}


def copy_access(model: Path, path: Path) -> None:
    # Some file systems have no rights.
    with suppress(OSError):
        rights = _descriptor(model, _RIGHTS)
        checked("SetFileSecurityW", str(path), _RIGHTS, rights, library="advapi32")


def _descriptor(path: Path, parts: int) -> ctypes.Array[ctypes.c_char]:
    return filled("GetFileSecurityW", str(path), parts, library="advapi32")


def _writers(descriptor: bytes) -> Iterator[bytes]:
    """Of a self-relative security descriptor. One with no owner or no list is open to anyone."""
    owner, _, _, rights = struct.unpack_from("<4I", descriptor, 4)
    if not (owner and rights):
        yield b""
        return
    yield _identity_at(descriptor, owner)
    start = rights + 8
    for _ in range(struct.unpack_from("<H", descriptor, rights + 4)[0]):
        kind, _, size, mask = struct.unpack_from("<BBHI", descriptor, start)
        if kind not in _DENIALS and mask & _WRITING:
            yield _identity_at(descriptor, start + 8)
        start += size


def _identity_at(data: bytes, start: int) -> bytes:
    return data[start : start + 8 + 4 * data[start + 1]]


@cache
def _user() -> bytes:
    token = filled("GetTokenInformation", _THIS_PROCESS_TOKEN, _TOKEN_USER, library="advapi32")
    return _identity_at(token.raw, struct.unpack_from("P", token.raw)[0] - ctypes.addressof(token))
