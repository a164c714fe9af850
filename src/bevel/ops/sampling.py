"""Col2Im, and convolution whose taps are moved by offsets."""

import itertools
from collections.abc import Sequence

import numpy as np

from bevel.dims import Dim, Facts, equal, less, product
from bevel.graph import Array, Graph, Node, TensorType, Value, present
from bevel.ops.checks import (
    MOST_AXES,
    check,
    check_rank,
    check_shape,
    check_sizes,
    common_dtype,
    elements,
    numbers,
)
from bevel.ops.cost import filter_cost, per_input, per_output
from bevel.ops.registry import meaning, rule
from bevel.ops.window import Window, convolved_shape, stated_window, window


def blocks_of(node: Node) -> tuple[Window, list[Dim]]:
    """A Col2Im's window, and how many positions it has along each axis of the image."""
    _, image, block = present(node.inputs)
    sizes, kernel = elements(image), tuple(numbers(block))
    is_valid = len(kernel) == len(sizes) > 0 and min(kernel) > 0
    check(is_valid, f"blocks of shape {kernel} do not suit an image of shape {tuple(sizes)}")
    frame = stated_window(node, kernel)
    axes = zip(sizes, frame.strides, frame.extents, *frame[3:], strict=True)
    return frame, [(n + before + after - e) // stride + 1 for n, stride, e, before, after in axes]


@rule("Col2Im", cost=per_input())
def col2im(x: Value, image: Value, _block: Value, *, node: Node, facts: Facts) -> TensorType:
    check_rank(x, 3)
    (frame, positions), sizes = blocks_of(node), elements(image)
    check_sizes(facts, sizes, "the image's sizes")
    for count in positions:
        facts.require(less(0, count), "an image of {} is too small for its blocks", sizes)
    taps, complaint = product(frame.kernel), "its input of shape {} does not hold {} blocks of {}"
    facts.require(equal(x.shape[1] % taps, 0), complaint, x.shape, positions, frame.kernel)
    facts.same(x.shape[2], product(positions), complaint, x.shape, positions, frame.kernel)
    return x.type.with_shape((x.shape[0], x.shape[1] // taps, *sizes))


@rule("DeformConv", cost=filter_cost())
def deform_conv(
    x: Value,
    w: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    node: Node,
    facts: Facts,
    offset_group: int = 1,
) -> TensorType:
    check_rank(x, 3, MOST_AXES)
    batch, channels, *positions = convolved_shape(node, x, w, bias)
    check(offset_group > 0, f"offset_group is {offset_group}, but must be positive")
    complaint = "{} channels do not divide into {} offset groups"
    facts.require(equal(x.shape[1] % offset_group, 0), complaint, x.shape[1], offset_group)
    planes = offset_group * product(window(node, w).kernel)
    check_shape(offsets, batch, planes * len(positions), *positions)
    check_shape(mask, batch, planes, *positions)
    return TensorType(common_dtype(x, w, offsets, bias, mask), (batch, channels, *positions))


@rule("bevel.DeformedWindows", cost=per_output(8))
def deformed_windows(
    x: Value, offsets: Value, _mask: Value | None = None, *, kernel_shape: Sequence[int]
) -> TensorType:
    """What each window of a DeformConv reads, with its taps side by side along the last axis."""
    *outer, last = offsets.shape[2:]
    return x.type.with_shape((*x.shape[:2], *outer, last * product(kernel_shape)))


@meaning("bevel.DeformedWindows")
def _deformed_windows(
    x: Array, offsets: Array, mask: Array | None = None, *, node: Node, offset_group: int = 1
) -> Array:
    frame = window(Graph().add(node.op, x, offsets, **node.attributes))
    (batch, channels, *image), positions = x.shape, offsets.shape[2:]
    rank, taps, count = len(image), int(np.prod(frame.kernel)), int(np.prod(positions))

    def along_axes(numbers: object) -> Array:
        return np.reshape(np.array(numbers), (rank, 1))

    corners = np.indices(positions).reshape(rank, count) * along_axes(frame.strides)
    reaches = np.indices(frame.kernel).reshape(rank, taps) * along_axes(frame.dilations)
    straight = corners - along_axes(frame.pads_before) + reaches.T[..., None]
    places = straight.astype(x.dtype) + offsets.reshape(batch, offset_group, 1, taps, rank, count)
    below, share = np.divmod(places.clip(-2, along_axes(image) + 1), 1)
    # All that lies outside reads a margin of zeros.
    framed = np.pad(x, [(0, 0), (0, 0), *[(1, 1)] * rank])
    pixels = framed.reshape(batch, offset_group, channels // offset_group, 1, framed[:1, :1].size)
    y = np.zeros((), x.dtype)
    for corner in map(along_axes, itertools.product((0, 1), repeat=rank)):
        indices = np.moveaxis(below.astype(np.int64) + corner + 1, 4, 0)
        flat = np.ravel_multi_index(tuple(indices), framed.shape[2:], "clip")
        y = y + np.take_along_axis(pixels, flat, 4) * np.where(corner, share, 1 - share).prod(4)
    y = y if mask is None else y * mask.reshape(batch, offset_group, 1, taps, count)
    shape = (batch, channels, *positions[:-1], positions[-1] * taps)
    return y.swapaxes(3, 4).reshape(shape).astype(x.dtype)
