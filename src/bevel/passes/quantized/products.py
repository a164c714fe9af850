"""Convolutions and matrix products of dequantized values, as products of the integers."""

import numpy as np

from bevel.dims import bounds, product
from bevel.graph import Node, Value, present
from bevel.ops.quantized import MOST_BYTE_PRODUCTS, converts_bytes, has_fixed_weights, scale_axis
from bevel.passes.quantized.scaling import FACTOR, SCALED_SUMS, SUMS, along, arithmetic
from bevel.passes.rewrite import Constant, Match, Op, Pattern, rewrite, scalar
from bevel.passes.rewrite.padding import pads_with

X, W, BIAS = Pattern(), Constant(), Constant()
REAL_X, REAL_W = Op("DequantizeLinear", X), Op("DequantizeLinear", W)


def _is_bytes(dequantize: Node, channel_axis: int | None) -> bool:
    return converts_bytes(dequantize) and scale_axis(dequantize) in (None, channel_axis)


def _integer_product(match: Match, op: str, weight_axis: int, result_axis: int) -> Value | str:
    """`weight_axis` and `result_axis` are where the output channels are."""
    inputs, weights, w = match.producer(REAL_X), match.producer(REAL_W), match.array(W)
    zero_point = weights.input(2)
    if not (_is_bytes(inputs, None) and _is_bytes(weights, weight_axis)):
        return "it is not bytes with a scale for each channel"
    if not 0 < w.size <= MOST_BYTE_PRODUCTS * w.shape[weight_axis]:
        return "its sums could overflow"
    if zero_point is not None and zero_point.constant is None:
        return "the weights' zero point is computed"
    x_zero = inputs.input(2)
    operands = match[X], match[W], x_zero and match.reshape(x_zero, ()), zero_point
    sums = match.add(op, *operands, **match.node.attributes)
    x_scale, w_scale = (present(node.inputs)[1] for node in (inputs, weights))
    w_scale = along(match, w_scale, result_axis % sums.rank, sums.rank)
    scale = arithmetic(match, "Mul", match.reshape(x_scale, ()), w_scale)
    return match.add("Mul", match.cast(sums, np.float32), scale)


@rewrite(Op("Conv", REAL_X, REAL_W), shared=True)
def integer_conv(match: Match) -> Value | str:
    y, bias = _integer_product(match, "ConvInteger", 0, 1), match.node.input(2)
    if isinstance(y, str) or bias is None:
        return y
    return match.add("Add", y, along(match, bias, 1, y.rank))


@rewrite(Op("MatMul", REAL_X, REAL_W), shared=True)
def integer_matmul(match: Match) -> Value | str:
    return (
        _integer_product(match, "MatMulInteger", 1, -1)
        if match[W].rank == 2
        else "the weights are not a matrix"
    )


Y = Pattern()
REAL_Y = Op("DequantizeLinear", Y)


@rewrite(Op("MatMul", REAL_X, REAL_Y), shared=True)
def integer_matmul_of_activations(match: Match) -> Value | str:
    a, b, left, right = match[X], match[Y], match.producer(REAL_X), match.producer(REAL_Y)
    if b.constant is not None or min(a.rank, b.rank) < 2:
        return "the factors are not computed matrices"
    if not (_is_bytes(left, None) and _is_bytes(right, None)):
        return "they are not bytes with one scale each"
    if bounds(a.shape[-1])[1] > MOST_BYTE_PRODUCTS:
        return "its sums could overflow"
    zero_points = ((zero := node.input(2)) and match.reshape(zero, ()) for node in (left, right))
    scales = (match.reshape(present(node.inputs)[1], ()) for node in (left, right))
    sums = match.add("MatMulInteger", a, b, *zero_points)
    return match.add("Mul", match.cast(sums, np.float32), arithmetic(match, "Mul", *scales))


PADDED = Op("Pad", X)


@rewrite(Op("ConvInteger", PADDED), shared=True)
def pad_before_integer_conv(match: Match) -> Value | str:
    conv = match.node
    zero_point = scalar(conv.input(2)) if conv.input(2) else 0
    pads = None if zero_point is None else pads_with(conv, match.producer(PADDED), zero_point)
    if pads is None:
        return "it is not the zero point round the image"
    return match.copy(conv, match[X], *conv.inputs[1:], pads=pads, auto_pad=None).output


INTEGER_PRODUCTS = (
    integer_conv,
    integer_matmul,
    integer_matmul_of_activations,
    pad_before_integer_conv,
)


@rewrite(SCALED_SUMS + BIAS)
def integer_bias(match: Match) -> Value | str:
    """A bias that was stored in the steps of the sums joins them before they are scaled."""
    sums, factor, bias = match[SUMS], match.array(FACTOR), match.array(BIAS)
    if sums.producer is None or sums.producer.op not in ("ConvInteger", "MatMulInteger"):
        return "the sums are not an integer product's"
    if not has_fixed_weights(sums.producer):
        return "the product is not a layer"
    if bias.dtype != np.float32:
        return "the bias is not float32"
    w = present(sums.producer.inputs)[1]
    terms = w.shape[0] if sums.producer.op == "MatMulInteger" else product(w.shape[1:])
    room = (MOST_BYTE_PRODUCTS - match.graph.facts.concrete(terms)) * 255**2
    with np.errstate(all="ignore"):
        steps = np.rint(bias.astype(np.float64) / factor)
        is_exact = np.allclose(steps * factor, bias, rtol=2**-22, atol=0)
    if not (is_exact and np.all(np.abs(steps) <= room)):
        return "the bias is not a whole number of steps"
    biased = match.add("Add", sums, steps.astype(np.int32))
    return match.add("Mul", match.cast(biased, np.float32), match[FACTOR])
