"""The disposable cache on disk: private to the user, checksummed, and bounded in size.

Nothing here fails. An entry that cannot be read is absent, and one that cannot be written is lost.
"""

import os
import re
import stat
import time
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path

from bevel.errors import BevelError
from bevel.files import atomic_write
from bevel.limits import Limit
from bevel.system.process import user_id

CACHE_BYTES = Limit("BEVEL_MAX_CACHE_BYTES", 4 << 30)
SECTIONS = ("objects", "plans", "programs")
_CHECKSUM_BYTES = 16
# Every name that Bevel gives has a digest in it. No other file is counted or removed.
_OWN_NAME = re.compile(r"[0-9a-f]{16}")
_ABANDONED_SECONDS = 3600


def root() -> Path:
    if chosen := os.environ.get("BEVEL_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "bevel"


def folder(section: str) -> Path | None:
    """A section's folder, or None unless it is this user's alone: what it holds gets executed."""
    path = root() / section
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.mkdir(mode=0o700, exist_ok=True)
        status = path.stat()
    except OSError:
        return None
    trusted = status.st_uid in (user_id(), 0)
    return path if trusted and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH) else None


def read(section: str, name: str) -> bytes | None:
    place = folder(section)
    if place is None:
        return None
    try:
        content = (place / name).read_bytes()
    except OSError:
        return None
    data = content[_CHECKSUM_BYTES:]
    return data if content[:_CHECKSUM_BYTES] == _checksum(name, data) else None


def write(section: str, name: str, data: bytes) -> None:
    place = folder(section)
    if place is None:
        return
    checksum = _checksum(name, data)
    with suppress(BevelError), atomic_write(place / name) as file:
        file.write(checksum + data)
    # Listing the cache takes longer than a small write, so one write in 256 does it.
    if checksum[0] == 0:
        trim()


def entries() -> list[tuple[Path, os.stat_result]]:
    found = []
    for section in SECTIONS:
        with suppress(OSError):
            for path in (root() / section).iterdir():
                with suppress(OSError):
                    if _OWN_NAME.search(path.name):
                        found.append((path, path.stat()))
    return found


def trim(limit: int | None = None) -> None:
    """Removes the entries used longest ago until the rest fit, and what killed writers left."""
    room = CACHE_BYTES.value if limit is None else limit
    for path, status in sorted(entries(), key=lambda e: -max(e[1].st_atime, e[1].st_mtime)):
        room -= max(status.st_size, 1)
        if room < 0 or (
            path.suffix == ".part" and time.time() - status.st_mtime > _ABANDONED_SECONDS
        ):
            with suppress(OSError):
                path.unlink()


def _checksum(name: str, data: bytes) -> bytes:
    return blake2b(name.encode() + data, digest_size=_CHECKSUM_BYTES).digest()
