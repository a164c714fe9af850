"""Slices, gathers and scatters."""

from typing import Any

import numpy as np

from bevel.dims import INT64_MAX, INT64_MIN
from bevel.graph import Node, Value
from bevel.passes.tflite.builder import Builder, lowers
from bevel.passes.tflite.tensors import quantization_of


@lowers("SLICE")
def slice_by_size(b: Builder, x: Value, begin: Value, size: Value) -> Value:
    """A size of -1 takes the rest."""
    begin, size = b.vector(begin), b.vector(size)
    ends = b.add("Where", b.add("Equal", size, -1), b.add("Shape", x), b.add("Add", begin, size))
    return b.add("Slice", x, begin, ends)


@lowers("STRIDED_SLICE")
def strided_slice(
    b: Builder,
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    offset: bool = False,
) -> Value:
    """Each entry is an ellipsis, a new axis, one index or a range, as in NumPy."""
    steps = b.integers(strides)
    begin, end = b.vector(begin), b.vector(end)
    entries = range(len(steps))
    skipped = x.rank - sum(not (ellipsis_mask | new_axis_mask) >> i & 1 for i in entries)
    axis = 0
    dropped: list[int] = []
    added: list[int] = []
    for i in entries:
        if ellipsis_mask >> i & 1:
            axis += skipped
            continue
        if new_axis_mask >> i & 1:
            added.append(axis - len(dropped) + len(added))
            continue
        start = None if begin_mask >> i & 1 else b.add("Gather", begin, [i])
        if shrink_axis_mask >> i & 1:
            x = _one_index(b, x, axis, start or b.constant([0], np.int64))
            dropped.append(axis)
        elif start or not end_mask >> i & 1 or steps[i] != 1:
            stop = None if end_mask >> i & 1 else b.add("Gather", end, [i])
            x = _range(b, x, axis, start, stop, steps[i], offset)
        axis += 1
    x = b.add("Squeeze", x, dropped) if dropped else x
    return b.add("Unsqueeze", x, added) if added else x


def _one_index(b: Builder, x: Value, axis: int, index: Value) -> Value:
    if index.constant is None or index.constant.item() < -1:
        index = b.add("Max", index, b.add("Neg", b.length(x, axis)))
    stop = b.add("Where", b.add("Equal", index, -1), INT64_MAX, b.add("Add", index, 1))
    return b.add("Slice", x, index, stop, [axis])


def _range(
    b: Builder, x: Value, axis: int, start: Any, stop: Any, step: int, is_offset: bool
) -> Value:
    """None is a masked end. With `is_offset`, `stop` counts from where the start comes to lie."""
    first, last = (0, INT64_MAX) if step > 0 else (INT64_MAX, INT64_MIN)
    if step > 0 and not is_offset:
        return b.add("Slice", x, start or [first], stop or [last], [axis], [step])
    size = b.length(x, axis)
    lowest, highest = ([0], size) if step > 0 else ([-1], b.add("Sub", size, 1))
    if start is None:
        place = lowest if step > 0 else highest
    else:
        place = b.add("Where", b.add("Less", start, 0), b.add("Add", start, size), start)
        place = b.add("Min", b.add("Max", place, lowest), highest)
    if stop is not None:
        stop = b.add("Min", b.add("Add", stop, place) if is_offset else stop, size)
    if step < 0 and start is not None:
        # ONNX would move a start that lies before the first element onto it.
        stop = b.add("Where", b.add("Less", place, 0), size, stop or [last])
    return b.add("Slice", x, start or [first], stop or [last], [axis], [step])


@lowers("GATHER")
def gather(b: Builder, x: Value, indices: Value, *, axis: int = 0, batch_dims: int = 0) -> Value:
    axis, indices = range(x.rank)[axis], _wide(b, indices)
    batch = batch_dims + indices.rank if batch_dims < 0 else batch_dims
    if batch == 0:
        return _rows(b, x, indices, axis)
    order = (*range(batch), axis, *range(batch, axis), *range(axis + 1, x.rank))
    positions = b.add("Unsqueeze", b.cast(indices, np.int64), [-1])
    y = b.add("GatherND", b.transposed(x, order), positions, batch_dims=batch)
    between = range(indices.rank, indices.rank + axis - batch)
    rest = range(between.stop, x.rank - 1 + indices.rank - batch)
    return b.transposed(y, (*range(batch), *between, *range(batch, indices.rank), *rest))


@lowers("EMBEDDING_LOOKUP")
def embedding_lookup(b: Builder, indices: Value, table: Value, *, node: Node) -> Value:
    return _rows(b, b.signed(table, node.output), indices, 0)


def _rows(b: Builder, table: Value, indices: Value, axis: int) -> Value:
    """A quantized table may give real rows."""
    if quantization_of(b.node.output) is None and b.node.output.dtype.kind == "f":
        table = b.real(table)
    return b.add("Gather", table, indices, axis=axis)


def _wide(b: Builder, indices: Value) -> Value:
    return indices if indices.dtype.itemsize >= 4 else b.cast(indices, np.int32)


@lowers("GATHER_ND")
def gather_nd(b: Builder, x: Value, indices: Value) -> Value:
    return b.add("GatherND", x, b.cast(indices, np.int64))


@lowers("SCATTER_ND")
def scatter_nd(b: Builder, indices: Value, updates: Value, shape: Value) -> Value:
    zeros = b.add("Expand", b.like(updates, 0), b.vector(shape))
    return b.add("ScatterND", zeros, b.cast(indices, np.int64), updates, reduction="add")


@lowers("DYNAMIC_UPDATE_SLICE")
def update_slice(b: Builder, x: Value, update: Value, start: Value) -> Value:
    """The start is moved, if need be, so that the update fits."""
    if x.rank == 0:
        return update
    shape = b.add("Shape", update)
    room = b.add("Sub", b.add("Shape", x), shape)
    start = b.add("Max", b.add("Min", b.vector(start), room), 0)
    coordinates = []
    for axis in range(x.rank):
        steps = b.add("Range", 0, b.add("Gather", shape, axis), 1)
        line = b.add("Add", steps, b.add("Gather", start, axis))
        grid = b.add("Expand", b.add("Reshape", line, [-1, *[1] * (x.rank - axis - 1)]), shape)
        coordinates.append(b.add("Unsqueeze", grid, [-1]))
    return b.add("ScatterND", x, b.add("Concat", *coordinates, axis=-1), update)


@lowers("ONE_HOT")
def one_hot(
    b: Builder, indices: Value, depth: Value, on: Value, off: Value, *, axis: int = 0
) -> Value:
    """Unlike in ONNX's OneHot, a negative index is nowhere."""
    axis = range(indices.rank + 1)[axis]
    limit = b.add("Reshape", b.cast(depth, indices.dtype), [])
    classes = b.add("Range", b.like(indices, 0), limit, b.like(indices, 1))
    classes = b.add("Reshape", classes, [-1, *[1] * (indices.rank - axis)])
    on, off = (b.add("Reshape", value, []) for value in (on, off))
    return b.add("Where", b.add("Equal", b.add("Unsqueeze", indices, [axis]), classes), on, off)


@lowers("WHERE")
def nonzero(b: Builder, condition: Value) -> Value:
    return b.transposed(b.add("NonZero", condition), (1, 0))
