"""The ZIP of associated files, such as labels, that may follow a model."""

import copy
import io
import zipfile
import zlib
from collections.abc import Sequence
from typing import Any, BinaryIO, NamedTuple

from bevel import limits
from bevel.errors import BevelError

_END_RECORD = b"PK\x05\x06"
_END_RECORD_BYTES = 22


class Archive(NamedTuple):
    members: Sequence[tuple[zipfile.ZipInfo, bytes]]
    comment: bytes


def read_archive(data: Any) -> Archive | None:
    start = data.rfind(_END_RECORD, max(len(data) - _END_RECORD_BYTES - 0xFFFF, 0))
    end = start + _END_RECORD_BYTES
    if start < 0 or end + int.from_bytes(data[end - 2 : end], "little") != len(data):
        return None
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = archive.infolist()
            size = sum(member.file_size for member in members)
            limits.FOLDED_BYTES.check(size, "the size of its associated files")
            return Archive([(member, archive.read(member)) for member in members], archive.comment)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise BevelError(f"its ZIP of associated files is damaged: {error}") from None


def write_archive(archive: Archive, file: BinaryIO) -> None:
    """Packs the files anew, since readers expect offsets from the start of the model."""
    with zipfile.ZipFile(file, "w") as packed:
        packed.comment = archive.comment
        for member, contents in archive.members:
            packed.writestr(copy.copy(member), contents)
