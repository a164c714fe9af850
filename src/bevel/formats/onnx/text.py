"""Writing ONNX's text forms. Its own syntax cannot say all that a model holds, so it is checked."""

import warnings
from collections.abc import Iterator
from typing import Any

import onnx
from google.protobuf.message import Message
from onnx import ModelProto, TensorProto

from bevel.errors import BevelError, quoted
from bevel.formats.onnx.parsing import parse
from bevel.ops.protos import array_from_proto, array_to_proto

_ADVICE = "save it as .onnx, .textproto or .json"


def as_text(proto: ModelProto, form: str) -> bytes:
    serializer = onnx.serialization.registry.get(form)
    if form != "onnxtxt":
        return bytes(serializer.serialize_proto(proto))
    try:
        with warnings.catch_warnings(action="ignore"):
            text = bytes(serializer.serialize_proto(proto))
        twin = parse(text, form)
    except (BevelError, UnicodeError):
        raise BevelError(
            f"ONNX's own syntax cannot spell all of this model's weights and names; {_ADVICE}"
        ) from None
    if lost := next(_differences(proto, twin, "the model"), None):
        raise BevelError(f"ONNX's own syntax would lose {lost}; {_ADVICE}")
    return text


def _differences(ours: Any, theirs: Any, owner: str) -> Iterator[str]:
    """A field that is absent equals one that holds its default."""
    if ours == theirs:
        return
    if name := getattr(ours, "name", ""):
        owner = quoted(name)
    fields = dict.fromkeys(field for side in (ours, theirs) for field, _ in side.ListFields())
    if isinstance(ours, TensorProto):
        fields = {field: None for field in fields if not field.name.endswith("_data")}
        if _elements(ours) != _elements(theirs):
            yield f"the elements of {owner}"
    for field in fields:
        a, b = getattr(ours, field.name), getattr(theirs, field.name)
        if isinstance(a, Message):
            if ours.HasField(field.name) != theirs.HasField(field.name):
                yield f"the {field.name} of {owner}"
            yield from _differences(a, b, owner)
        elif field.message_type and len(a) == len(b):
            for pair in zip(a, b, strict=True):
                yield from _differences(*pair, owner)
        # NaN is unequal to itself, but its spelling is not.
        elif a != b and (field.message_type or repr(a) != repr(b)):
            yield f"the {field.name} of {owner}"


def _elements(tensor: TensorProto) -> bytes | None:
    try:
        return bytes(array_to_proto(array_from_proto(tensor)).SerializeToString())
    except BevelError:
        return None
