"""Quantized operators in terms of QuantizeLinear, DequantizeLinear and the integer products.

What stays is what `passes.quantized` can make integer: 8-bit operands, and constant filters.
"""

import math
from collections.abc import Sequence

import numpy as np

from bevel.dims import Facts, less_equal
from bevel.graph import Node, Value
from bevel.ops.quantized import MOST_BYTE_PRODUCTS, converts_bytes, has_fixed_weights
from bevel.passes.lower.registry import lowering
from bevel.passes.quantized.blocks import as_block_matrix
from bevel.passes.quantized.scaling import along, arithmetic, as_float, dequantized, quantized
from bevel.passes.rewrite import Patch

_BYTES = (np.int8, np.uint8)
# This many products of two bytes add up exactly in float32.
_EXACT_TERMS = 2**24 // 255**2


@lowering("QuantizeLinear")
def quantize(patch: Patch, *_: Value, node: Node) -> Value | None:
    return None if converts_bytes(node) or node.output.dtype.kind not in "iu" else quantized(patch)


@lowering("DequantizeLinear")
def dequantize(patch: Patch, *_: Value, node: Node) -> Value | None:
    return None if converts_bytes(node) else as_block_matrix(patch) or dequantized(patch)


@lowering("DynamicQuantizeLinear")
def quantize_dynamically(patch: Patch, x: Value) -> list[Value]:
    """The range always holds zero. If it holds nothing else, the scale is 1."""
    low = patch.add("Min", patch.add("ReduceMin", x, keepdims=0), 0.0)
    high = patch.add("Max", patch.add("ReduceMax", x, keepdims=0), 0.0)
    step = patch.add("Div", patch.add("Sub", high, low), 255.0)
    scale = patch.add("Where", patch.add("Equal", high, low), np.float32(1), step)
    offset = patch.add("Clip", patch.add("Div", patch.add("Neg", low), scale), 0.0, 255.0)
    zero_point = patch.cast(patch.add("Round", offset), np.uint8)
    return [patch.add("QuantizeLinear", x, scale, zero_point), scale, zero_point]


def _shaped(patch: Patch, parameter: Value, x: Value, axis: int) -> Value:
    return parameter if parameter.rank > 1 else along(patch, parameter, axis, x.rank)


def _centred(patch: Patch, x: Value, zero_point: Value | None, axis: int) -> Value:
    if zero_point is None:
        return as_float(patch, x)
    zero = as_float(patch, _shaped(patch, zero_point, x, axis))
    return arithmetic(patch, "Sub", as_float(patch, x), zero)


def real(patch: Patch, x: Value, scale: Value, zero_point: Value, axis: int) -> Value:
    """The floats that quantized `x` stands for. A vector of scales lies along `axis`."""
    if scale.rank > 1 or zero_point.rank > 1:
        return patch.add(
            "Mul", _centred(patch, x, zero_point, axis), _shaped(patch, scale, x, axis)
        )
    if scale.size == zero_point.size == 1:
        return patch.add("DequantizeLinear", x, scale, patch.reshape(zero_point, scale.shape))
    scale, zero_point = (patch.add("Expand", v, [x.shape[axis]]) for v in (scale, zero_point))
    return patch.add("DequantizeLinear", x, scale, zero_point, axis=axis)


@lowering("QLinearMatMul")
def quantized_matmul(patch: Patch, *operands: Value) -> Value | None:
    a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero = operands
    if y_zero.dtype not in _BYTES or y_scale.size != 1:
        return None
    if b.constant is None and _is_plain(patch, (a, b), (a_scale, b_scale)):
        sums = patch.cast(patch.add("MatMulInteger", a, b, a_zero, b_zero), np.float32)
        scale = arithmetic(patch, "Mul", *(patch.reshape(x, ()) for x in (a_scale, b_scale)))
        return patch.add("QuantizeLinear", patch.add("Mul", sums, scale), y_scale, y_zero)
    left = real(patch, a, a_scale, a_zero, max(a.rank - 2, 0))
    right = real(patch, b, b_scale, b_zero, b.rank - 1)
    return patch.add("QuantizeLinear", patch.add("MatMul", left, right), y_scale, y_zero)


def _is_plain(patch: Patch, factors: Sequence[Value], scales: Sequence[Value]) -> bool:
    """Whether both factors are bytes with one float32 scale each, and their sums fit 32 bits."""
    depth = factors[0].shape[-1]
    return (
        all(x.dtype in _BYTES for x in factors)
        and all(scale.size == 1 and scale.dtype == np.float32 for scale in scales)
        and patch.graph.facts.decide(less_equal(depth, MOST_BYTE_PRODUCTS), usually=True)
    )


@lowering("QLinearConv")
def quantized_conv(patch: Patch, *operands: Value, node: Node) -> Value:
    x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero = operands[:8]
    reals = [real(patch, x, x_scale, x_zero, 1), real(patch, w, w_scale, w_zero, 0)]
    if bias := node.input(8):
        scale = arithmetic(patch, "Mul", w_scale, patch.reshape(x_scale, ()))
        reals.append(arithmetic(patch, "Mul", as_float(patch, bias), scale))
    y = patch.add("Conv", *reals, **node.attributes)
    return patch.add("QuantizeLinear", y, y_scale, y_zero)


def _in_exact_pieces(
    patch: Patch, op: str, factors: list[tuple[Value, int]], width: int, **attributes: object
) -> Value:
    """A product of floats that hold integers, cut along each factor's axis to keep it exact."""
    facts, depth = patch.graph.facts, factors[1][0].shape[factors[1][1]]
    count, total = 1, None
    while not facts.decide(less_equal(depth, count * width), usually=True):
        count += 1
    for start in range(0, count * width, width):
        pieces = [
            x if count == 1 else patch.add("Slice", x, [start], [start + width], [axis])
            for x, axis in factors
        ]
        part = patch.cast(patch.add(op, *pieces, **attributes), np.int32)
        total = part if total is None else patch.add("Add", total, part)
    assert total is not None
    return total


@lowering("MatMulInteger")
def matmul_integer(
    patch: Patch, a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None
) -> Value | None:
    """Leaves a product of matrices, whose zero points broadcast to them."""
    if a_zero is not None and a_zero.rank == 1 and a_zero.size != 1:
        a_zero = along(patch, a_zero, 0, 2)
    elif min(a.rank, b.rank) >= 2:
        return None
    a = a if a.rank > 1 else patch.reshape(a, (1, a.size))
    b = b if b.rank > 1 else patch.reshape(b, (b.size, 1))
    return patch.reshape(patch.add("MatMulInteger", a, b, a_zero, b_zero), patch.node.output.shape)


@lowering("ConvInteger")
def conv_integer(
    patch: Patch,
    x: Value,
    w: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    *,
    node: Node,
    facts: Facts,
    group: int = 1,
) -> Value | None:
    if has_fixed_weights(node):
        return None
    depth, *kernel = map(facts.concrete, w.shape[1:])
    width = _EXACT_TERMS // math.prod(kernel)
    if width == 0 or (group > 1 and depth > width):
        return None
    factors = [(_centred(patch, x, x_zero, 1), 1), (_centred(patch, w, w_zero, 0), 1)]
    return _in_exact_pieces(patch, "Conv", factors, width, **node.attributes)
