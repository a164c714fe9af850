"""Folding constant arithmetic and padding into the Conv, ConvTranspose or MatMul beside it."""

import numpy as np

from bevel.dims import Expr
from bevel.graph import Array, Node, Value, present
from bevel.passes.rewrite import RESHAPES, Constant, Match, Op, Pattern, rewrite
from bevel.passes.rewrite.padding import pads_with

# Adding a number this large and taking it away again is a way to round.
_ROUNDING_SHIFT = 2.0**16

X, W, BIAS, C = Pattern(), Constant(), Constant(), Constant()


def _along(array: Array, value: Value, axis: int) -> Array | None:
    """A constant that meets `value` by broadcasting, as a vector, if it varies on `axis` alone."""
    size = value.shape[axis]
    if array.ndim > value.rank or isinstance(size, Expr) or array.dtype.kind != "f":
        return None
    length = ((1,) * (value.rank - array.ndim) + array.shape)[axis]
    if array.size != length or length not in (1, size):
        return None
    return np.broadcast_to(array.reshape(-1), size)


def _factor(match: Match, op: str, value: Value, axis: int) -> Array | None:
    """What multiplying or dividing by C does to each channel. Infinities would turn into NaN."""
    vector = _along(match.array(C), value, axis)
    with np.errstate(all="ignore"):
        factor = vector if vector is None or op == "Mul" else 1 / vector
    scaled = (match.array(constant) for constant in (W, BIAS) if constant in match)
    return factor if factor is not None and all(map(_is_modest, (factor, *scaled))) else None


def _is_modest(array: Array) -> bool:
    """Whether the product of two such arrays is finite in float32."""
    return float(array.min(initial=0)) > -1e18 and float(array.max(initial=0)) < 1e18


def _underflows(weights: Array, scaled: Array, factor: Array) -> bool:
    """Whether scaling made numbers subnormal. They lose digits, and are zero to a product."""
    tiny = np.finfo(scaled.dtype).tiny
    if np.any((np.abs(factor) < tiny) & (factor != 0)):
        return True
    small = np.abs(scaled) < tiny
    return bool(small.any() and np.any(np.abs(weights[small]) >= tiny))


def _shift(match: Match, value: Value, axis: int) -> Array | None:
    """What adding or subtracting C does to each channel."""
    vector = _along(match.array(C), value, axis)
    if vector is None or not float(np.abs(vector).max(initial=0)) < _ROUNDING_SHIFT:
        return None
    return vector if match.node.op == "Add" else -vector


def scaled_filters(conv: Node, weights: Array, factor: Array, axis: int) -> Array:
    """Scales the channels that the weights list on axis 0, or on axis 1 for each group."""
    groups = conv.attributes.get("group", 1)
    grouped = weights.reshape(groups, len(weights) // groups, weights.shape[1], -1)
    factor = factor.reshape((groups, -1, 1, 1) if axis == 0 else (groups, 1, -1, 1))
    scaled: Array = (grouped * factor).reshape(weights.shape)
    return scaled


CONV = Op(["Conv", "ConvTranspose"], X, W)


@rewrite(CONV * C | CONV / C)
def scale_after_conv(match: Match) -> Value | str:
    conv = match.producer(CONV)
    factor, bias = _factor(match, match.node.op, conv.output, 1), conv.input(2)
    if factor is None or match[W].size == 0 or (bias is not None and bias.constant is None):
        return "it is no fixed factor for each channel"
    weights = scaled_filters(conv, match.array(W), factor, 0 if conv.op == "Conv" else 1)
    if _underflows(match.array(W), weights, factor):
        return "the weights would underflow"
    return match.copy(conv, match[X], weights, bias and bias.contents * factor).output


@rewrite(CONV + C | CONV - C)
def shift_after_conv(match: Match) -> Value | str:
    conv = match.producer(CONV)
    shift, bias = _shift(match, conv.output, 1), conv.input(2)
    if shift is None or (bias is not None and bias.constant is None):
        return "it is no fixed shift for each channel"
    return match.copy(conv, match[X], match[W], shift + (bias.contents if bias else 0)).output


SCALED = X * C | X / C


@rewrite(Op(["Conv", "ConvTranspose"], SCALED, W))
def scale_before_conv(match: Match) -> Value | str:
    """Padding does not stand in the way, since a scaled zero is zero."""
    conv, x = match.node, match[X]
    factor = _factor(match, match.producer(SCALED).op, match[SCALED], 1)
    if factor is None or match[W].size == 0 or x.shape != match[SCALED].shape:
        return "it is no fixed factor for each channel"
    weights = scaled_filters(conv, match.array(W), factor, 1 if conv.op == "Conv" else 0)
    if _underflows(match.array(W), weights, factor):
        return "the weights would underflow"
    return match.copy(conv, x, weights, conv.input(2)).output


PADDED = Op("Pad", X)


@rewrite(Op("Conv", PADDED), shared=True)
def pad_before_conv(match: Match) -> Value | str:
    conv = match.node
    pads = pads_with(conv, match.producer(PADDED), 0)
    if pads is None:
        return "it is not zeros round the image"
    return match.copy(conv, match[X], *conv.inputs[1:], pads=pads, auto_pad=None).output


PRODUCT = Op("MatMul", X, W)
BIASED = PRODUCT + BIAS
LINEAR = BIASED | PRODUCT


@rewrite(LINEAR * C | LINEAR / C)
def scale_after_matmul(match: Match) -> Value | str:
    factor = _factor(match, match.node.op, match[PRODUCT], -1)
    if factor is None or match[W].rank < 2:
        return "it is no factor for each column"
    weights = match.array(W) * factor
    if _underflows(match.array(W), weights, factor):
        return "the weights would underflow"
    y = match.copy(match.producer(PRODUCT), match[X], weights).output
    return match.add("Add", y, match.array(BIAS) * factor) if BIASED in match else y


@rewrite(BIASED + C | LINEAR - C)
def shift_after_matmul(match: Match) -> Value | str:
    y = match[PRODUCT]
    shift = _shift(match, y, -1)
    if shift is None:
        return "it is no shift for each column"
    return match.add("Add", y, match.array(BIAS) + shift if BIASED in match else shift)


ROWS = Pattern()
FLAT_PRODUCT = Op("MatMul", Op(RESHAPES, ROWS), W)


@rewrite(Op(RESHAPES, FLAT_PRODUCT + BIAS | FLAT_PRODUCT), shared=True)
def matmul_without_flattening(match: Match) -> Value | str:
    """A Gemm needs Reshapes round it, and the second would keep an activation from joining it."""
    rows, product, result = match[ROWS], match[FLAT_PRODUCT], match.node.output
    bias = match.get(BIAS)
    if match[W].rank != 2 or rows.rank < 2 or (bias and bias.shape != product.shape[-1:]):
        return "it is not a layer on rows"
    if not (product.sole_reader and present(match.node.inputs)[0].sole_reader):
        return "the product has other readers"
    if (rows.shape[-1], result.shape[-1:]) != (match[W].shape[0], match[W].shape[1:]):
        return "the reshapes change the rows' width"
    if rows.shape[:-1] != result.shape[:-1]:
        return "the reshapes regroup the rows"
    y = match.copy(match.producer(FLAT_PRODUCT), rows, match[W]).output
    return match.add("Add", y, bias) if bias else y


FOLD_INTO_WEIGHTS = (
    scale_after_conv,
    shift_after_conv,
    scale_before_conv,
    pad_before_conv,
    scale_after_matmul,
    shift_after_matmul,
    matmul_without_flattening,
)


def _projection(node: Node, x: Value) -> tuple[Array, Array | None, Value] | None:
    """The weights, bias and result of a node that multiplies `x` by a constant matrix."""
    weights = node.input(1) if node.op == "MatMul" and node.input(0) is x else None
    if weights is None or weights.constant is None or weights.rank != 2:
        return None
    reader = node.output.sole_reader
    for found in BIASED.bind(reader.output, {}) if reader else ():
        if (bias := _along(found[BIAS].contents, node.output, -1)) is not None:
            return weights.constant, bias, found[BIASED]
    return weights.constant, None, node.output


@rewrite(PRODUCT)
def join_projections(match: Match) -> list[Value] | str:
    """Q, K and V, or gate and up, as one wider MatMul that reads its input once."""
    x = match[X]
    if x.dtype.kind != "f" or _projection(match.node, x) is None:
        return "it is not floats by a constant matrix"
    parts = [part for node in x.readers if (part := _projection(node, x))]
    if len(parts) < 2:
        return "its input has no other projection"
    y = match.add("MatMul", x, np.concatenate([weights for weights, _, _ in parts], axis=1))
    if any(bias is not None for _, bias, _ in parts):
        biases = [np.zeros(w.shape[1], w.dtype) if bias is None else bias for w, bias, _ in parts]
        y = match.add("Add", y, np.concatenate(biases))
    widths = [weights.shape[1] for weights, _, _ in parts]
    split = match.add_node("Split", y, widths, axis=y.rank - 1, outputs=len(parts))
    for (_, _, old), piece in zip(parts, present(split.outputs), strict=True):
        match.replace(old, piece)
    return []
