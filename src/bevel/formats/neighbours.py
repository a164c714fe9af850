"""What other models need of the files in a folder, so that saving one damages no other."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from bevel.errors import BevelError, quoted
from bevel.formats.detect import HEAD_BYTES, detect
from bevel.formats.hub import is_cached_blob
from bevel.system.memory import map_file

# External data's "location" and its value: after a length in the binary form, or quoted in text.
_LOCATION = re.compile(
    rb'location(?:\x12([\x01-\x7f]|[\x80-\xff][\x01-\x1f])|"[\s,]*(?:"?value"?)?\s*:\s*"([^"]+)")'
)
# ONNX's version and the tag of a later field, a flatbuffer's identifier, or a ZIP file.
_NOT_WEIGHTS = re.compile(rb'\x08[\x03-\x1f][\x12\x1a"(2:B]|.{4}(TFL3|CIR0)|PK\x03\x04', re.DOTALL)


def check_replaceable(path: Path, own_data: Iterable[Path], *, is_known: bool) -> None:
    """Refuses a file that holds a model's weights, or that the Hub's cache owns.

    Searching the folder's models takes time, which is spared for a file whose suffix `is_known`
    and that starts as a model or an archive does.
    """
    if "\0" in str(path) or not os.path.isfile(path):
        return
    target = path.resolve()
    if is_cached_blob(target):
        raise BevelError(
            f"cannot write {quoted(path)}: it is in the Hugging Face cache, where models share "
            "their files; save it elsewhere"
        )
    if target in map(Path.resolve, own_data):
        raise BevelError(f"cannot write {quoted(path)}: it is this model's own external data")
    with suppress(OSError), open(target, "rb") as file:
        if is_known and _NOT_WEIGHTS.match(file.read(8)):
            return
    if users := users_of(target):
        raise BevelError(f"cannot write {quoted(path)}: it is external data of {quoted(users[0])}")


def users_of(data: Path) -> list[Path]:
    """The models beside a file that keep weights in it, each by its real path."""
    users = set()
    with suppress(OSError):
        for path in data.parent.iterdir():
            if os.path.isfile(path) and path != data and data in data_files_of(path):
                users.add(path.resolve())
    return sorted(users)


def data_files_of(path: Path) -> set[Path]:
    """The real paths that a file names as external data. It is searched, which beats parsing."""
    names = set()
    with suppress(BevelError, OSError), open(path, "rb") as file:
        head = file.read(HEAD_BYTES)
        # A binary model starts with one of its first fields, as a number or a string.
        if detect(head) != "onnx" or (head[0] < 0x80 and head[0] & 7 in (0, 2)):
            contents = map_file(file)
            for found in _LOCATION.finditer(contents):
                size = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(found[1] or b""))
                names.add(found[2] or bytes(contents[found.end() : found.end() + size]))
    relative = (os.fsdecode(name).replace("\\", "/") for name in names if b"\0" not in name)
    return {Path(os.path.realpath(path.parent / name)) for name in relative}
