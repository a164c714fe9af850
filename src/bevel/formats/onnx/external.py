"""Weights kept in files beside the model. They are mapped, so they are read only when used."""

import math
import os
import posixpath
from collections.abc import Callable
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import BinaryIO

import numpy as np

from bevel.errors import BevelError, quoted
from bevel.formats.hub import shared_blobs_above
from bevel.graph import Array, TensorType
from bevel.graph.types import element_bits
from bevel.ops.onnx_core.messages import TensorProto
from bevel.ops.protos import array_from_proto, array_to_proto, checked_shape, dtype_from_code
from bevel.system.memory import map_file

OWN_FILE = "\0own"
"""The location of a tensor that was left in the model's own file. No file can have this name."""


class ExternalData:
    """Reads tensors from the files beside `model`. `fetch` is asked for each of them first.

    If they `may_be_absent`, a tensor that cannot be read gives a stand-in, which `absent` holds
    by its id. `failures` says why, for each file.
    """

    def __init__(
        self,
        model: Path | None,
        fetch: Callable[[str], object] | None = None,
        *,
        may_be_absent: bool = False,
    ) -> None:
        self._may_be_absent = may_be_absent
        self.absent: dict[int, Array] = {}
        self.failures: dict[str, str] = {}
        self._folders = [] if model is None else _folders_of(model)
        self._fetch = fetch
        self._contents: dict[str, memoryview] = {}
        self.paths: list[Path] = []

    def map_own(self, file: BinaryIO) -> None:
        self._contents[OWN_FILE] = map_file(file)

    def read(self, proto: TensorProto) -> Array:
        location = next((e.value for e in proto.external_data if e.key == "location"), "")
        if location not in self.failures:
            try:
                return self._read(proto)
            except BevelError as error:
                if not self._may_be_absent:
                    raise
                self.failures[location] = str(error)
        dtype, shape = dtype_from_code(proto.data_type), checked_shape(proto.dims)
        stand_in = np.broadcast_to(np.zeros((), dtype), shape)
        return self.absent.setdefault(id(stand_in), stand_in)

    def _read(self, proto: TensorProto) -> Array:
        fields = {entry.key: entry.value for entry in proto.external_data}
        location = fields.get("location", "")
        dtype, shape = dtype_from_code(proto.data_type), checked_shape(proto.dims)
        if dtype.hasobject:
            raise BevelError("strings cannot be stored as external data")
        size = -(-math.prod(shape) * element_bits(dtype) // 8)
        offset, length = _number(fields, "offset", 0), _number(fields, "length", size)
        if length not in (size, 0):
            what = "data" if location == OWN_FILE else f"external data, {length:,} bytes,"
            raise BevelError(
                f"the size of its {what} disagrees with its shape, {TensorType(dtype, shape)}"
            )
        if location not in self._contents:
            self._contents[location] = self._map(location)
        contents = self._contents[location]
        if offset + size > len(contents):
            raise BevelError(
                f"its external data file {quoted(location)} is too short: it has "
                f"{len(contents):,} bytes, and {offset + size:,} are needed"
            )
        if element_bits(dtype) < 8:
            packed = bytes(contents[offset : offset + size])
            return array_from_proto(
                TensorProto(data_type=proto.data_type, dims=shape, raw_data=packed)
            )
        return np.frombuffer(contents, dtype, math.prod(shape), offset).reshape(shape)

    def inline(self, proto: TensorProto) -> None:
        """Makes a message that points at a file hold its elements itself."""
        if proto.data_location == proto.EXTERNAL:
            proto.CopyFrom(array_to_proto(self.read(proto), proto.name))

    def _map(self, location: str) -> memoryview:
        try:
            path = self._locate(location)
            self.paths.append(path)
            with open(path, "rb") as file:
                return map_file(file)
        except OSError as error:
            raise BevelError(
                f"cannot read its external data file {quoted(location)}: {error.strerror}"
            ) from None

    def _locate(self, location: str) -> Path:
        what = f"its external data file {quoted(location)}"
        if not isinstance(location, str) or not location or "\0" in location:
            raise BevelError("its external data names no file")
        if not self._folders:
            raise BevelError(f"{what} can be found only if the model is loaded from a path")
        relative = PurePosixPath(posixpath.normpath(location.replace("\\", "/")))
        if PureWindowsPath(location).anchor or ".." in relative.parts:
            raise BevelError(f"{what} is outside the model's folder")
        if self._fetch:
            self._fetch(str(relative))
        path = next((f / relative for f in self._folders if (f / relative).exists()), None)
        if path is None:
            raise BevelError(f"{what} is missing from {quoted(self._folders[0])}")
        real = Path(os.path.realpath(path))
        allowed = [*self._folders, *shared_blobs_above(self._folders[0])]
        if not any(real.is_relative_to(os.path.realpath(folder)) for folder in allowed):
            raise BevelError(f"{what} is a link that leads outside the model's folder")
        if not real.is_file():
            raise BevelError(f"{what} is not a regular file")
        return path.absolute()


def _folders_of(model: Path) -> list[Path]:
    """Where the model is, and where its links lead, as those of the Hugging Face cache do."""
    folders = [model.parent]
    while model.is_symlink():
        model = model.parent / os.readlink(model)
        folders.append(model.parent)
    return folders


def _number(fields: dict[str, str], key: str, default: int) -> int:
    text = str(fields.get(key) or default)
    if not text.isdecimal() or len(text) > 20:
        raise BevelError(f"the {key} of its external data is {quoted(text)}")
    return int(text)
