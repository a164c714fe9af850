"""The scale and zero point of a model's input or output."""

import numpy as np

from bevel.graph import Array, Node, Quantization, Value

# In ONNX the operators have them: a quantized operand is followed by its scale and zero point.
_READS = ("DequantizeLinear", "QLinear", "QGemm")
_SCALE_OF_RESULT = {"QuantizeLinear": 1, "QLinearConv": 6, "QLinearMatMul": 6, "QLinearAdd": 6}
_MOVES = ("Identity", "Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Slice", "MaxPool")


def quantization_of(value: Value) -> Quantization | None:
    """None if it is not quantized, or not in one fixed way."""
    if "quantization" in value.meta:
        stated: Quantization | None = value.meta["quantization"]
        return stated
    if value.type.dtype is None or value.type.dtype.kind not in "iu":
        return None
    found = _as_made(value) if value.producer else _as_read(value)
    return found.pop() if len(found) == 1 else value.type.quantization


def _as_read(value: Value) -> set[Quantization | None]:
    found: set[Quantization | None] = set()
    pending = [value]
    while pending:
        moved = pending.pop()
        for node, port in moved.uses:
            if node.op_type.startswith(_READS):
                found.add(_parameters(node, port + 1, has_axes=moved is value))
            elif node.op in _MOVES and port == 0:
                pending.append(node.output)
    return found


def _as_made(value: Value) -> set[Quantization | None]:
    node = value.producer
    while node and node.op in _MOVES and (source := node.input(0)):
        node = source.producer
    if node is None or node.op_type not in _SCALE_OF_RESULT:
        return set()
    return {_parameters(node, _SCALE_OF_RESULT[node.op_type], has_axes=node is value.producer)}


def _parameters(node: Node, port: int, *, has_axes: bool) -> Quantization | None:
    scales = _constant(node.input(port))
    zeros = _constant(node.input(port + 1)) if node.input(port + 1) else np.zeros(1, int)
    if scales is None or zeros is None or scales.dtype.kind != "f" or zeros.dtype.kind not in "iu":
        return None
    if scales.size > 1 and (not has_axes or node.attributes.get("block_size")):
        return None
    axis = node.attributes.get("axis", 1) if scales.size > 1 else None
    points = np.resize(zeros, scales.size)
    return Quantization(tuple(scales.ravel().tolist()), tuple(points.tolist()), axis)


def _constant(value: Value | None) -> Array | None:
    if value and value.producer and value.producer.op == "Constant":
        return np.asarray(next(iter(value.producer.attributes.values()), ()))
    return value.constant if value else None
