"""The samples of a deformable convolution.

Where the pixels lie and what they weigh is worked out for a vector of positions at a time. Each
position's pixels are then mixed in vectors of channels.
"""

import itertools
from collections.abc import Sequence
from functools import reduce
from operator import add, and_, mul
from typing import Any, NamedTuple

from bevel.backends.cpu.kernels.channel_tiles import ChannelTile
from bevel.backends.cpu.kernels.copying import fill, laid_out, with_unit_axis
from bevel.backends.cpu.registry import emitter
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor, channels_last
from bevel.dims import ceil_div, product
from bevel.graph import Node, present
from bevel.jit.commands import Command
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Chunk, Pointer, first_lanes
from bevel.jit.values import F32, I32, I64, Vec, at_most, clamp, fma, intrinsic, select
from bevel.ops.window import window

_MOST_VECTORS = 4
_MOST_AXES = 3


class Axis(NamedTuple):
    size: Any
    stride: Any
    positions: Any
    step: Any
    padding: Any
    taps: Any
    dilation: Any


def _declines(node: Node) -> str | None:
    is_small = present(node.inputs)[0].rank <= 2 + _MOST_AXES
    return None if is_small else f"its kernel takes images of at most {_MOST_AXES} axes"


@emitter("bevel.DeformedWindows", dtypes=(F32,), check=_declines)
def deformed_windows(
    s: Schedule,
    x: Tensor,
    offsets: Tensor,
    mask: Tensor | None = None,
    *,
    node: Node,
    offset_group: int = 1,
) -> Tensor:
    frame, x, positions = window(node), with_unit_axis(s, x, 1), offsets.shape[2:]
    out = s.allocate(F32, node.output.shape, channels_last(x.rank))
    members, taps = x.shape[1] // offset_group, product(frame.kernel)
    with s.once_per_shape():
        zeros = s.allocate(F32, (members,))
        fill(s, zeros)
    along = (positions, frame.strides, frame.pads_before, frame.kernel, frame.dilations)
    s.launch(
        _deformed_windows,
        (x, x.strides[0], zeros),
        (laid_out(s, offsets), mask and laid_out(s, mask)),
        out,
        list(map(Axis, x.shape[2:], x.strides[2:], *along)),
        (offset_group, members, taps, product(positions)),
        items=x.shape[0] * ceil_div(product(positions), s.target.lanes),
        cost=taps * (x.shape[1] * 4 + offset_group * 100),
        tile=ChannelTile.of(s.target, members, _MOST_VECTORS),
    )
    return out


def _deformed_windows(
    k: Command,
    source: Any,
    bends: Any,
    out: Pointer,
    axes: Sequence[Axis],
    counts: Sequence[Vec],
    *,
    tile: ChannelTile,
) -> None:
    """`out` is [batch, position, tap, channel]."""
    (x, image_stride, zeros), (offsets, mask), (groups, members, taps, positions) = (
        source,
        bends,
        counts,
    )
    corners, channels = 2 ** len(axes), groups * members
    addresses, weights = k.stack(corners * k.lanes, I64), k.stack(corners * k.lanes)
    origins = k.stack(len(axes) * k.lanes)
    for item in k.items():
        image, part = k.unravel(item, [0, (positions + (k.lanes - 1)) // k.lanes])
        count = at_most(positions - part * k.lanes, k.lanes)
        chunk = Chunk(part * k.lanes, k.lanes, first_lanes(count, k.lanes))
        for lane in k.range(k.lanes):
            position = k.unravel(chunk.start + lane, [axis.positions for axis in axes])
            for a, (index, axis) in enumerate(zip(position, axes, strict=True)):
                origins[a * k.lanes + lane] = (index * axis.step - axis.padding).to(F32)
        for tap in k.range(taps):
            indices = k.unravel(tap, [axis.taps for axis in axes])
            for group in k.range(groups):
                plane = (image * groups + group) * taps + tap
                places = [
                    (origins + a * k.lanes).load(k.lanes)
                    + (index * axis.dilation).to(F32)
                    + chunk.load(offsets + (plane * len(axes) + a) * positions)
                    for a, (index, axis) in enumerate(zip(indices, axes, strict=True))
                ]
                factor = chunk.load(mask + plane * positions) if mask else k.vector(1.0)
                first = (x + image * image_stride + group * members).address
                for i, corner in enumerate(itertools.product(*map(_neighbours, places, axes))):
                    distances, shares, insides = zip(*corner, strict=True)
                    address = select(
                        reduce(and_, insides), reduce(add, distances, first), zeros.address
                    )
                    (addresses + i * k.lanes).store(address)
                    (weights + i * k.lanes).store(reduce(mul, shares, factor))
                target = out + ((image * positions + chunk.start) * taps + tap) * channels
                for lane in k.range(count):
                    pixels = [
                        (Pointer.at(addresses[at], F32), weights[at])
                        for at in (lane + i * k.lanes for i in range(corners))
                    ]
                    _mix(
                        k, pixels, target + lane * taps * channels + group * members, members, tile
                    )


def _neighbours(place: Vec, axis: Axis) -> list[tuple[Vec, Vec, Vec]]:
    """For the pixels on either side: the distance in bytes, the weight, and whether it exists."""
    size = axis.size.to(F32)
    place = clamp(place, -2, size + 1)
    below = intrinsic("floor", place)
    distance, share = below.to(I32).to(I64) * (axis.stride * 4), place - below
    return [
        (distance, 1 - share, (below >= 0) & (below < size)),
        (distance + axis.stride * 4, share, (below >= -1) & (below + 1 < size)),
    ]


def _mix(
    k: Kernel, pixels: Sequence[tuple[Pointer, Vec]], out: Pointer, count: Vec, tile: ChannelTile
) -> None:
    for block in k.range(0, count, tile.width):
        first = at_most(block, count - tile.width)
        for chunk in tile.chunks(k):
            total = chunk.load(pixels[0][0] + first) * pixels[0][1]
            for pixel, weight in pixels[1:]:
                total = fma(chunk.load(pixel + first), weight, total)
            chunk.store(out + first, total)
