"""ONNX's protobuf messages."""

from typing import TYPE_CHECKING

from bevel.ops.onnx_core import load_part

__all__ = [
    "IR_VERSION", "AttributeProto", "FunctionProto", "GraphProto", "ModelProto", "NodeProto",
    "SparseTensorProto", "TensorProto", "TypeProto", "ValueInfoProto",
]  # fmt: skip

if TYPE_CHECKING:
    from onnx import (
        IR_VERSION,
        AttributeProto,
        FunctionProto,
        GraphProto,
        ModelProto,
        NodeProto,
        SparseTensorProto,
        TensorProto,
        TypeProto,
        ValueInfoProto,
    )
else:
    _messages = load_part("onnx.onnx_ml_pb2")
    globals().update({name: getattr(_messages, name) for name in __all__})
