"""Operators that cut, join, pad and reorder tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bevel import dims
from bevel.dims import Dim, Facts
from bevel.errors import quoted
from bevel.graph import Array, Node, Shape, TensorType, Value, present
from bevel.ops.checks import (
    axes_of,
    axis_of,
    check,
    check_rank,
    check_single,
    check_sizes,
    common_dtype,
    common_type,
    elements,
    numbers,
    one_of,
    replaced,
)
from bevel.ops.registry import meaning, rule

_GREATEST = (2**31 - 1, dims.INT64_MAX)


def permutation(node: Node) -> tuple[int, ...]:
    """For each axis of a Transpose's output, the axis of its input."""
    rank = present(node.inputs)[0].rank
    order = tuple(map(int, node.attributes.get("perm", range(rank)[::-1])))
    check(sorted(order) == list(range(rank)), f"perm {order} does not suit a tensor of rank {rank}")
    return order


@rule("Transpose", moves=True)
def transpose(x: Value, *, node: Node) -> TensorType:
    return x.type.with_shape(x.shape[axis] for axis in permutation(node))


def slice_ranges(node: Node) -> list[tuple[Dim, int, Dim]]:
    """The start, step and length that a Slice takes along each axis of its input."""
    return _ranges(node, present(node.inputs)[0].shape, node.inputs[1:], node.graph.facts)


def _ranges(
    node: Node, shape: Shape, given: Sequence[Any], facts: Facts
) -> list[tuple[Dim, int, Dim]]:
    if node.version < 10:
        given = [node.attributes.get(name) for name in ("starts", "ends", "axes")]
    starts, ends = elements(given[0]), elements(given[1])
    axes, steps = (*given[2:], None, None)[:2]
    axes = axes_of(range(len(starts)) if axes is None else numbers(axes), len(shape))
    steps = [1] * len(starts) if steps is None else numbers(steps)
    check(
        len(starts) == len(ends) == len(axes) == len(steps),
        "starts, ends, axes and steps must have the same length",
    )
    check(all(steps), "a step must not be 0")
    ranges: list[tuple[Dim, int, Dim]] = [(0, 1, facts.resolve(dim)) for dim in shape]
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        ranges[axis] = _range(ranges[axis][2], start, end, step, facts)
    return ranges


def _range(size: Dim, start: Dim, end: Dim, step: int, facts: Facts) -> tuple[Dim, int, Dim]:
    def clamped(index: Dim, low: int, high: Dim) -> Dim:
        if isinstance(index, int) and _is_beyond(abs(index), size, facts):
            return high if index > 0 else facts.minimum(low, high)
        from_end = facts.settle(dims.less(index, 0))
        if isinstance(from_end, int) and not from_end:
            return facts.minimum(index, high)
        behind = facts.maximum(index + size, low)
        return dims.where(from_end, behind, facts.minimum(index, high))

    if step > 0:
        start = clamped(start, 0, size)
        span = clamped(end, 0, size) - start
    else:
        start = facts.minimum(clamped(start, 0, size - 1), size - 1)
        span = start - (-1 if _is_greatest(end, facts) else clamped(end, -1, size - 1))
    return start, step, dims.ceil_div(facts.maximum(span, 0), abs(step))


def _is_greatest(end: Dim, facts: Facts) -> bool:
    """ONNX Runtime reads the largest int32 or int64 as "to the end" in either direction."""
    if isinstance(end, int) or facts.exact:
        return end in _GREATEST
    return any(facts.decide(dims.equal(end, most), usually=False) for most in _GREATEST)


def _is_beyond(index: int, size: Dim, facts: Facts) -> bool:
    """Whether a huge index means "to the end", as exporters intend. No tensor is 2**62 long."""
    if index >= 1 << 62:
        return True
    return index >= 10**9 and not facts.exact and facts.decide(dims.less(size, index), usually=True)


@rule("Slice", moves=True)
def slice_(x: Value, *_: Value | None, node: Node) -> TensorType:
    return x.type.with_shape(length for _, _, length in slice_ranges(node))


@meaning("Slice")
def _slice(x: Array, *given: Array | None, node: Node) -> Any:
    ranges: Any = _ranges(node, x.shape, given, Facts())
    onward = tuple(slice(start if length else 0, None, step) for start, step, length in ranges)
    return x[onward][tuple(slice(length) for _, _, length in ranges)] if ranges else x


def pad_amounts(node: Node) -> tuple[Shape, Shape]:
    """What a Pad adds before and after each axis. A negative amount crops, and that comes first."""
    return _amounts(node, present(node.inputs)[0].rank, node.input(1), node.input(3))


def _amounts(node: Node, rank: int, pads: Any, axes: Any) -> tuple[Shape, Shape]:
    pads = elements(node.attributes["pads"] if pads is None else pads)
    axes = range(rank) if axes is None else axes_of(numbers(axes), rank)
    check(len(pads) == 2 * len(axes), f"{len(pads)} pads do not suit {len(axes)} axes")
    before, after = (dict(zip(axes, side, strict=False)) for side in (pads, pads[len(axes) :]))
    return tuple(before.get(i, 0) for i in range(rank)), tuple(after.get(i, 0) for i in range(rank))


@rule("Pad", moves=True)
def pad(x: Value, *_: Value | None, node: Node, facts: Facts, mode: str = "constant") -> TensorType:
    one_of("mode", mode, "constant", "reflect", "edge", "wrap")
    if mode == "constant":
        common_dtype(x, node.input(2))
        check_single(node.input(2))
    before, after = pad_amounts(node)
    shape = [dim + a + b for dim, a, b in zip(x.shape, before, after, strict=True)]
    for dim, a, b, padded in zip(x.shape, before, after, shape, strict=True):
        complaint = ("pads {} and {} do not suit shape {} in {} mode", before, after, x.shape, mode)
        facts.require(dims.less_equal(0, padded), *complaint)
        if mode != "constant" and (a, b) != (0, 0):
            kept = dim + facts.minimum(a, 0) + facts.minimum(b, 0)
            grows = dims.less(0, facts.maximum(a, b))
            facts.require(dims.less_equal(grows, kept), *complaint)
    return x.type.with_shape(shape)


@meaning("Pad")
def _pad(x: Array, *given: Array | None, node: Node, mode: Any = "constant", value: Any = 0) -> Any:
    pads, fill, axes = (*given, None, None, None)[:3]
    sides: Any = list(zip(*_amounts(node, x.ndim, pads, axes), strict=True))
    if not sides:
        return x
    growth = [(max(a, 0), max(b, 0)) for a, b in sides]

    def cropped(array: Array) -> Array:
        spans = zip(sides, array.shape, strict=True)
        return array[tuple(slice(max(-a, 0), max(n + min(b, 0), 0)) for (a, b), n in spans)]

    if mode != "constant":
        return np.pad(cropped(x), growth, mode)
    fill = np.asarray(("" if x.dtype == object else value) if fill is None else fill, x.dtype)
    spans = list(zip(sides, x.shape, strict=True))
    result, kept = np.full([n + a + b for (a, b), n in spans], fill.flat[0], x.dtype), cropped(x)
    places = zip(growth, kept.shape, strict=True)
    result[tuple(slice(a, a + n) for (a, _), n in places)] = kept
    return result


@rule("Concat", moves=True)
def concat(*xs: Value, facts: Facts, axis: int) -> TensorType:
    axis, shape = axis_of(axis, xs[0].rank), list(xs[0].shape)
    for x in xs[1:]:
        check_rank(x, len(shape))
        complaint = (
            "cannot join {} {} and {} {} along axis {}",
            *(quoted(xs[0].name), xs[0].shape, quoted(x.name), x.shape, axis),
        )
        for i, dim in enumerate(x.shape):
            shape[i] = shape[i] + dim if i == axis else facts.same(shape[i], dim, *complaint)
    return common_type(*xs).with_shape(shape)


def split_sizes(node: Node) -> list[Dim]:
    """The size of each piece of a Split, unused ones included."""
    return _sizes(node, present(node.inputs)[0].shape, node.input(1), node.graph.facts)


def _sizes(node: Node, shape: Shape, given: Any, facts: Facts) -> list[Dim]:
    axis, count = axis_of(node.attributes.get("axis", 0), len(shape)), len(node.outputs)
    total = shape[axis]
    sizes: list[Dim] = elements(node.attributes.get("split", ()) if given is None else given)
    if "num_outputs" in node.attributes:
        check(not sizes, "it takes either split sizes or num_outputs, not both")
        asked = node.attributes["num_outputs"]
        check(asked == count, f"num_outputs is {asked}, but it has {count} outputs")
        piece = dims.ceil_div(total, count)
        sizes = [*[piece] * (count - 1), total - piece * (count - 1)]
        complaint = "axis {} of shape {} is too short for {} pieces"
        facts.require(dims.less_equal(0, sizes[-1]), complaint, axis, shape, count)
    elif not sizes:
        complaint = "axis {} of shape {} does not divide into {} equal pieces"
        facts.require(dims.equal(total % count, 0), complaint, axis, shape, count)
        sizes = [total // count] * count
    check(len(sizes) == count, f"it has {len(sizes)} split sizes but {count} outputs")
    check_sizes(facts, sizes, "the split sizes")
    complaint = "split sizes {} do not add up to axis {} of shape {}"
    facts.same(sum(sizes), total, complaint, sizes, axis, shape)
    return sizes


@rule("Split", moves=True)
def split(x: Value, *_: Value | None, node: Node, axis: int = 0) -> list[TensorType]:
    sizes, axis = split_sizes(node), axis_of(axis, x.rank)
    quantization = x.type.quantization
    check(
        quantization is None or quantization.axis != axis or len(quantization.scales) == 1,
        f"cannot split {quoted(x.name)} along its quantized axis",
    )
    for piece in present(node.outputs):
        declared = piece.type
        check(
            declared.dtype is None
            or (declared.dtype, declared.quantization) == (x.dtype, quantization),
            f"output {quoted(piece.name)} differs from the input in element type or quantization",
        )
    return [x.type.with_shape(replaced(x.shape, axis, size)) for size in sizes]


@meaning("Split")
def _split(x: Array, given: Array | None = None, *, node: Node, axis: int = 0) -> list[Array]:
    sizes: Any = _sizes(node, x.shape, given, Facts())
    return np.split(x, np.cumsum(sizes[:-1], dtype=np.int64), axis)


@rule("DepthToSpace", "SpaceToDepth")
def move_blocks(
    x: Value, *, node: Node, facts: Facts, blocksize: int, mode: str = "DCR"
) -> TensorType:
    one_of("mode", mode, "DCR", "CRD")
    check(blocksize > 0, f"blocksize is {blocksize}, but must be positive")
    check_rank(x, 4)
    batch, channels, *image = x.shape

    def divided(dim: Dim, by: int) -> Dim:
        complaint = "shape {} does not divide into blocks of {}"
        facts.require(dims.equal(dim % by, 0), complaint, x.shape, blocksize)
        return dim // by

    if node.op == "DepthToSpace":
        shape = [divided(channels, blocksize**2), *(dim * blocksize for dim in image)]
    else:
        shape = [channels * blocksize**2, *(divided(dim, blocksize) for dim in image)]
    return x.type.with_shape((batch, *shape))


@rule("Trilu")
def trilu(x: Value, k: Value | None = None) -> TensorType:
    check(x.rank >= 2, f"{quoted(x.name)} must have rank 2 or more")
    check_single(k)
    return x.type


meaning("Transpose")(lambda x, *, perm=None: x.transpose(perm))
meaning("Concat")(lambda *xs, axis: np.concatenate(xs, axis))
