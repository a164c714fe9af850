"""QuantizeLinear and DequantizeLinear as element-wise arithmetic."""

from typing import Any

import numpy as np

from bevel.graph import Node, Value, present
from bevel.graph.graph import DEFAULT_OPSET
from bevel.limits import FOLDED_BYTES
from bevel.ops.protos import dtype_to_code
from bevel.ops.quantized import scale_axis
from bevel.passes.rewrite import Constant, Match, Op, Patch, Pattern, rewrite, scalar

SUMS, FACTOR = Pattern(), Constant()
SCALED_SUMS = Op("Cast", SUMS) * FACTOR

_FOLDED = {"Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}


def as_float(patch: Patch, x: Value) -> Value:
    if x.constant is None:
        # The newest integer types came to Cast together with the quantizing operators.
        version = max(patch.node.version, DEFAULT_OPSET)
        to = dtype_to_code(np.dtype(np.float32))
        return x if x.dtype == np.float32 else patch.add("Cast", x, to=to, version=version)
    FOLDED_BYTES.check(4 * x.constant.size, f"the size of {patch.node}'s result")
    return patch.constant(x.constant, np.float32)


def arithmetic(patch: Patch, op: str, a: Value, b: Value) -> Value:
    """Folds constants, since rewrites come after the folding pass."""
    if a.constant is None or b.constant is None:
        return patch.add(op, a, b)
    with np.errstate(all="ignore"):
        return patch.constant(_FOLDED[op](a.constant, b.constant))


def is_zero(value: Value) -> bool:
    return value.constant is not None and not value.constant.any()


def along(patch: Patch, vector: Value, axis: int | None, rank: int) -> Value:
    """A scalar, or one number for each index of `axis`, shaped to broadcast."""
    if axis is None or vector.size == 1:
        return patch.reshape(vector, ())
    return patch.reshape(vector, (vector.size, *[1] * (rank - 1 - axis)))


def _parameter(patch: Patch, node: Node, port: int) -> Value | None:
    """The scale or the zero point as floats that broadcast to the node's input."""
    x, given = present(node.inputs)[0], node.input(port)
    if given is None or (port == 2 and is_zero(given)):
        return None
    axis, block = scale_axis(node), node.attributes.get("block_size", 0)
    if axis is None or not block:
        return along(patch, as_float(patch, given), axis, x.rank)
    indices = np.arange(node.graph.facts.concrete(x.shape[axis])) // block
    floats = as_float(patch, given)
    if floats.constant is not None and x.constant is not None:
        return patch.constant(floats.constant.take(indices, axis))
    return patch.add("Gather", floats, indices, axis=axis)


def dequantized(patch: Patch) -> Value:
    node = patch.node
    y, scale = as_float(patch, present(node.inputs)[0]), _parameter(patch, node, 1)
    assert scale is not None
    if zero_point := _parameter(patch, node, 2):
        y = arithmetic(patch, "Sub", y, zero_point)
    return patch.cast(
        y if scalar(scale) == 1 else arithmetic(patch, "Mul", y, scale), node.output.dtype
    )


def quantized(patch: Patch) -> Value:
    node = patch.node
    x, dtype = present(node.inputs)[0], node.output.dtype
    scale, zero_point = _parameter(patch, node, 1), _parameter(patch, node, 2)
    assert scale is not None
    limits: Any = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], np.float32)
    step, shift = scalar(scale), scalar(zero_point) if zero_point else 0
    while step and step > 0 and shift is not None and (clipped := _clipped(x)):
        x, ends = clipped
        with np.errstate(over="ignore"):
            limits = np.clip(np.rint(ends / np.float32(step)) + np.float32(shift), *limits)
    y = patch.add("Round", _in_steps(patch, x, scale))
    y = patch.add("Add", y, zero_point) if zero_point else y
    return patch.cast(patch.add("Clip", y, *limits), dtype)


def _clipped(x: Value) -> tuple[Value, Any] | None:
    """What a Relu or Clip reads, and its limits. Saturation can do its work."""
    node = x.producer
    if node is None or node.op not in ("Relu", "Clip") or x.dtype != np.float32:
        return None
    ends = [0 if node.op == "Relu" else -np.inf, np.inf]
    for side in (0, 1):
        if given := node.input(1 + side):
            end = scalar(given)
            ends[side] = np.nan if end is None else end
    return (present(node.inputs)[0], np.array(ends, np.float32)) if ends[0] <= ends[1] else None


def _in_steps(patch: Patch, x: Value, scale: Value) -> Value:
    """The sums of an integer product get one factor, as in other engines' integer kernels."""
    for found in SCALED_SUMS.bind(x, {}):
        if found[SUMS].dtype == np.int32 and scale.constant is not None:
            factor = arithmetic(patch, "Div", found[FACTOR], scale)
            if np.isfinite(factor.contents).all():
                return patch.add("Mul", as_float(patch, found[SUMS]), factor)
    return patch.add("Div", as_float(patch, x), scale)


@rewrite(Op("DequantizeLinear"))
def spell_dequantize(match: Match) -> Value:
    return dequantized(match)


@rewrite(Op("QuantizeLinear"))
def spell_quantize(match: Match) -> Value:
    return quantized(match)
