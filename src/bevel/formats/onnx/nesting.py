"""Parsing graphs that nest deeper than protobuf's hundred messages, a level at a time."""

from collections.abc import Iterator
from typing import Any

from google.protobuf.message import DecodeError

from bevel.formats.onnx.wire import Field, field_at
from bevel.limits import NESTING_DEPTH

_HOLDERS_OF_GRAPHS = ("GraphProto", "NodeProto", "AttributeProto", "FunctionProto")


def parse_by_levels(model: Any, data: bytes) -> None:
    """Fills an empty message. It refuses what is past Bevel's own limit, before reading it."""
    pending = [(model, memoryview(data), -1)]
    while pending:
        message, content, depth = pending.pop()
        for span in _fields(content):
            field = message.DESCRIPTOR.fields_by_number.get(span.number)
            kind = field and field.message_type and field.message_type.name
            if not span.is_delimited or kind not in _HOLDERS_OF_GRAPHS:
                message.MergeFromString(bytes(content[span.start : span.end]))
                continue
            place = getattr(message, field.name)
            child = place.add() if hasattr(place, "add") else place
            child.SetInParent()
            deeper = depth + (kind in ("GraphProto", "FunctionProto"))
            NESTING_DEPTH.check(deeper, "the depth to which graphs are nested")
            pending.append((child, content[span.contents : span.end], deeper))


def _fields(data: memoryview) -> Iterator[Field]:
    start = 0
    while start < len(data):
        if (field := field_at(data[start:], start, len(data))) is None:
            raise DecodeError
        yield field
        start = field.end
