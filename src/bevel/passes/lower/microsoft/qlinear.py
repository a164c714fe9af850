"""The `com.microsoft` operators that ONNX Runtime's quantizer writes, in ONNX's own.

Each is a float operator between DequantizeLinears and a QuantizeLinear, and is spelled as that, so
`passes.quantized` makes it integer again. ONNX has no schemas to check these nodes against. One
that is not of the expected form is left as it is.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bevel.graph import Node, Value, present
from bevel.passes.lower.quantized import real
from bevel.passes.lower.registry import lowering
from bevel.passes.quantized.scaling import arithmetic, as_float
from bevel.passes.rewrite import Patch, Replacement

_BYTES = (np.int8, np.uint8)
_OPERAND_COUNTS = {
    "Add": 2, "Mul": 2, "Sigmoid": 1, "LeakyRelu": 1, "Softmax": 1, "AveragePool": 1,
    "GlobalAveragePool": 1,
}  # fmt: skip
_OWN_ATTRIBUTES = ("channels_last", "opset")


def _ports(node: Node, start: int, count: int) -> list[Value | None]:
    return [node.input(port) for port in range(start, start + count)]


def _reals(patch: Patch, start: int, count: int) -> list[Value] | None:
    """The operands that are given as bytes, scale and zero point, from a port on."""
    triples = [_ports(patch.node, start + 3 * index, 3) for index in range(count)]
    if not all(x and scale and x.dtype in _BYTES for x, scale, _ in triples):
        return None
    return [patch.add("DequantizeLinear", *triple) for triple in triples]


def _quantized(patch: Patch, y: Value, port: int, like: int = 0) -> Value | None:
    """With the scale at `port` and the zero point after it, to the type of the input `like`."""
    (scale, zero_point), x = _ports(patch.node, port, 2), patch.node.input(like)
    if scale is None or x is None:
        return None
    return patch.add("QuantizeLinear", y, scale, zero_point or np.zeros(scale.rank * (1,), x.dtype))


@lowering(*(f"com.microsoft.QLinear{op}" for op in _OPERAND_COUNTS))
def plain(patch: Patch, *_: Value, node: Node, channels_last: int = 0) -> Value | None:
    op = node.op_type.removeprefix("QLinear")
    operands = _reals(patch, 0, _OPERAND_COUNTS[op])
    if operands is None:
        return None
    attributes = {name: a for name, a in node.attributes.items() if name not in _OWN_ATTRIBUTES}
    if op == "Softmax":  # Its meaning changed in opset 13.
        attributes = {"axis": -1, "version": node.attributes.get("opset", 13)} | attributes
    rank = operands[0].rank
    order = (0, rank - 1, *range(1, rank - 1)) if channels_last else tuple(range(rank))
    y = patch.add(op, patch.transpose(operands[0], order), *operands[1:], **attributes)
    y = patch.transpose(y, np.argsort(order)) if channels_last else y
    return _quantized(patch, y, 3 * len(operands))


@lowering("com.microsoft.QLinearConcat")
def concat(patch: Patch, *inputs: Value, axis: int | None = None) -> Value | None:
    pieces = _reals(patch, 2, len(inputs) // 3)
    if not pieces or axis is None:
        return None
    return _quantized(patch, patch.add("Concat", *pieces, axis=axis), 0, like=2)


@lowering("com.microsoft.QLinearWhere")
def where(patch: Patch, *_: Value, node: Node) -> Value | None:
    choices = _reals(patch, 1, 2)
    if choices is None:
        return None
    return _quantized(patch, patch.add("Where", node.input(0), *choices), 7, like=1)


@lowering("com.microsoft.QGemm")
def gemm(patch: Patch, *_: Value, node: Node, alpha: float = 1.0) -> Value | None:
    """Without a scale for the result, that is float."""
    factors = present(_ports(node, 0, 6))
    if len(factors) < 6 or factors[0].rank != 2 or factors[3].rank != 2:
        return None
    a, b = (
        patch.transpose(x, (1, 0) if node.attributes.get(flag) else (0, 1))
        for x, flag in ((factors[0], "transA"), (factors[3], "transB"))
    )
    y = patch.add(
        "MatMul",
        real(patch, a, factors[1], factors[2], 0),
        real(patch, b, factors[4], factors[5], 1),
    )
    if bias := node.input(6):
        scale = arithmetic(patch, "Mul", factors[4], factors[1])
        y = patch.add("Add", y, arithmetic(patch, "Mul", as_float(patch, bias), scale))
    y = y if alpha == 1 else patch.add("Mul", y, alpha)
    return _quantized(patch, y, 7) if node.input(7) else y


@lowering("com.microsoft.QuantizeLinear", "com.microsoft.DequantizeLinear")
def convert(patch: Patch, *inputs: Value, node: Node, axis: int = 1) -> Value:
    """These brought 16-bit and 4-bit types to the opsets before 21."""
    return patch.add(node.op_type, *inputs, axis=axis)


@lowering("com.microsoft.DynamicQuantizeLSTM")
def lstm(patch: Patch, *inputs: Value | None, node: Node) -> Replacement:
    """Only the weights are quantized here. ONNX Runtime rounds the inputs and states too."""
    if len(inputs) != 12:
        return None
    w, r = (_lstm_weights(patch, [inputs[1 + n], *inputs[8 + 2 * n : 10 + 2 * n]]) for n in (0, 1))
    if w is None or r is None:
        return None
    outputs: Any = ["" if value is None else None for value in node.outputs]
    operands = (inputs[0], w, r, *inputs[3:8])
    return patch.add_node("LSTM", *operands, outputs=outputs, **node.attributes).outputs


def _lstm_weights(patch: Patch, triple: Sequence[Value | None]) -> Value | None:
    """They are stored transposed, with a scale for each direction and perhaps each column."""
    if None in triple or present(triple)[0].rank != 3:
        return None
    weights, *parameters = present(triple)
    scale, zero_point = (
        as_float(patch, patch.reshape(x, (*x.shape[:1], 1, *(x.shape[1:] or [1]))))
        for x in parameters
    )
    centred = arithmetic(patch, "Sub", as_float(patch, weights), zero_point)
    return patch.transpose(arithmetic(patch, "Mul", centred, scale), (0, 2, 1))
