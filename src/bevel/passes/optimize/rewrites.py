"""Rewrites for a file alone. A backend's own passes reach the same ends by lowering first."""

from typing import Any

import numpy as np

from bevel.graph import Node, Shape, Value, present
from bevel.ops.checks import axes_of, elements
from bevel.ops.reductions import reduced_axes
from bevel.passes.fuse.weights import scaled_filters
from bevel.passes.optimize.targets import constant_target
from bevel.passes.rewrite import RESHAPES, Constant, Match, Op, Pattern, Scalar, rewrite, scalar

X, W, C = Pattern(), Constant(), Constant()
_AXES_INPUT_OPSET = 13


def _add(match: Match, op: str, *inputs: Any, **attributes: Any) -> Value:
    return match.add(op, *inputs, version=match.node.version, **attributes)


@rewrite(Op(RESHAPES - {"Identity"}, X))
def drop_idle_reshape(match: Match) -> Value | str:
    return match[X] if match[X].shape == match.node.output.shape else "it changes the shape"


@rewrite(Op(RESHAPES, Op(RESHAPES, X)), shared=True)
def join_reshapes(match: Match) -> Value | str:
    """The second's own target will not do: a 0 in it would copy a size of the wrong tensor."""
    x, shape = match[X], match.node.output.shape
    if not x.type.is_complete or x.shape == shape:
        return x if x.type.is_complete else "its input has no type"
    if not match.is_private:
        return "the first has other readers"
    for op, short, long in (("Unsqueeze", x.shape, shape), ("Squeeze", shape, x.shape)):
        if axes := _added_ones(short, long):
            is_input = match.node.version >= _AXES_INPUT_OPSET
            return _add(match, op, x, axes) if is_input else _add(match, op, x, axes=axes)
    target = constant_target(x.shape, shape, match.graph.facts)
    return (
        "no constant can state the shape"
        if target is None
        else _add(match, "Reshape", x, np.array(target, np.int64))
    )


def _added_ones(short: Shape, long: Shape) -> list[int] | None:
    """The axes of size 1 that `long` has beside those of `short`, if that is all that differs."""
    left, axes = list(short), []
    for axis, size in enumerate(long):
        if left[:1] == [size]:
            del left[0]
        elif size == 1:
            axes.append(axis)
        else:
            return None
    return None if left else axes


INNER_SLICE = Op("Slice", X)


@rewrite(Op("Slice", INNER_SLICE))
def join_slices(match: Match) -> Value | str:
    rank = match.node.output.rank
    first, second = (_cuts(node, rank) for node in (match.producer(INNER_SLICE), match.node))
    if not first or not second or first.keys() & second.keys():
        return "they cut one axis, or are computed"
    starts, ends, steps = zip(*(first | second).values(), strict=True)
    return _add(match, "Slice", match[X], starts, ends, list(first | second), steps)


def _cuts(node: Node, rank: int) -> dict[int, tuple[int, ...]] | None:
    """Start, end and step by axis, for a Slice that reads them from constants."""
    if len(node.inputs) < 3 or any(value.constant is None for value in present(node.inputs[1:])):
        return None
    starts, ends, axes, steps = (elements(node.input(port) or ()) for port in range(1, 5))
    cuts = zip(starts, ends, steps or [1] * len(starts), strict=True)
    return dict(zip(axes_of(axes or range(len(starts)), rank), cuts, strict=True))


@rewrite(Op("Concat"))
def join_concats(match: Match) -> Value | str:
    node, rank = match.node, match.node.output.rank
    pieces: list[Value] = []
    for piece in present(node.inputs):
        inner = piece.producer if len(piece.uses) == 1 and not piece.is_output else None
        if (
            inner
            and inner.op == "Concat"
            and (inner.attributes["axis"] - node.attributes["axis"]) % rank == 0
        ):
            pieces += present(inner.inputs)
        else:
            pieces.append(piece)
    return (
        match.copy(node, *pieces).output
        if len(pieces) > len(node.inputs)
        else "no piece is a Concat of its own"
    )


FILLED = Op("ConstantOfShape")
ZEROS = C | FILLED


@rewrite(X + ZEROS | X - ZEROS, shared=True)
def drop_plus_zero(match: Match) -> Value | str:
    """Adding 0 turns -0 into 0, which matters unless that sign is already up to the engine."""
    x = match[X]
    zeros = match.array(C) if C in match else match.producer(FILLED).attributes.get("value", 0)
    if x.shape != match.node.output.shape or np.any(zeros):
        return "it adds or broadcasts something"
    is_sum = x.producer is not None and x.producer.op in ("Conv", "ConvTranspose", "MatMul", "Gemm")
    keeps_sign = x.dtype.kind in "iu" or (np.signbit(zeros) == (match.node.op == "Add")).all()
    return x if is_sum or keeps_sign else "it would change the sign of a zero"


MOVEMENT = (drop_idle_reshape, join_reshapes, join_slices, join_concats, drop_plus_zero)

CONV = Op(["Conv", "ConvTranspose"], X, W)


@rewrite(Op("BatchNormalization", CONV))
def normalize_in_conv(match: Match) -> Value | str:
    norm, conv, weights = match.node, match.producer(CONV), match.array(W)
    if norm.attributes.get("training_mode") or len(norm.outputs) > 1:
        return "it is in training mode"
    given = present((*norm.inputs[1:], conv.input(2)))
    if any(value.constant is None or value.rank != 1 for value in given) or not weights.size:
        return "its parameters are computed"
    scale, offset, mean, variance, *bias = (value.contents.astype(np.float64) for value in given)
    with np.errstate(all="ignore"):
        factor = scale / np.sqrt(variance + np.float32(norm.attributes.get("epsilon", 1e-5)))
        shift = ((sum(bias) - mean) * factor + offset).astype(weights.dtype)
        axis = 0 if conv.op == "Conv" else 1
        scaled = scaled_filters(conv, weights, factor, axis).astype(weights.dtype)
    if not np.isfinite(scaled).all() or not np.isfinite(shift).all():
        return "the weights would overflow"
    return match.copy(conv, match[X], scaled, shift).output


RIGHT = Pattern()


@rewrite(Op("MatMul", X, RIGHT) + C)
def gemm(match: Match) -> Value | str:
    a, b, bias = match[X], match[RIGHT], match[C]
    if (a.rank, b.rank) != (2, 2) or bias.shape not in (b.shape[1:], (1, b.shape[1])):
        return "it is not matrices and a row"
    return _add(match, "Gemm", a, b, bias)


MEAN, EPSILON = Op("ReduceMean", X), Scalar()
CENTRED = X - MEAN
VARIANCE = Op("ReduceMean", Op("Pow", CENTRED, 2) | CENTRED * CENTRED)


@rewrite(CENTRED / Op("Sqrt", VARIANCE + EPSILON))
def layer_normalization(match: Match) -> Value | str:
    """Over the last axis. The scale and bias that follow are taken in afterwards."""
    x = match[X]
    for mean in map(match.producer, (MEAN, VARIANCE)):
        if reduced_axes(mean) != (x.rank - 1,) or mean.output.rank != x.rank:
            return "it is not over the last axis"
    if not isinstance(width := x.shape[-1], int) or not 0 < width < 1 << 20:
        return "its width is open or too large"
    epsilon = scalar(match[EPSILON])
    return match.add("LayerNormalization", x, np.ones(width, x.dtype), axis=-1, epsilon=epsilon)


ARITHMETIC = (normalize_in_conv, gemm, layer_normalization)
