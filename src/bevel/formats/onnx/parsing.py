"""ONNX's binary and text forms, as messages."""

import os
import warnings
from typing import BinaryIO

from google.protobuf.message import DecodeError

from bevel.errors import BevelError, printable
from bevel.formats.onnx.nesting import parse_by_levels
from bevel.formats.onnx.skimming import skim
from bevel.ops.onnx_core.messages import ModelProto

# Protobuf's limit for one message.
_MOST_BYTES = (2 << 30) - 1
_TOO_LARGE = "it is over 2 GB, which no ONNX file can be; weights that large need external data"


def parse(data: bytes, form: str) -> ModelProto:
    """`form` is "onnx" for the binary form, or ONNX's name for one of its text forms."""
    if form != "onnx":
        return _parse_text(data, form)
    try:
        proto = _parse_binary(data)
    except DecodeError:
        raise BevelError(_why_not(data)) from None
    if not proto.HasField("graph"):
        raise BevelError(_why_not(data))
    return proto


def parse_skimmed(file: BinaryIO) -> ModelProto:
    """A binary file, with its large tensors left in it as external data."""
    size = os.fstat(file.fileno()).st_size
    if size > _MOST_BYTES:
        raise BevelError(_TOO_LARGE)
    return parse(skim(file.fileno(), size), "onnx")


def _parse_binary(data: bytes) -> ModelProto:
    proto = ModelProto()
    try:
        proto.ParseFromString(data)
    except DecodeError:
        # Protobuf does not say whether the file is damaged or only too deep for it.
        if len(data) > _MOST_BYTES:
            raise
        parse_by_levels(proto := ModelProto(), data)
    return proto


def _why_not(data: bytes) -> str:
    if len(data) > _MOST_BYTES:
        return _TOO_LARGE
    # Writers put the IR version first.
    if data.startswith(bytes([ModelProto.IR_VERSION_FIELD_NUMBER << 3])):
        return "it starts as an ONNX model does, but is truncated or damaged"
    return "it is not an ONNX, TFLite or Circle model"


def _parse_text(data: bytes, form: str) -> ModelProto:
    import onnx

    try:
        with warnings.catch_warnings(action="ignore"):
            serializer = onnx.serialization.registry.get(form)
            return serializer.deserialize_proto(data.decode("utf-8-sig"), ModelProto())
    # The three parsers share no error type, and one of them is native code.
    except Exception as error:
        detail = error.args[0] if error.args else ""
        text = detail.decode(errors="replace") if isinstance(detail, bytes) else str(error)
        reason = printable(" ".join(text.split())[:200])
        raise BevelError(f"it is text, but not an ONNX model in {form} form: {reason}") from None
