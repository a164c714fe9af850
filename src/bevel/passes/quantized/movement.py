"""Moving integers, and not the floats that they stand for."""

import numpy as np

from bevel.graph import Node, Value, present
from bevel.ops import movement
from bevel.ops.quantized import scale_axis
from bevel.passes.rewrite import RESHAPES, Match, Op, Pattern, rewrite, scalar

X = Pattern()
REAL = Op("DequantizeLinear", X)


def fixed_parameters(node: Node) -> tuple[float, float] | None:
    """The scale and zero point of a node that has one constant for each."""
    scale, zero_point = scalar(node.input(1)), scalar(node.input(2)) if node.input(2) else 0
    if scale is None or zero_point is None or not 0 < scale < np.inf:
        return None
    return scale, zero_point


@rewrite(Op("QuantizeLinear", REAL), shared=True)
def round_trip(match: Match) -> Value | str:
    parameters = fixed_parameters(match.node)
    return (
        match[X]
        if parameters and parameters == fixed_parameters(match.producer(REAL))
        else "the scales differ"
    )


@rewrite(Op([*RESHAPES, "Slice", "Gather", "Pad", "MaxPool"], REAL))
def past_movement(match: Match) -> Value | str:
    node, dequantize, x = match.node, match.producer(REAL), match[X]
    if scale_axis(dequantize) is not None or (x.constant is not None and node.op != "Gather"):
        return "the scale varies, or the input is constant"
    if node.op == "MaxPool" and (len(node.outputs) > 1 or not fixed_parameters(dequantize)):
        return "it gives indices, or the scale is computed"
    operands = list(node.inputs[1:])
    if node.op == "Pad":
        if not node.input(1) or (node.input(2) and scalar(node.input(2)) != 0):
            return "it does not pad with zeros"
        zero = dequantize.input(2) or match.constant(0, x.dtype)
        operands[1:2] = [match.reshape(zero, ())]
    moved = match.copy(node, x, *operands).output
    return match.copy(dequantize, moved, *dequantize.inputs[1:]).output


@rewrite(Op("Transpose", REAL), shared=True)
def past_transpose(match: Match) -> Value | str:
    dequantize, order = match.producer(REAL), list(movement.permutation(match.node))
    if dequantize.attributes.get("block_size"):
        return "its scales are in blocks"
    axis = scale_axis(dequantize)
    moved = match.transpose(match[X], order)
    changes = {} if axis is None else {"axis": order.index(axis)}
    return match.copy(dequantize, moved, *dequantize.inputs[1:], **changes).output


@rewrite(Op("Concat", REAL), shared=True)
def past_concat(match: Match) -> Value | str:
    first = match.producer(REAL)
    parameters, parts = fixed_parameters(first), []
    for part in present(match.node.inputs):
        node = part.producer
        if node is None or node.op != first.op or fixed_parameters(node) != parameters:
            return "the pieces are quantized differently"
        parts.append(present(node.inputs)[0])
    if parameters is None or any(p.dtype != parts[0].dtype or p.known is not None for p in parts):
        return "the scale is computed, or a piece is unlike the rest"
    return match.copy(first, match.copy(match.node, *parts).output, *first.inputs[1:]).output


PAST_MOVEMENT = (round_trip, past_movement, past_transpose, past_concat)
