"""Reading an ONNX file without its large tensors, which protobuf would copy twice over.

Each is rewritten as external data that lies in the model's own file. Whatever is malformed or
unusual is passed on as it is, for protobuf to judge.
"""

from collections.abc import Iterator

from google.protobuf.message import DecodeError

from bevel.formats.onnx.external import OWN_FILE
from bevel.formats.onnx.wire import DELIMITED, MOST_HEADER_BYTES, Field, field_at
from bevel.ops.onnx_core.messages import (
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
)
from bevel.system.storage import read_at

_LARGE_BYTES = 16 << 10
_MOST_DEPTH = 100
# The fields that lead to tensors, and the messages that they hold.
_WAYS: dict[type, dict[int, type]] = {
    ModelProto: {ModelProto.GRAPH_FIELD_NUMBER: GraphProto},
    GraphProto: {
        GraphProto.NODE_FIELD_NUMBER: NodeProto,
        GraphProto.INITIALIZER_FIELD_NUMBER: TensorProto,
    },
    NodeProto: {NodeProto.ATTRIBUTE_FIELD_NUMBER: AttributeProto},
    AttributeProto: {
        AttributeProto.T_FIELD_NUMBER: TensorProto,
        AttributeProto.G_FIELD_NUMBER: GraphProto,
    },
}


def skim(descriptor: int, size: int) -> bytes:
    try:
        return _message(descriptor, ModelProto, 0, size, 0)
    except DecodeError:
        return _read(descriptor, 0, size)


def field_header(number: int, size: int) -> bytes:
    """What precedes `size` bytes in protobuf's encoding: a tag, and the size as a varint."""
    encoded = bytearray([number << 3 | DELIMITED])
    while size >= 0x80:
        encoded.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*encoded, size])


def _message(descriptor: int, kind: type, start: int, end: int, depth: int) -> bytes:
    if kind is TensorProto:
        return _tensor(descriptor, start, end)
    pieces = []
    for field in _large_fields(descriptor, start, end) if depth < _MOST_DEPTH else ():
        if inner := _WAYS[kind].get(field.number):
            contents = _message(descriptor, inner, field.contents, field.end, depth + 1)
            header = field_header(field.number, len(contents))
            pieces += [_read(descriptor, start, field.start), header, contents]
            start = field.end
    return b"".join([*pieces, _read(descriptor, start, end)])


def _tensor(descriptor: int, start: int, end: int) -> bytes:
    for raw in _large_fields(descriptor, start, end):
        if raw.number == TensorProto.RAW_DATA_FIELD_NUMBER:
            rest = _read(descriptor, start, raw.start) + _read(descriptor, raw.end, end)
            tensor = TensorProto.FromString(rest)
            if not (
                tensor.HasField("raw_data") or tensor.HasField("segment") or tensor.data_location
            ):
                tensor.data_location = TensorProto.EXTERNAL
                place = {
                    "location": OWN_FILE,
                    "offset": raw.contents,
                    "length": raw.end - raw.contents,
                }
                for key, value in place.items():
                    tensor.external_data.add(key=key, value=str(value))
                return bytes(tensor.SerializeToString())
        break
    return _read(descriptor, start, end)


def _large_fields(descriptor: int, start: int, end: int) -> Iterator[Field]:
    """It ends early at a field that it cannot step over."""
    while end - start >= _LARGE_BYTES:
        field = field_at(read_at(descriptor, MOST_HEADER_BYTES, start), start, end)
        if field is None:
            return
        if field.end - field.contents >= _LARGE_BYTES:
            yield field
        start = field.end


def _read(descriptor: int, start: int, end: int) -> bytes:
    return read_at(descriptor, end - start, start)
