"""LayerNormalization, RMSNormalization and Softmax, found in the arithmetic that spells them."""

import numpy as np

from bevel.graph import Value
from bevel.ops import reductions
from bevel.passes.lower.normalization import normalize
from bevel.passes.lower.reductions import spelled_softmax
from bevel.passes.rewrite import Constant, Match, Op, Pattern, Scalar, rewrite, scalar

X, GAIN, OFFSET, EPSILON, VECTOR = Pattern(), Pattern(), Pattern(), Scalar(), Constant()


def _common_axes(match: Match, *patterns: Pattern) -> list[int] | None:
    """The axes of X that all of these reductions, where they matched, reduce and keep."""
    x = match[X]
    nodes = [match.producer(pattern) for pattern in patterns if pattern in match]
    found = {tuple(sorted(reductions.reduced_axes(node))) for node in nodes}
    if x.dtype.kind != "f" or len(found) != 1 or any(n.output.rank != x.rank for n in nodes):
        return None
    return list(found.pop()) or None


def _inverse_root(x: Pattern) -> Pattern:
    root = Op("Sqrt", x)
    return Op("Reciprocal", root) | Op("Div", 1, root) | Op("Pow", x, -0.5)


def _over_root(numerator: Pattern, x: Pattern) -> Pattern:
    """`numerator / sqrt(x)`. Some exporters multiply the inverse root by the gain first."""
    inverse = _inverse_root(x)
    root = Op("Sqrt", x) | Op("Pow", x, 0.5)
    return numerator / root | numerator * inverse | numerator * (inverse * GAIN)


def _normalized(match: Match, op: str, *means: Pattern) -> Value | str:
    axes, epsilon = _common_axes(match, *means), scalar(match[EPSILON])
    if axes is None or epsilon is None or match[X].dtype != np.float32:
        return "it is not float32, over one set of axes"
    y = normalize(match, op, match[X], axes, epsilon)
    y = match.add("Mul", y, match[GAIN]) if GAIN in match else y
    return match.add("Add", y, match[OFFSET]) if OFFSET in match else y


MEAN, MEAN_SQUARE = Op("ReduceMean", X), Op("ReduceMean", X * X)
CENTRED = X - MEAN
DEVIATION = CENTRED | Op("Sub", MEAN, X)
SPREAD = Op("ReduceMean", DEVIATION * DEVIATION)
BY_MOMENTS = MEAN_SQUARE - MEAN * MEAN
VARIANCE = SPREAD | BY_MOMENTS | Op("Max", BY_MOMENTS, 0) | Op("Relu", BY_MOMENTS)
INVERSE = _inverse_root(VARIANCE + EPSILON)
FACTOR = INVERSE | INVERSE * GAIN
# TensorFlow's form, which is a batch normalization with the row's own moments.
DISTRIBUTED = X * FACTOR + (OFFSET - MEAN * FACTOR | Op("Neg", MEAN) * FACTOR)


@rewrite(_over_root(CENTRED, VARIANCE + EPSILON) | DISTRIBUTED)
def layer_normalization(match: Match) -> Value | str:
    return _normalized(match, "LayerNormalization", MEAN, SPREAD, MEAN_SQUARE)


@rewrite(_over_root(X, MEAN_SQUARE + EPSILON))
def rms_normalization(match: Match) -> Value | str:
    return _normalized(match, "RMSNormalization", MEAN_SQUARE)


SCALE = Constant()
NORMAL = Op(["LayerNormalization", "RMSNormalization"], X, SCALE)


@rewrite(NORMAL * VECTOR | NORMAL + VECTOR)
def absorb_scale_or_bias(match: Match) -> Value | str:
    norm, scale, vector = match.producer(NORMAL), match.array(SCALE), match.array(VECTOR)
    bias = norm.input(2)
    along_last_axis = vector.size == 1 or vector.shape[-1:] == (vector.size,) == scale.shape
    if not along_last_axis or scale.shape != match[X].shape[-1:] or len(norm.outputs) > 1:
        return "the vector is not along the last axis"
    if norm.attributes.get("axis", -1) % match[X].rank != match[X].rank - 1:
        return "it normalizes several axes"
    if (bias is not None and bias.constant is None) or not np.isfinite(vector).all():
        return "the bias is computed, or the vector is not finite"
    vector = np.broadcast_to(vector.reshape(-1), scale.shape)
    if match.node.op == "Mul":
        return match.copy(norm, match[X], scale * vector, bias and bias.contents * vector).output
    if norm.op == "RMSNormalization":
        return "RMSNormalization has no bias"
    return match.copy(norm, match[X], match[SCALE], vector + (bias.contents if bias else 0)).output


PEAK = Op("ReduceMax", X)
SHIFTED = X - PEAK
POWERS = Op("Exp", SHIFTED)
TOTAL = Op("ReduceSum", POWERS)


@rewrite(POWERS / TOTAL | POWERS * Op("Reciprocal", TOTAL) | SHIFTED - Op("Log", TOTAL))
def softmax(match: Match) -> Value | str:
    x, axes = match[X], _common_axes(match, PEAK, TOTAL)
    op = "LogSoftmax" if match.node.op == "Sub" else "Softmax"
    if axes is None or len(axes) > 1:
        return "it is not over one axis"
    if x.dtype == np.float32:
        return match.add(op, x, axis=axes[0])
    return spelled_softmax(match, op, x, axes[0]) if op == "LogSoftmax" else "it is not float32"


NORMALIZATIONS = (layer_normalization, rms_normalization, absorb_scale_or_bias, softmax)
