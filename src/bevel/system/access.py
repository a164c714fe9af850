"""Who may use a file."""

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from bevel.system.process import user_id

if sys.platform == "win32":
    from bevel.system.windows import access as windows


def others_can_write(folder: Path) -> bool:
    """Besides this user and whoever runs the machine."""
    if sys.platform == "win32":
        return windows.others_can_write(folder)
    status = folder.stat()
    is_open = bool(status.st_mode & (stat.S_IWGRP | stat.S_IWOTH))
    return is_open or status.st_uid not in (user_id(), 0)


def copy_access(model: Path, file: BinaryIO) -> None:
    """Opens a new file to those who may use `model`, as far as this process may."""
    if sys.platform == "win32":
        windows.copy_access(model, Path(file.name))
        return
    status = model.stat()
    mode = stat.S_IMODE(status.st_mode)
    give_to(file.fileno(), user=status.st_uid)
    if not give_to(file.fileno(), group=status.st_gid):
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    # Some file systems have no modes.
    with suppress(PermissionError):
        os.fchmod(file.fileno(), mode)


def give_to(file: int | Path, *, user: int = -1, group: int = -1) -> bool:
    """Changes a file's owner or group, and says whether this process may."""
    if sys.platform != "win32":
        with suppress(OSError):
            os.chown(file, user, group)
            return True
    return False
