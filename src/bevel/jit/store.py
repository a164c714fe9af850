"""The disposable cache on disk: private to the user, checksummed, and bounded in size.

Nothing here fails. An entry that cannot be read is absent, and one that cannot be written is lost.
"""

import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import blake2b
from pathlib import Path
from typing import BinaryIO

from bevel.errors import quoted
from bevel.files import disposable_write
from bevel.limits import Limit
from bevel.system.access import others_can_write
from bevel.system.process import user_id
from bevel.system.storage import open_locked, remove

CACHE_BYTES = Limit("BEVEL_MAX_CACHE_BYTES", 4 << 30)
SECTIONS = ("objects", "plans", "programs")
# Holds a number that is no less than the cache's size, since listing takes longer than a write.
TALLY = ".bevel-tally"
_TALLY_BYTES = 20
_CHECKSUM_BYTES = 16
# Every name that Bevel gives has a digest in it. No other file is counted or removed.
_OWN_NAME = re.compile(r"[0-9a-f]{16}")
_ABANDONED_SECONDS = 3600

# The entries that this process has read or written.
used: set[Path] = set()
_troubles: dict[Path, str] = {}
_warned: set[Path] = set()


def root() -> Path:
    if chosen := os.environ.get("BEVEL_CACHE_DIR"):
        return Path(chosen)
    usual = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
    return Path(usual or os.path.expanduser("~/.cache")) / "bevel"


def folder(section: str) -> Path | None:
    """A section's folder, or None if another user could write to it: its entries get executed."""
    path = root() / section
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.mkdir(mode=0o700, exist_ok=True)
        if not others_can_write(path):
            return path
    except OSError as error:
        _note(error)
        return None
    _troubles[root()] = f"another user can write to its folder {quoted(section)}"
    return None


def trouble() -> str | None:
    """What has kept this process from storing an entry, if anything has."""
    reason = _troubles.get(root())
    return reason and f"cannot use the cache in {quoted(root())} ({reason}); set BEVEL_CACHE_DIR"


def warn_of_trouble() -> None:
    """Once for a folder. The caller must hold no lock that a fork waits for, as logging has one."""
    if (message := trouble()) and root() not in _warned:
        import logging

        _warned.add(root())
        logging.getLogger("bevel").warning("%s, or every start will compile again", message)


def open_entry(path: Path) -> BinaryIO:
    try:
        file = open(path, "rb")  # noqa: SIM115
    except PermissionError:
        file = open(personal_copy(path, user_id()), "rb")  # noqa: SIM115
    used.add(path)
    return file


def personal_copy(path: Path, user: int) -> Path:
    """An entry for one user. As its owner could change it, nobody else reads it."""
    return path.with_name(f"{path.name}.{user}")


@contextmanager
def new_entry(path: Path) -> Iterator[BinaryIO]:
    """Yields a file, and makes room for what is written to it. A failure is raised, and noted."""
    try:
        with disposable_write(path) as file:
            yield file
            size = file.seek(0, os.SEEK_END)
        used.add(path)
        _count(size)
    except OSError as error:
        _note(error)
        raise


def read(section: str, name: str) -> bytes | None:
    place = folder(section)
    if place is None:
        return None
    try:
        with open_entry(place / name) as file:
            content = file.read()
    except OSError:
        return None
    data = content[_CHECKSUM_BYTES:]
    return data if content[:_CHECKSUM_BYTES] == _checksum(name, data) else None


def write(section: str, name: str, data: bytes) -> None:
    if (place := folder(section)) is not None:
        content = _checksum(name, data) + data
        with suppress(OSError), new_entry(place / name) as file:
            file.write(content)


def entries() -> list[tuple[Path, os.stat_result]]:
    found = []
    for section in SECTIONS:
        with suppress(OSError):
            for path in (root() / section).iterdir():
                with suppress(OSError):
                    if _OWN_NAME.search(path.name):
                        found.append((path, path.stat()))
    return found


def trim(limit: int | None = None) -> int:
    """Removes the entries used longest ago until the rest fit, and gives the size of those.

    What killed writers left goes too.
    """
    room, kept = CACHE_BYTES.value if limit is None else limit, 0
    for path, status in sorted(entries(), key=lambda e: -max(e[1].st_atime, e[1].st_mtime)):
        room -= max(status.st_size, 1)
        if room < 0 or (
            path.suffix == ".part" and time.time() - status.st_mtime > _ABANDONED_SECONDS
        ):
            with suppress(OSError):
                remove(path)
        else:
            kept += status.st_size
    if not kept:
        with suppress(OSError):
            (root() / TALLY).unlink()
    return kept


def _count(size: int) -> None:
    limit = CACHE_BYTES.value - _TALLY_BYTES
    with open(open_locked(root() / TALLY), "r+b", buffering=0) as tally:
        text = tally.read(_TALLY_BYTES)
        total = int(text) + size if text.isdigit() else trim(limit)
        if total > limit:
            # The slack spares the next small writes a listing.
            total = trim(limit - limit // 16)
        tally.seek(0)
        tally.write(b"%0*d" % (_TALLY_BYTES, total))


def _note(error: OSError) -> None:
    _troubles[root()] = error.strerror or str(error)


def _checksum(name: str, data: bytes) -> bytes:
    return blake2b(name.encode() + data, digest_size=_CHECKSUM_BYTES).digest()
