"""Moving each Transpose past its readers, until it meets another and the two cancel.

Transposes only ever move towards the outputs, which is why this ends.
"""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from bevel.graph import Value, present
from bevel.ops import movement, reductions
from bevel.ops.traits import having
from bevel.passes.fuse.cleanup import REDUCTIONS
from bevel.passes.rewrite import Match, Op, Pattern, rewrite, source

T = TypeVar("T")

X = Pattern()
TRANSPOSED = Op("Transpose", X)


def _order(value: Value) -> tuple[int, ...] | None:
    node = value.producer
    return tuple(movement.permutation(node)) if node and node.op == "Transpose" else None


def _matched_order(match: Match) -> tuple[int, ...]:
    return tuple(movement.permutation(match.producer(TRANSPOSED)))


def _undone(items: Sequence[T], order: Sequence[int]) -> list[T]:
    """One item for each axis of a Transpose's output, arranged by the axes of its input."""
    return [items[order.index(axis)] for axis in range(len(order))]


def _untransposed(match: Match, x: Value, order: tuple[int, ...]) -> Value | None:
    """What a Transpose by `order` would turn into `x`, where no new Transpose is needed."""
    if _order(x) == order:
        return source(x, ["Transpose"])
    if x.size == 1 and x.rank < len(order):
        return x
    shape = (1,) * (len(order) - x.rank) + x.shape
    long_axes = [axis for axis, size in zip(order, shape, strict=True) if size != 1]
    if long_axes == sorted(long_axes):
        return match.reshape(x, _undone(shape, order))
    if x.constant is not None:
        return match.constant(x.constant.reshape(np.array(shape)).transpose(np.argsort(order)))
    return None


@rewrite(Op([*having("elementwise"), "Concat"]))
def past_elementwise(match: Match) -> Value | str:
    node = match.node
    orders = (_order(x) for x in present(node.inputs) if x.rank == node.output.rank)
    order = next(filter(None, orders), None)
    if order is None:
        return "no input is transposed"
    inputs = [x and _untransposed(match, x, order) for x in node.inputs]
    if len(present(inputs)) != len(present(node.inputs)):
        return "another input would need transposing"
    changes = {"axis": order[node.attributes["axis"]]} if node.op == "Concat" else {}
    return match.transpose(match.copy(node, *inputs, **changes).output, order)


@rewrite(Op(["QuantizeLinear", "DequantizeLinear"], TRANSPOSED), shared=True)
def past_quantization(match: Match) -> Value | str:
    node, order = match.node, _matched_order(match)
    scale = present(node.inputs)[1]
    if scale.rank > 1 or node.attributes.get("block_size", 0):
        return "its scales are in blocks"
    changes = {} if scale.size == 1 else {"axis": order[node.attributes.get("axis", 1)]}
    return match.transpose(match.copy(node, match[X], *node.inputs[1:], **changes).output, order)


@rewrite(Op("Split", TRANSPOSED), shared=True)
def past_split(match: Match) -> list[Value | None]:
    node, order = match.node, _matched_order(match)
    split = match.copy(node, match[X], *node.inputs[1:], axis=order[node.attributes.get("axis", 0)])
    return [piece and match.transpose(piece, order) for piece in split.outputs]


@rewrite(Op("Slice", TRANSPOSED), shared=True)
def past_slice(match: Match) -> Value | str:
    node, order = match.node, _matched_order(match)
    starts, ends, axes, steps = (node.input(index) for index in range(1, 5))
    if starts is None or (axes is not None and axes.constant is None):
        return "its axes are not constant"
    sliced = range(len(starts.contents)) if axes is None else axes.contents
    moved = np.array([order[axis] for axis in sliced], starts.dtype)
    return match.transpose(match.copy(node, match[X], starts, ends, moved, steps).output, order)


@rewrite(Op("Pad", TRANSPOSED), shared=True)
def past_pad(match: Match) -> Value | str:
    node, order = match.node, _matched_order(match)
    if node.input(1) is None:
        return "its pads are an attribute"
    before, after = (_undone(amounts, order) for amounts in movement.pad_amounts(node))
    return match.transpose(match.copy(node, match[X], before + after, node.input(2)).output, order)


@rewrite(Op(REDUCTIONS, TRANSPOSED), shared=True)
def past_reduction(match: Match) -> Value | str:
    node, order = match.node, _matched_order(match)
    axes = sorted(order[axis] for axis in reductions.reduced_axes(node))
    if not axes:
        return "it reduces nothing"
    keepdims = node.attributes.get("keepdims", 1)
    kept = [axis for axis in order if keepdims or axis not in axes]
    reduced = match.add(node.op, match[X], axes, keepdims=keepdims)
    return match.transpose(reduced, (sorted(kept).index(axis) for axis in kept))


@rewrite(Op("Resize", TRANSPOSED), shared=True)
def past_resize(match: Match) -> Value | str:
    node, order = match.node, _matched_order(match)
    mode = node.attributes.get("coordinate_transformation_mode")
    if node.version < 11 or mode == "tf_crop_and_resize":
        return "it is an old or a cropping Resize"
    if "axes" in node.attributes:
        axes = tuple(order[axis] for axis in node.attributes["axes"])
        resized = match.copy(node, match[X], *node.inputs[1:], axes=axes)
    else:
        scales, sizes = node.input(2), node.input(3)
        if sizes is not None and sizes.size != 0:
            sizes = match.dims(_undone(sizes.contents.tolist(), order))
        elif scales is not None and scales.constant is not None:
            scales = match.constant(scales.constant[np.argsort(order)])
        else:
            return "its scales are not constant"
        resized = match.copy(node, match[X], node.input(1), scales, sizes)
    return match.transpose(resized.output, order)


SINK_TRANSPOSES = (
    past_elementwise,
    past_quantization,
    past_split,
    past_slice,
    past_pad,
    past_reduction,
    past_resize,
)
