"""The general pads, windows, gathers and scatters of StableHLO, through arrays of indices."""

import math
from collections.abc import Sequence

import numpy as np

from bevel import limits
from bevel.errors import BevelError
from bevel.graph import Array, Graph, Value
from bevel.passes.tflite.builder import Builder, lowers

# What an operator or an option names, as ScatterND's reduction.
_REDUCTIONS = {
    "ADD": "add",
    **dict.fromkeys(("MUL", "MULTIPLY"), "mul"),
    **dict.fromkeys(("MAXIMUM", "ANY", "LOGICAL_OR"), "max"),
    **dict.fromkeys(("MINIMUM", "ALL", "LOGICAL_AND", "AND"), "min"),
}
_REDUCERS = {"add": "ReduceSum", "mul": "ReduceProd", "max": "ReduceMax", "min": "ReduceMin"}


def _reduction(body: Graph) -> str:
    ops = [node.op_type.removeprefix("STABLEHLO_") for node in body]
    if not ops and body.outputs == body.inputs[1:]:
        return "none"
    if len(ops) != 1 or ops[0] not in _REDUCTIONS:
        raise BevelError("its body must be one sum, product, maximum or minimum")
    return _REDUCTIONS[ops[0]]


def _indices(*shape: int) -> Array:
    limits.FOLDED_BYTES.check(8 * len(shape) * math.prod(shape), "the size of its indices")
    return np.indices(shape, np.int64)


def _sizes(b: Builder, x: Value) -> list[int]:
    return [b.size(x, axis) for axis in range(x.rank)]


@lowers("STABLEHLO_PAD")
def pad(
    b: Builder,
    x: Value,
    fill: Value,
    *,
    edge_padding_low: Sequence[int] = (),
    edge_padding_high: Sequence[int] = (),
    interior_padding: Sequence[int] = (),
) -> Value:
    """A negative amount at an edge crops."""
    amounts = zip(_sizes(b, x), edge_padding_low, edge_padding_high, interior_padding, strict=True)
    for axis, (size, low, high, gap) in enumerate(amounts):
        if low or high or gap:
            (places,) = _indices(max(low + size + max(size - 1, 0) * gap + high, 0)) - low
            sources, rest = np.divmod(places, gap + 1)
            sources[(rest != 0) | (sources < 0) | (sources > size)] = size
            x = b.add("Pad", x, [0, 1], b.scalar(fill), [axis])
            x = b.add("Gather", x, sources, axis=axis)
    return x


@lowers("DILATE")
def dilate(b: Builder, x: Value, dilations: Value, fill: Value) -> Value:
    none, gaps = [0] * x.rank, [step - 1 for step in b.integers(dilations)]
    return pad(b, x, fill, edge_padding_low=none, edge_padding_high=none, interior_padding=gaps)


@lowers("REDUCE_WINDOW")
def reduce_window(
    b: Builder, x: Value, first: Value, *window: Value, reduce_function: str = "UNSUPPORTED"
) -> Value:
    return _windows(b, x, first, _REDUCTIONS[reduce_function], *map(b.integers, window))


@lowers("STABLEHLO_REDUCE_WINDOW")
def reduce_padded_window(
    b: Builder,
    x: Value,
    first: Value,
    *,
    body_subgraph: Graph,
    window_dimensions: Sequence[int] = (),
    window_strides: Sequence[int] = (),
    base_dilations: Sequence[int] = (),
    window_dilations: Sequence[int] = (),
    padding: Sequence[int] = (),
) -> Value:
    ones, padding = [1] * x.rank, padding or [0] * 2 * x.rank
    gaps = [step - 1 for step in base_dilations or ones]
    x = pad(
        b,
        x,
        first,
        edge_padding_low=padding[::2],
        edge_padding_high=padding[1::2],
        interior_padding=gaps,
    )
    window = window_dimensions, window_strides or ones, window_dilations or ones
    return _windows(b, x, first, _reduction(body_subgraph), *window)


def _windows(b: Builder, x: Value, first: Value, reduction: str, *window: Sequence[int]) -> Value:
    """One axis at a time. `window` is the widths, the strides and the dilations."""
    wide = np.int32 if x.dtype.kind != "f" and x.dtype.itemsize < 4 else x.dtype
    y = b.cast(x, wide)
    for axis, (size, width, stride, step) in enumerate(zip(_sizes(b, x), *window, strict=True)):
        if (width, stride) != (1, 1):
            starts, taps = _indices(max((size - (width - 1) * step - 1) // stride + 1, 0), width)
            y = b.add("Gather", y, starts * stride + taps * step, axis=axis)
            y = b.add(_REDUCERS[reduction], y, [axis + 1], keepdims=0)
    return b.cast(b.add(reduction.title(), y, b.cast(b.scalar(first), wide)), x.dtype)


def _starts(b: Builder, indices: Value, vector_axis: int, window_rank: int) -> list[Value]:
    """Each element of the index vectors, with an axis of one more for each of the window's."""
    indices = b.cast(indices, np.int64)
    if vector_axis == indices.rank:
        indices = b.add("Unsqueeze", indices, [-1])
    starts = [
        b.add("Gather", indices, k, axis=vector_axis) for k in range(b.size(indices, vector_axis))
    ]
    return (
        [b.add("Unsqueeze", x, list(range(-window_rank, 0))) for x in starts]
        if window_rank
        else starts
    )


def _windows_last(rank: int, window_axes: Sequence[int]) -> list[int]:
    return [*(axis for axis in range(rank) if axis not in window_axes), *window_axes]


@lowers("STABLEHLO_GATHER")
def gather(
    b: Builder,
    x: Value,
    indices: Value,
    *,
    offset_dims: Sequence[int] = (),
    collapsed_slice_dims: Sequence[int] = (),
    start_index_map: Sequence[int] = (),
    index_vector_dim: int = 0,
    slice_sizes: Sequence[int] = (),
) -> Value:
    """A slice that would pass an end is moved to fit."""
    sizes = _sizes(b, x)
    strides = np.array([math.prod(sizes[axis + 1 :]) for axis in range(x.rank)], np.int64)
    offsets = np.tensordot(strides, _indices(*slice_sizes), 1).squeeze(tuple(collapsed_slice_dims))
    places = b.constant(offsets)
    starts = _starts(b, indices, index_vector_dim, offsets.ndim)
    for start, axis in zip(starts, start_index_map, strict=True):
        start = b.add("Clip", start, 0, sizes[axis] - slice_sizes[axis])
        places = b.add("Add", b.add("Mul", start, strides[axis]), places)
    y = b.add("Gather", b.add("Reshape", x, [-1]), places)
    return b.transposed(y, np.argsort(_windows_last(y.rank, offset_dims)).tolist())


@lowers("STABLEHLO_SCATTER")
def scatter(
    b: Builder,
    x: Value,
    indices: Value,
    updates: Value,
    *,
    update_computation_subgraph: Graph,
    update_window_dims: Sequence[int] = (),
    inserted_window_dims: Sequence[int] = (),
    scatter_dims_to_operand_dims: Sequence[int] = (),
    index_vector_dim: int = 0,
) -> Value:
    """An update that is out of range goes to a spare element after the last."""
    sizes, window = _sizes(b, x), [b.size(updates, axis) for axis in update_window_dims]
    starts = _starts(b, indices, index_vector_dim, len(window))
    start_of = dict(zip(scatter_dims_to_operand_dims, starts, strict=True))
    offsets, places, fits = iter(_indices(*window)), b.constant(0, np.int64), b.constant(True)
    for axis, size in enumerate(sizes):
        offset = 0 if axis in inserted_window_dims else next(offsets)
        place = b.add("Add", start_of.get(axis, 0), offset)
        fits = b.add("And", fits, b.add("Equal", b.add("Clip", place, 0, size - 1), place))
        places = b.add("Add", b.add("Mul", places, size), place)
    places = b.add("Reshape", b.add("Where", fits, places, -1), [-1, 1])
    updates = b.transposed(updates, _windows_last(updates.rank, update_window_dims))
    flat = b.add("Pad", b.add("Reshape", x, [-1]), [0, 1])
    reduction = _reduction(update_computation_subgraph)
    y = b.add("ScatterND", flat, places, b.add("Reshape", updates, [-1]), reduction=reduction)
    return b.add("Reshape", b.add("Slice", y, [0], [-1]), sizes, allowzero=1)
