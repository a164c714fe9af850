"""Putting a model in a file. Large weights go straight from their arrays, with no copy."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from onnx import GraphProto, ModelProto, TensorProto

from bevel.errors import BevelError, quoted
from bevel.files import atomic_write
from bevel.formats.onnx.pairing import store_pair
from bevel.formats.onnx.skimming import field_header
from bevel.formats.onnx.text import as_text
from bevel.formats.onnx.writer import write_model
from bevel.graph import Array, Model
from bevel.graph.types import element_bits
from bevel.ops.protos import array_to_proto
from bevel.system.memory import release_file_pages

LARGEST_MESSAGE = onnx.checker.MAXIMUM_PROTOBUF
_SMALLEST_STREAMED = 1024
_ALIGNMENT = 64
_CHUNK = 16 << 20

_Tensors = list[tuple[TensorProto, Array]]


def store(model: Model, path: Path) -> None:
    """Past protobuf's 2 GB, the weights go to a second file."""
    large: _Tensors = []

    def divert(tensor: TensorProto, data: Array) -> bool:
        if data.nbytes < _SMALLEST_STREAMED or data.dtype == object:
            return False
        packed = element_bits(data.dtype) < 8
        large.append(
            (tensor, np.frombuffer(array_to_proto(data).raw_data, "u1") if packed else data)
        )
        return True

    proto = write_model(model, divert)
    # Each streamed tensor also adds a tag and a length, and lengthens those around it.
    if proto.ByteSize() + sum(data.nbytes + 64 for _, data in large) <= LARGEST_MESSAGE:
        with atomic_write(path) as file:
            _write_inline(proto, large, file)
        return

    def write_weights(file: BinaryIO) -> None:
        for tensor, data in large:
            _write_external(tensor, data, file)

    def graph_for(location: str) -> bytes:
        for tensor, _ in large:
            tensor.external_data[0].value = location
        if proto.ByteSize() > LARGEST_MESSAGE:
            raise BevelError("the model is over 2 GB even without its weights")
        return bytes(proto.SerializeToString())

    store_pair(path, write_weights, graph_for)


def store_text(model: Model, path: Path, form: str) -> None:
    proto = write_model(model)
    try:
        text = as_text(proto, form)
    except BevelError as error:
        raise BevelError(f"cannot write {quoted(path)}: {error}") from None
    with atomic_write(path) as file:
        file.write(text)


def _write_external(tensor: TensorProto, data: Array, file: BinaryIO) -> None:
    file.write(bytes(-file.tell() % _ALIGNMENT))
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": "", "offset": file.tell(), "length": data.nbytes}.items():
        tensor.external_data.add(key=key, value=str(value))
    file.writelines(_chunks(data))


def _write_inline(proto: ModelProto, large: _Tensors, file: BinaryIO) -> None:
    """A message's fields may come in any order, so the main graph's weights follow the rest."""
    initializers = list(proto.graph.initializer)
    streamed = dict.fromkeys(map(id, initializers), np.empty(0))
    for tensor, data in large:
        if id(tensor) in streamed:
            streamed[id(tensor)] = data
        else:
            tensor.raw_data = data.tobytes()
    pieces = [
        (_tensor_header(tensor, data.nbytes), data)
        for tensor, data in zip(initializers, streamed.values(), strict=True)
    ]
    proto.graph.ClearField("initializer")
    graph = proto.graph.SerializeToString()
    proto.ClearField("graph")
    size = len(graph) + sum(len(header) + data.nbytes for header, data in pieces)
    file.writelines(
        [proto.SerializeToString(), field_header(ModelProto.GRAPH_FIELD_NUMBER, size), graph]
    )
    for header, data in pieces:
        file.write(header)
        file.writelines(_chunks(data))


def _tensor_header(tensor: TensorProto, size: int) -> bytes:
    """An initializer, up to the `size` bytes of raw data that end it."""
    fields: bytes = tensor.SerializeToString()
    if size:
        fields += field_header(TensorProto.RAW_DATA_FIELD_NUMBER, size)
    return field_header(GraphProto.INITIALIZER_FIELD_NUMBER, len(fields) + size) + fields


def _chunks(data: Array) -> Iterator[Any]:
    """The array's bytes. Pages of a mapped file are given back once they have been written."""
    flat = np.ascontiguousarray(data).reshape(-1).view(np.uint8)
    for start in range(0, flat.size, _CHUNK):
        yield flat[start : start + _CHUNK].data
        release_file_pages(data)
