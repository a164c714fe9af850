"""Opening root's entries to those who may read their model, so that one cache serves an image.

Entries are written for their owner alone, and no user trusts the cache of another but root.
"""

import os
import shutil
import stat
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from bevel.jit import store
from bevel.system.access import give_to
from bevel.system.process import user_id


class Readers(NamedTuple):
    """Who, besides root, may surely read some files."""

    everyone: bool = False
    group: int | None = None
    user: int | None = None


def readers_of(files: Collection[Path]) -> Readers:
    """The folders on the way to a file count, but for those that also guard the cache."""
    common = set(store.root().resolve().parents)
    gates = [(path.stat(), stat.S_IROTH) for path in files]
    folders = {folder for path in files for folder in path.resolve().parents}
    gates += [(folder.stat(), stat.S_IXOTH) for folder in folders - common]
    closed = [(status, bit) for status, bit in gates if not status.st_mode & bit]
    groups = {s.st_gid if s.st_mode & bit << 3 else None for s, bit in closed}
    users = {s.st_uid if s.st_mode & bit << 6 else None for s, bit in closed}
    return Readers(
        everyone=not closed,
        group=groups.pop() if len(groups) == 1 else None,
        user=(users.pop() or None) if len(users) == 1 else None,
    )


def is_shared(entry: Path) -> bool:
    """Whether root has opened an entry to others."""
    with suppress(OSError):
        return user_id() == 0 and bool(entry.stat().st_mode & entry.parent.stat().st_mode & 0o044)
    return False


def share(entries: Iterable[Path], readers: Readers) -> None:
    if user_id() != 0 or readers == Readers():
        return
    for entry in entries:
        # Gone, if the cache is too small for all of them.
        with suppress(FileNotFoundError):
            _open_folder(entry.parent)
            if readers.everyone or entry.stat().st_mode & stat.S_IROTH:
                entry.chmod(0o644)
                continue
            if readers.group is not None and give_to(entry, group=readers.group):
                entry.chmod(0o640)
            if readers.user is not None:
                copy = store.personal_copy(entry, readers.user)
                with open(entry, "rb") as old, store.new_entry(copy) as new:
                    shutil.copyfileobj(old, new)
                    give_to(new.fileno(), user=readers.user)


def _open_folder(section: Path) -> None:
    if not section.stat().st_mode & stat.S_IXOTH:
        # An earlier version left it to the folder to hide its entries.
        for entry in section.iterdir():
            entry.chmod(0o600)
        section.chmod(0o755)
    # A folder that holds anything else is not Bevel's to open.
    if set(os.listdir(section.parent)) <= {*store.SECTIONS, store.TALLY}:
        section.parent.chmod(0o755)
