"""Replacing a model and its file of weights, so that the old or the new one is always whole.

No rename moves two files. So new weights get a name that nothing uses, and the one rename of the
graph commits them. They then take their usual name too, if no other model needs what it holds.
"""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from bevel.files import atomic_write, writable_target, writing
from bevel.formats.neighbours import data_files_of, users_of
from bevel.system.storage import locked_folder, remove, sync_folder


def store_pair(
    path: Path, write_weights: Callable[[BinaryIO], None], graph_for: Callable[[str], bytes]
) -> None:
    """`graph_for` gives the model's bytes for the name of its weights' file."""

    def commit(weights: Path) -> None:
        with atomic_write(path) as file:
            file.write(graph_for(weights.name))

    with writing(path), locked_folder((target := writable_target(path)).parent):
        usual = target.with_name(f"{target.name}.data")
        earlier = data_files_of(target)
        is_absent = not os.path.lexists(usual)
        is_free = (is_absent or usual in earlier) and set(users_of(usual)) <= {target}
        is_new = is_free and usual not in earlier
        fresh = usual if is_new else target.with_name(f"{target.name}.{os.urandom(4).hex()}.data")
        try:
            with atomic_write(fresh, like=min(earlier, default=target)) as file:
                write_weights(file)
            commit(fresh)
        except BaseException:
            if fresh not in data_files_of(target):
                remove(fresh)
            raise
        if is_free and not is_new and _also_name(fresh, usual):
            commit(usual)
            remove(fresh)
        own_name = re.escape(target.name) + r"\.[0-9a-f]{8}\.data"
        for old in earlier:
            if (
                old.parent == target.parent
                and re.fullmatch(own_name, old.name)
                and not users_of(old)
            ):
                remove(old)


def _also_name(file: Path, name: Path) -> bool:
    """False on a file system without hard links."""
    remove(name)
    with suppress(OSError):
        os.link(file, name)
        sync_folder(name.parent)
        return True
    return False
