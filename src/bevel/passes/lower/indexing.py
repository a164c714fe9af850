"""Operators that choose by position, as comparisons with a Range."""

import numpy as np

from bevel.dims import maximum, product
from bevel.graph import Node, Shape, Value
from bevel.ops import protos
from bevel.ops.checks import axis_of
from bevel.passes.lower.registry import lowering
from bevel.passes.rewrite import Patch, Replacement


def positions(patch: Patch, shape: Shape, axis: int) -> Value:
    """0, 1, 2 and so on along one axis, ready to broadcast to `shape`."""
    indices = patch.add("Range", patch.dims(0), patch.dims(shape[axis]), patch.dims(1))
    return _along(patch, indices, len(shape), axis)


def _along(patch: Patch, vector: Value, rank: int, axis: int) -> Value:
    return patch.reshape(vector, (vector.size,) + (1,) * (rank - 1 - axis % rank))


def _diagonals(patch: Patch, shape: Shape) -> Value:
    """How far above the main diagonal each place of a matrix is."""
    return patch.add("Sub", positions(patch, shape, -1), positions(patch, shape, -2))


@lowering("Trilu")
def trilu(patch: Patch, x: Value, k: Value | None = None, *, upper: int = 1) -> Value | None:
    if x.dtype == object:
        return None
    edge = 0 if k is None else patch.reshape(k, ())
    keep = patch.add("GreaterOrEqual" if upper else "LessOrEqual", _diagonals(patch, x.shape), edge)
    if x.dtype == np.bool_:
        return patch.add("And", keep, x)
    return patch.add("Where", keep, x, np.zeros((), x.dtype))


@lowering("EyeLike")
def eye_like(patch: Patch, x: Value, *, k: int = 0, dtype: int | None = None) -> Value:
    ones = patch.add("Equal", _diagonals(patch, x.shape), k)
    return patch.cast(ones, x.dtype if dtype is None else protos.dtype_from_code(dtype))


@lowering("OneHot")
def one_hot(
    patch: Patch, indices: Value, depth: Value, values: Value, *, node: Node, axis: int = -1
) -> Value:
    shape = node.output.shape
    axis %= len(shape)
    column = patch.reshape(patch.cast(indices, np.int64), (*shape[:axis], 1, *shape[axis + 1 :]))
    wrapped = patch.add("Add", column, patch.dims(shape[axis]))
    column = patch.add("Where", patch.add("Less", column, 0), wrapped, column)
    off, on = (patch.add("Gather", values, patch.dims(index)) for index in (0, 1))
    return patch.add("Where", patch.add("Equal", column, positions(patch, shape, axis)), on, off)


@lowering("ReverseSequence")
def reverse_sequence(
    patch: Patch, x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0
) -> Value:
    time, ends = positions(patch, x.shape, time_axis), _along(patch, lengths, x.rank, batch_axis)
    mirrored = patch.add("Sub", patch.add("Sub", ends, 1), time)
    indices = patch.add("Where", patch.add("Less", time, ends), mirrored, time)
    return patch.add("GatherElements", x, patch.add("Expand", indices, x.shape), axis=time_axis)


@lowering("TensorScatter")
def tensor_scatter(
    patch: Patch,
    cache: Value,
    update: Value,
    starts: Value | None = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Value:
    indices = positions(patch, update.shape, axis)
    if starts is not None:
        indices = patch.add("Add", indices, _along(patch, starts, update.rank, 0))
    if mode == "circular":
        indices = patch.add("Mod", indices, patch.dims(cache.shape[axis]))
    indices = patch.add("Expand", indices, update.shape)
    return patch.add("ScatterElements", cache, indices, update, axis=axis)


@lowering("Scatter")
def scatter(patch: Patch, x: Value, indices: Value, updates: Value, *, axis: int = 0) -> Value:
    return patch.add("ScatterElements", x, indices, updates, axis=axis)


@lowering("TopK")
def top_k(patch: Patch, x: Value, *_: Value, k: int | None = None, axis: int = -1) -> Replacement:
    return None if k is None else patch.add_node("TopK", x, [k], axis=axis, outputs=2).outputs


def _nonzero_places(patch: Patch, x: Value) -> Value:
    """Each nonzero element writes its position at its rank, and all the others at place 0."""
    marks = patch.cast(patch.cast(patch.reshape(x, (x.size,)), np.bool_), np.int64)
    ranks = patch.add("Mul", patch.add("CumSum", marks, patch.dims(0)), marks)
    table = patch.add("Expand", patch.dims(0), [x.size + 1])
    table = patch.add("ScatterElements", table, ranks, positions(patch, marks.shape, 0))
    return patch.add("Slice", table, [1], patch.add("Add", patch.add("ReduceSum", marks), 1))


@lowering("NonZero")
def non_zero(patch: Patch, x: Value) -> Value | None:
    if not x.rank or x.dtype.kind not in "biuf":
        return None
    places = patch.add("Unsqueeze", _nonzero_places(patch, x), [0])
    if x.rank == 1:
        return places
    sizes = [maximum(size, 1) for size in x.shape]
    strides = [product(sizes[axis + 1 :]) for axis in range(x.rank)]
    steps, limits = (_along(patch, patch.dims(numbers), 2, 0) for numbers in (strides, sizes))
    return patch.add("Mod", patch.add("Div", places, steps), limits)


@lowering("Compress")
def compress(patch: Patch, x: Value, condition: Value, *, axis: int | None = None) -> Value:
    x = patch.reshape(x, (x.size,)) if axis is None else x
    return patch.add("Gather", x, _nonzero_places(patch, condition), axis=axis or 0)


@lowering("Unique")
def unique(
    patch: Patch, x: Value, *, node: Node, axis: int | None = None, sorted: int = 1
) -> Replacement:
    if x.dtype.kind not in "biuf":
        return None
    x = patch.reshape(x, (x.size,)) if axis is None else x
    axis = axis_of(axis or 0, x.rank)
    rows = patch.transpose(x, (axis, *(a for a in range(x.rank) if a != axis)))
    rows = patch.reshape(rows, (rows.shape[0], product(rows.shape[1:])))
    if x.dtype == np.bool_ or x.dtype == np.float16:
        rows = patch.cast(rows, np.float32)
    found = patch.add_node("bevel.Distinct", rows, sorted=sorted, outputs=4)
    firsts, kinds, sizes, count = found.outputs
    firsts, sizes = (patch.add("Slice", table, [0], count) for table in (firsts, sizes))
    return [patch.add("Gather", x, firsts, axis=axis), firsts, kinds, sizes][: len(node.outputs)]
