"""ONNX's definitions of its operators, and the types that they infer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from bevel.ops.onnx_core import load_part

if TYPE_CHECKING:
    from onnx import NodeProto, TensorProto, TypeProto

_native = load_part("onnx.onnx_cpp2py_export")
defs = _native.defs
InferenceError: type[Exception] = _native.shape_inference.InferenceError
ValidationError: type[Exception] = _native.checker.ValidationError
NEWEST_OPSET: int = defs.schema_version_map()[""][1]


def infer_outputs(
    schema: Any,
    node: NodeProto,
    version: int,
    types: Mapping[str, TypeProto],
    constants: Mapping[str, TensorProto],
) -> dict[str, TypeProto]:
    """What `onnx.shape_inference.infer_node_outputs` gives."""
    from bevel.ops.onnx_core.messages import IR_VERSION, TypeProto

    inputs = ({name: x.SerializeToString() for name, x in d.items()} for d in (types, constants))
    found = schema._infer_node_outputs(
        node.SerializeToString(), *inputs, {}, {node.domain: version}, IR_VERSION
    )
    return {name: TypeProto.FromString(message) for name, message in found.items()}
