"""Reductions, global pools and Softmax, in terms of the five plain reductions."""

from collections.abc import Sequence

import numpy as np

from bevel.dims import maximum, product
from bevel.graph import Node, Value
from bevel.ops import reductions, window
from bevel.passes.lower.arithmetic import log_of_one_plus
from bevel.passes.lower.indexing import positions
from bevel.passes.lower.registry import lowering
from bevel.passes.rewrite import Patch


def _reduce(patch: Patch, op: str, x: Value, axes: Sequence[int], keepdims: int = 1) -> Value:
    """No axes means no reduction here, where to ONNX it means all of them."""
    return patch.add(op, x, list(axes), keepdims=keepdims) if axes else x


@lowering("ReduceSum", "ReduceMax", "ReduceMin", "ReduceProd")
def over_no_axes(patch: Patch, x: Value, *_: Value | None, node: Node) -> Value | None:
    return None if reductions.reduced_axes(node) else x


@lowering("ReduceMean")
def integer_mean(
    patch: Patch, x: Value, *_: Value | None, node: Node, keepdims: int = 1
) -> Value | None:
    """Exact, and rounded towards zero, however large the sum."""
    axes = reductions.reduced_axes(node)
    if not axes or x.dtype.kind not in "iu":
        return None if axes else x
    wide = patch.cast(x, np.int64) if x.dtype.itemsize < 8 else x
    count = patch.cast(patch.dims(maximum(product(x.shape[a] for a in axes), 1)), wide.dtype)

    def divided(y: Value) -> tuple[Value, Value]:
        quotient = patch.add("Div", y, count)
        return quotient, patch.add("Sub", y, patch.add("Mul", quotient, count))

    if wide is not x:
        total = _reduce(patch, "ReduceSum", wide, axes, keepdims)
        return patch.cast(patch.add("Div", total, count), x.dtype)
    # Nothing is wider than 64 bits, so quotients and remainders are summed apart.
    quotients, remainders = (_reduce(patch, "ReduceSum", y, axes, keepdims) for y in divided(x))
    carry, rest = divided(remainders)
    mean = patch.add("Add", quotients, carry)
    sign = patch.add("Sign", mean)
    overshoots = patch.add("Less", patch.add("Mul", sign, rest), 0)
    return patch.add("Sub", mean, patch.add("Mul", sign, patch.cast(overshoots, x.dtype)))


@lowering("ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum")
def sum_between(patch: Patch, x: Value, *_: Value | None, node: Node, keepdims: int = 1) -> Value:
    last = {"ReduceL2": "Sqrt", "ReduceLogSum": "Log"}.get(node.op)
    terms = patch.cast(x, np.float64) if last and x.dtype.kind in "iu" else x
    if node.op == "ReduceL1":
        terms = patch.add("Abs", terms)
    elif node.op != "ReduceLogSum":
        terms = patch.add("Mul", terms, terms)
    total = _reduce(patch, "ReduceSum", terms, reductions.reduced_axes(node), keepdims)
    return patch.cast(patch.add(last, total), x.dtype) if last else total


@lowering("ReduceLogSumExp")
def log_sum_exp(patch: Patch, x: Value, *_: Value | None, node: Node, keepdims: int = 1) -> Value:
    """Subtracts the maximum, where that is finite, so that exp cannot overflow."""
    dtype, x = x.dtype, patch.cast(x, np.float64) if x.dtype.kind in "iu" else x
    axes = reductions.reduced_axes(node)
    top = _reduce(patch, "ReduceMax", x, axes)
    shift = patch.add("Where", patch.add("IsInf", top), 0, top)
    powers = patch.add("Exp", patch.add("Sub", x, shift))
    total = _reduce(patch, "ReduceSum", powers, axes, keepdims)
    y = patch.add("Add", patch.add("Log", total), patch.reshape(shift, total.shape))
    return patch.cast(y, dtype)


@lowering("GlobalAveragePool", "GlobalMaxPool")
def global_pool(patch: Patch, x: Value, *, node: Node) -> Value:
    op = "ReduceMax" if node.op == "GlobalMaxPool" else "ReduceMean"
    return _reduce(patch, op, x, range(2, x.rank))


@lowering("GlobalLpPool")
def global_lp_pool(patch: Patch, x: Value, *, p: float = 2) -> Value:
    powers = patch.add("Pow", patch.add("Abs", x), p)
    return patch.add("Pow", _reduce(patch, "ReduceSum", powers, range(2, x.rank)), 1 / p)


def _in_whole_windows(patch: Patch, x: Value) -> Value:
    """The means of the windows of the patch's pool, with zeros wherever one leaves the image."""
    kernel, strides, dilations, before, _ = frame = window.window(patch.node)
    counts = patch.node.output.shape[2:]
    axes = zip(counts, x.shape[2:], strides, frame.extents, before, strict=True)
    after = [
        maximum(0, (count - 1) * stride + extent - size - start)
        for count, size, stride, extent, start in axes
    ]
    padded = patch.add("Pad", x, [0, 0, *before, 0, 0, *after])
    return patch.add(
        "AveragePool", padded, kernel_shape=kernel, strides=strides, dilations=dilations
    )


@lowering("AveragePool")
def overhanging_average(patch: Patch, x: Value, *, node: Node) -> Value | None:
    is_special = window.counts_overhang(node) and window.overhangs(node)
    return _in_whole_windows(patch, x) if is_special else None


@lowering("LpPool")
def lp_pool(patch: Patch, x: Value, *, kernel_shape: Sequence[int], p: float = 2) -> Value:
    mean = _in_whole_windows(patch, patch.add("Pow", patch.add("Abs", x), p))
    return patch.add("Pow", patch.add("Mul", mean, product(kernel_shape)), 1 / p)


@lowering("Softmax", "LogSoftmax", "Hardmax")
def along_one_axis(patch: Patch, x: Value, *, node: Node, axis: int | None = None) -> Value | None:
    if node.version < 13:  # Then they took all the axes from `axis` on as one.
        axis = 1 if axis is None else axis
        rows = patch.reshape(x, (*x.shape[:axis], product(x.shape[axis:])))
        return patch.reshape(patch.add(node.op, rows, axis=-1), x.shape)
    axis = (-1 if axis is None else axis) % x.rank
    if node.op != "Hardmax":
        return spelled_softmax(patch, node.op, x, axis) if x.dtype == np.float64 else None
    first = patch.add("ArgMax", x, axis=axis)
    return patch.cast(patch.add("Equal", first, positions(patch, x.shape, axis)), x.dtype)


def spelled_softmax(patch: Patch, op: str, x: Value, axis: int) -> Value:
    """The logarithm leaves the peak's 1 out of the sum, lest the small terms be lost beside it."""
    shifted = patch.add("Sub", x, _reduce(patch, "ReduceMax", x, [axis]))
    powers = patch.add("Exp", shifted)
    if op == "Softmax":
        return patch.add("Div", powers, _reduce(patch, "ReduceSum", powers, [axis]))
    peaks = patch.cast(patch.add("Equal", shifted, 0), x.dtype)
    ties = patch.add("Sub", _reduce(patch, "ReduceSum", peaks, [axis]), 1)
    lesser = _reduce(patch, "ReduceSum", patch.add("Sub", powers, peaks), [axis])
    return patch.add("Sub", shifted, log_of_one_plus(patch, patch.add("Add", ties, lesser)))
