"""The kernel: transform a block of tiles, multiply for each point, and transform back.

An item takes its tiles all the way, so the transformed image never leaves the cache. With dilation,
a tile's pixels are that far apart, and the phases between them are further tiles.

The transforms mix all of a tile's pixels, so a tile that meets a NaN or an infinity is computed
again, directly.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from bevel.backends.cpu.kernels.copying import with_unit_axis
from bevel.backends.cpu.kernels.functions import COMPLAINT
from bevel.backends.cpu.kernels.walk import Plane
from bevel.backends.cpu.products.block import DEEPEST_PART, multiply_block, part_runs
from bevel.backends.cpu.products.epilogue import Epilogue, Outputs
from bevel.backends.cpu.products.panels import Panels, packed_array
from bevel.backends.cpu.products.product import RUN
from bevel.backends.cpu.products.tile import Finish, Left
from bevel.backends.cpu.products.winograd.choice import MOST_TILES, Method, block_tiles, tile_count
from bevel.backends.cpu.products.winograd.tiles import (
    SPAN,
    Destination,
    Spots,
    convolve_tile,
    restore_tile,
    span_pitch,
    transform_tile,
)
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor
from bevel.dims import ceil_div, maximum, minimum
from bevel.graph import Array
from bevel.jit.commands import Command
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Pointer
from bevel.jit.values import BOOL, I64, Vec, at_most
from bevel.ops.fused import Formula
from bevel.ops.window import Window


class Axis(NamedTuple):
    size: Any
    stride: Any
    padding: Any
    dilation: Any
    outputs: Any
    tiles: Any


class Room(NamedTuple):
    """A thread's scratch. `products` is [panel, tile, point, column]."""

    inputs: Any
    pitch: Any
    offsets: Any
    products: Any
    zeros: Any
    spare: Any


class Blocks(NamedTuple):
    """Each point's inputs are multiplied by `together` columns, before the next point's are."""

    tiles: Any
    down: Any
    across: Any
    channels: Any
    columns: Any
    together: Any
    part: Any


def convolve(
    s: Schedule, x: Tensor, weights: Array, frame: Window, method: Method, epilogue: Epilogue
) -> None:
    """`x` is [batch, channels, height, width], and the epilogue's tensors have channels last."""
    x, lanes = with_unit_axis(s, x, 1), s.target.lanes
    (columns, channels), points = weights.shape[:2], method[0].points * method[1].points
    depth = channels + -channels % RUN
    panels = Panels.of(s.target, columns, RUN).folded(s.target, depth, columns)
    axes = [
        Axis(x.shape[2 + i], x.strides[2 + i], frame.pads_before[i], d, n, tile_count(n, t, d))
        for i, (n, t, d) in enumerate(
            zip(epilogue.sums.shape[1:3], method, frame.dilations, strict=True)
        )
    ]
    tiles, most = x.shape[0] * axes[0].tiles * axes[1].tiles, block_tiles(points, channels)
    down, count = ceil_div(tiles, most), -(-columns // panels.width)
    across = minimum(ceil_div(s.threads, maximum(down, 1)), count)
    if s.threads != 1:
        share = maximum(s.threads // across, 1)
        down = minimum(ceil_div(down, share) * share, tiles)
    runs = np.arange(0, depth, RUN)
    pitch = (-(-channels // SPAN) * span_pitch(method) // SPAN | 1) * SPAN
    each = points * panels.width + lanes
    groups = -(-count // max(s.target.l2 // (4 * most * each), 1))
    together = -(-count // groups)
    # A block has few tiles, which read a panel in quick succession: from the nearest cache, then.
    deepest = min(max(s.target.l1 // (6 * panels.width), 128), DEEPEST_PART)
    room = Room(
        s.scratch(minimum(tiles, most) * pitch),
        pitch,
        s.shared(runs // SPAN * span_pitch(method) + runs % SPAN),
        s.scratch(minimum(tiles, most) * each * together),
        s.shared(np.zeros(max(channels, panels.width), np.float32)),
        s.scratch(panels.width),
    )
    taps = np.ascontiguousarray(weights.reshape(columns, channels, -1).T)
    outputs, formula = epilogue.argument()
    s.launch(
        _winograd,
        (x, x.strides[0], axes),
        Tensor.of(packed_array(_transformed(taps, method, depth), panels, lanes)),
        Tensor.of(taps),
        Blocks(
            tiles,
            down,
            across,
            channels,
            columns,
            together * panels.width,
            part_runs(len(runs), RUN, deepest),
        ),
        room,
        outputs,
        items=down * across,
        cost=minimum(tiles, most) * (points * channels * -(-columns // lanes) // 2) // across,
        complaint=COMPLAINT,
        method=method,
        whole=columns % lanes == 0,
        panels=panels,
        formula=formula,
    )


def _transformed(taps: Array, method: Method, depth: int) -> Array:
    """[tap, channel, column] as [point, depth, columns]."""
    matrix = np.kron(method[0].of_filter(), method[1].of_filter()).astype(np.float32)
    if extra := depth - taps.shape[1]:
        taps = np.pad(taps, ((0, 0), (0, extra), (0, 0)))
    points: Array = np.einsum("pt,tn->pn", matrix, taps.reshape(len(taps), -1))
    return points.reshape(-1, *taps.shape[1:])


def _winograd(
    k: Command,
    image: tuple[Pointer, Vec, Sequence[Axis]],
    filters: Pointer,
    taps: Pointer,
    blocks: Blocks,
    room: Room,
    outputs: Outputs,
    *,
    method: Method,
    whole: bool,
    panels: Panels,
    formula: Formula | None,
) -> None:
    x, image_stride, axes = image
    points, depth = method[0].points * method[1].points, (blocks.channels + (RUN - 1)) & -RUN
    products = Plane(room.products, k.constant(points * panels.width + k.lanes))
    count = (blocks.columns - 1) // panels.width + 1
    starts, corners = k.stack(MOST_TILES, I64), k.stack(3 * MOST_TILES, I64)
    spoilt = k.stack(1, BOOL)

    def inputs(corner: Sequence[Vec]) -> tuple[Pointer, list[tuple[Spots, Vec]], Vec]:
        spots = [_inputs(axis, start) for axis, start in zip(axes, corner[1:], strict=True)]
        return x + corner[0] * image_stride, spots, blocks.channels

    def restore(corner: Sequence[Vec], sums: Pointer, column: Vec, columns: Vec) -> None:
        to = _destination(k, corner, column, axes, room, outputs)
        k.call(
            restore_tile, spoilt, sums, to, columns, method=method, width=panels.width, whole=whole
        )
        with k.when(spoilt[0]):
            plain = Plane(taps + column, blocks.columns)
            k.call(convolve_tile, *inputs(corner), plain, to, columns, method=method, whole=whole)
        if formula is not None:
            _complete(k, corner[0], to.spots, column, columns, outputs, method, formula)

    k.flush_subnormals()
    for item in k.items():
        down, across = k.unravel(item, [0, blocks.across])
        first, tiles = k.share(blocks.tiles, blocks.down, down)
        for tile, corner in _corners(k, first, tiles, axes, method):
            starts[tile] = tile * room.pitch
            for i, number in enumerate(corner):
                corners[3 * tile + i] = number
            target = room.inputs + tile * room.pitch
            k.call(transform_tile, target, *inputs(corner), room.zeros, method=method)
        begin = count * across // blocks.across * panels.width
        end = at_most(count * (across + 1) // blocks.across * panels.width, blocks.columns)
        left = Left(room.inputs, starts, tiles, room.offsets, depth // RUN)
        for start in k.range(begin, end, blocks.together):
            span = start, at_most(start + blocks.together, end)
            _multiply(k, products, left, filters, blocks, span, points, panels)
            for column, columns in panels.across(k, *span):
                own = products.at((column - start) // panels.width * tiles)
                for tile in k.range(tiles):
                    restore(
                        [corners[3 * tile + i] for i in range(3)], own.row(tile), column, columns
                    )


def _multiply(
    k: Kernel,
    products: Plane,
    left: Left,
    filters: Pointer,
    blocks: Blocks,
    span: tuple[Vec, Vec],
    points: int,
    panels: Panels,
) -> None:
    """All points of some columns."""
    (start, stop), depth = span, left.runs * RUN
    size = depth * panels.pitch(k, blocks.columns)
    for point in k.range(points):
        own = filters + point * size
        beyond = (own + size + start * depth).where(point < points - 1, filters + stop * depth)
        for column, columns in panels.across(k, start, stop):
            out = products.at((column - start) // panels.width * left.rows, point * panels.width)
            k.call(
                multiply_block,
                out,
                left._replace(first=left.first + point * SPAN),
                own + column * depth,
                columns,
                Finish.plain(k),
                blocks.part,
                (own + (column + columns) * depth).where(column + columns < stop, beyond),
                panels=panels,
            )


def _corners(
    k: Kernel, first: Vec, count: Vec, axes: Sequence[Axis], method: Method
) -> Iterator[tuple[Vec, list[Vec]]]:
    """Each tile's image and first output pixel."""
    sizes = [n for axis in axes for n in (axis.tiles // axis.dilation, axis.dilation)]
    digits = [k.variable(digit) for digit in k.unravel(first, [0, *sizes])]
    for tile in k.range(count):
        batch, *rest = k.count_on(digits, sizes)
        places = zip(rest[::2], rest[1::2], axes, method, strict=True)
        yield tile, [batch, *(i * t.outputs * axis.dilation + j for i, j, axis, t in places)]


def _inputs(axis: Axis, start: Vec) -> tuple[Spots, Vec]:
    return Spots(start - axis.padding, axis.dilation, axis.size), axis.stride


def _destination(
    k: Kernel,
    corner: Sequence[Vec],
    column: Vec,
    axes: Sequence[Axis],
    room: Room,
    outputs: Outputs,
) -> Destination:
    spots = [
        Spots(n, axis.dilation, axis.outputs) for n, axis in zip(corner[1:], axes, strict=True)
    ]
    place = ([corner[0], k.constant(0)], 0, column)
    row_strides = [x.strides[1] if x else 0 for x in (outputs.sums, outputs.addend)]
    out, finish = outputs.sums.at(k, *place), outputs.finish(k, *place)
    return Destination(out, finish, row_strides, spots, room.zeros, room.spare)


def _complete(
    k: Kernel,
    batch: Vec,
    spots: Sequence[Spots],
    column: Vec,
    columns: Vec,
    outputs: Outputs,
    method: Method,
    formula: Formula,
) -> None:
    (top, down, height), (left, across, width) = spots
    count = at_most((width - left + across - 1) // across, method[1].outputs)
    for y in k.range(top, at_most(top + method[0].outputs * down, height), down):
        outputs.complete(k, formula, count, columns, [batch, y], left, column, step=across)
