"""Convolution of stride one with fewer multiplications, in tiles (see `transforms`).

An item takes a block of tiles all the way: transform, one matrix product for each point, transform
back. So the transformed image never leaves the cache. With dilation, a tile's pixels are that far
apart, and the phases between them are further tiles.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import product as combinations
from math import prod
from typing import Any, NamedTuple

import numpy as np

from bevel.backends.cpu.kernels.copying import with_unit_axis
from bevel.backends.cpu.kernels.walk import Plane
from bevel.backends.cpu.products.epilogue import COMPLAINT, Epilogue, Outputs
from bevel.backends.cpu.products.panels import Panels, packed_array
from bevel.backends.cpu.products.product import RUN
from bevel.backends.cpu.products.tile import Finish, Left
from bevel.backends.cpu.products.transforms import PAIRS, Transform
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.cpu.tensor import Tensor, typical
from bevel.dims import Dim, ceil_div, maximum, minimum
from bevel.graph import Array, Node
from bevel.jit.commands import Command
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Chunk, Pointer
from bevel.jit.target import Target
from bevel.jit.values import I64, Vec, at_most, clamp, select
from bevel.ops.fused import Formula
from bevel.ops.window import Window, window

Method = tuple[Transform, Transform]

_MOST_TILES = 48
_FEWEST_TILES = 16
_BLOCK_ELEMENTS = 64 * 1024
_MOST_POINTS = 36
_BYTES_PER_CYCLE = 6
_CACHED_BYTES = 512 * 1024
# Rounding errors are larger than a direct convolution's, so a small gain is not taken.
_WORTHWHILE = 0.8


def method_for(node: Node, target: Target) -> Method | None:
    """The transforms of rows and of columns that promise to be quickest, if any pay."""
    frame, weights = window(node), node.inputs[1] and node.inputs[1].constant
    if weights is None or weights.ndim > 4 or node.attributes.get("group", 1) != 1:
        return None
    outputs, channels = weights.shape[:2]
    if set(frame.strides) != {1} or channels < 16 or not outputs or not np.isfinite(weights).all():
        return None
    frame, image = frame.as_2d(), [1, *map(typical, node.output.shape[2:])][-2:]
    vectors, depth = -(-outputs // target.lanes), -(-channels // target.lanes)

    def cycles(tiles: int, points: int, tiles_at_once: int) -> float:
        size = 4 * points * channels * outputs
        passes = 1 if size < _CACHED_BYTES else -(-tiles // tiles_at_once)
        return max(tiles * points * channels * vectors / 2, passes * size / _BYTES_PER_CYCLE)

    def estimate(method: Method) -> float:
        axes = zip(image, method, frame.dilations, strict=True)
        tiles = prod(typical(_tile_count(max(n, 1), t, d)) for n, t, d in axes)
        points = method[0].points * method[1].points
        moving = tiles * (points * (5 * depth + 8 * vectors) + 60)
        return cycles(tiles, points, _block_tiles(points, channels)) + moving

    options = combinations(*map(_transforms, frame.kernel))
    methods = [(a, b) for a, b in options if 1 < a.points * b.points <= _MOST_POINTS]
    best = min(methods, key=estimate, default=None)
    direct = cycles(max(prod(image), 1), prod(frame.kernel), 4 * _MOST_TILES)
    return best if best and estimate(best) < _WORTHWHILE * direct else None


def _transforms(taps: int) -> list[Transform]:
    if taps == 1:
        return [Transform(1, 1)]
    return [Transform(points - taps + 1, taps) for points in PAIRS if 1 <= points - taps <= 4]


def _tile_count(size: Dim, transform: Transform, dilation: int) -> Dim:
    return ceil_div(size, transform.outputs * dilation) * dilation


def _block_tiles(points: int, channels: int) -> int:
    return min(max(_BLOCK_ELEMENTS // (points * channels), _FEWEST_TILES), _MOST_TILES)


class Axis(NamedTuple):
    size: Any
    stride: Any
    padding: Any
    dilation: Any
    outputs: Any
    tiles: Any


class Room(NamedTuple):
    """A thread's scratch. `inputs` is [tile, vector of channels, point, lane]."""

    inputs: Any
    pitch: Any
    offsets: Any
    products: Any
    zeros: Any
    spare: Any


class Blocks(NamedTuple):
    tiles: Any
    down: Any
    across: Any
    channels: Any
    columns: Any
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
        Axis(x.shape[2 + i], x.strides[2 + i], frame.pads_before[i], d, n, _tile_count(n, t, d))
        for i, (n, t, d) in enumerate(
            zip(epilogue.sums.shape[1:3], method, frame.dilations, strict=True)
        )
    ]
    tiles, most = x.shape[0] * axes[0].tiles * axes[1].tiles, _block_tiles(points, channels)
    down, count = ceil_div(tiles, most), -(-columns // panels.width)
    across = minimum(ceil_div(s.threads, maximum(down, 1)), count)
    if s.threads > 1:
        share = maximum(s.threads // across, 1)
        down = minimum(ceil_div(down, share) * share, tiles)
    runs = np.arange(0, depth, RUN)
    pitch = (-(-channels // lanes) * points + 1) * lanes
    room = Room(
        s.scratch(minimum(tiles, most) * pitch),
        pitch,
        s.shared(runs // lanes * points * lanes + runs % lanes),
        s.scratch(minimum(tiles, most) * (points * panels.width + lanes)),
        s.shared(np.zeros(max(channels, panels.width), np.float32)),
        s.scratch(panels.width),
    )
    filters = _transformed(weights, method, depth)
    outputs, formula = epilogue.argument()
    s.launch(
        _winograd,
        (x, x.strides[0], axes),
        Tensor.of(packed_array(filters, panels, lanes)),
        Blocks(tiles, down, across, channels, columns, panels.part(len(runs))),
        room,
        outputs,
        items=down * across,
        cost=minimum(tiles, most) * (points * channels * -(-columns // lanes) // 2) // across,
        complaint=COMPLAINT,
        method=method,
        panels=panels,
        formula=formula,
    )


def _transformed(weights: Array, method: Method, depth: int) -> Array:
    """[point * depth, columns]."""
    columns, channels = weights.shape[:2]
    matrix = np.kron(method[0].of_filter(), method[1].of_filter()).astype(np.float32)
    taps = np.zeros((matrix.shape[1], depth, columns), np.float32)
    taps[:, :channels] = weights.reshape(columns, channels, -1).T
    return np.einsum("pt,tn->pn", matrix, taps.reshape(len(taps), -1)).reshape(-1, columns)


def _winograd(
    k: Command,
    image: tuple[Pointer, Vec, Sequence[Axis]],
    filters: Pointer,
    blocks: Blocks,
    room: Room,
    outputs: Outputs,
    *,
    method: Method,
    panels: Panels,
    formula: Formula | None,
) -> None:
    x, image_stride, axes = image
    points, depth = method[0].points * method[1].points, (blocks.channels + (RUN - 1)) & -RUN
    pitch, count = points * panels.width + k.lanes, (blocks.columns - 1) // panels.width + 1
    starts, corners = k.stack(_MOST_TILES, I64), k.stack(3 * _MOST_TILES, I64)
    k.flush_subnormals()
    for item in k.items():
        down, across = k.unravel(item, [0, blocks.across])
        first, tiles = k.share(blocks.tiles, blocks.down, down)
        for tile, corner in _corners(k, first, tiles, axes, method):
            starts[tile] = tile * room.pitch
            for i, number in enumerate(corner):
                corners[3 * tile + i] = number
            spots = [_inputs(axis, start) for axis, start in zip(axes, corner[1:], strict=True)]
            source, target = x + corner[0] * image_stride, room.inputs + tile * room.pitch
            k.call(_forward, target, source, spots, blocks.channels, room.zeros, method=method)
        begin = count * across // blocks.across * panels.width
        end = at_most(count * (across + 1) // blocks.across * panels.width, blocks.columns)
        for column, columns in panels.across(k, begin, end):
            for point in k.range(points):
                panel = filters + (column * points + point * panels.pitch(k, columns)) * depth
                panels.multiply_in_parts(
                    k,
                    Plane(room.products + point * panels.width, k.constant(pitch)),
                    Left(room.inputs + point * k.lanes, starts, tiles, room.offsets, depth // RUN),
                    panel,
                    columns,
                    Finish.plain(k),
                    blocks.part,
                )
            for tile in k.range(tiles):
                corner = [corners[3 * tile + i] for i in range(3)]
                sums = (room.products + tile * pitch, column, columns)
                _finish_tile(k, sums, corner, axes, room, outputs, method, panels.width, formula)


def _corners(
    k: Kernel, first: Vec, count: Vec, axes: Sequence[Axis], method: Method
) -> Iterator[tuple[Vec, list[Vec]]]:
    """Each tile's image and first output pixel. It counts, as dividing for each would be slow."""
    sizes = [n for axis in axes for n in (axis.tiles // axis.dilation, axis.dilation)]
    digits = [k.variable(digit) for digit in k.unravel(first, [0, *sizes])]
    for tile in k.range(count):
        batch, *rest = (digit.value for digit in digits)
        places = zip(rest[::2], rest[1::2], axes, method, strict=True)
        yield tile, [batch, *(i * t.outputs * axis.dilation + j for i, j, axis, t in places)]
        carry = k.constant(1)
        for digit, size in zip(digits[:0:-1], reversed(sizes), strict=True):
            wraps = digit.value + carry == size
            digit.value, carry = select(wraps, 0, digit.value + carry), wraps.to(I64)
        digits[0].value = digits[0].value + carry


class Spots(NamedTuple):
    """A tile's pixels along an axis: at `start + i * step`, and real if within `size`."""

    start: Vec
    step: Vec
    size: Vec

    def real(self, index: int) -> Vec:
        position = self.start + self.step * index
        return (position >= 0) & (position < self.size)


def _inputs(axis: Axis, start: Vec) -> tuple[Spots, Vec]:
    return Spots(start - axis.padding, axis.dilation, axis.size), axis.stride


def _addresses(
    k: Kernel,
    first: Pointer,
    spots: Sequence[tuple[Spots, Vec]],
    counts: Sequence[int],
    otherwise: Pointer,
) -> Callable[[int, int], Pointer]:
    """Lists where each pixel of a tile is, so that the loop over channels has no edge cases."""
    ((rows, row_stride), (columns, stride)), lanes = spots, 8
    table = k.stack(counts[0] * lanes, I64)
    across = Chunk(k.constant(0), lanes).positions * columns.step + columns.start
    real, line = (across >= 0) & (across < columns.size), across * (stride * 4) + first.address
    for i in range(counts[0]):
        row = line + (rows.start + rows.step * i) * row_stride * 4
        (table + i * lanes).store(select(real & rows.real(i), row, otherwise.address))
    return lambda i, j: Pointer.at(table[i * lanes + j], first.dtype)


def _forward(
    k: Kernel,
    target: Pointer,
    source: Pointer,
    spots: Sequence[tuple[Spots, Vec]],
    channels: Vec,
    zeros: Pointer,
    *,
    method: Method,
) -> None:
    down, across = method
    pixel = _addresses(k, source, spots, [down.points, across.points], zeros)
    for chunk in k.chunks(channels):
        place = target + chunk.start * (down.points * across.points)
        rows = [
            across.forward([chunk.load(pixel(i, j)) for j in range(across.points)])
            for i in range(down.points)
        ]
        for j, column in enumerate(zip(*rows, strict=True)):
            for i, value in enumerate(down.forward(column)):
                (place + (i * across.points + j) * k.lanes).store(value)


def _finish_tile(
    k: Kernel,
    sums: tuple[Pointer, Vec, Vec],
    corner: Sequence[Vec],
    axes: Sequence[Axis],
    room: Room,
    outputs: Outputs,
    method: Method,
    width: int,
    formula: Formula | None,
) -> None:
    (products, column, columns), (batch, top, left) = sums, corner
    spots = [
        Spots(n, axis.dilation, axis.outputs) for n, axis in zip(corner[1:], axes, strict=True)
    ]
    place = ([batch, 0], 0, column)
    row_strides = [x.strides[1] if x else 0 for x in (outputs.sums, outputs.addend)]
    out, finish = outputs.sums.at(k, *place), outputs.finish(k, *place)
    arguments = (out, finish, row_strides, spots, columns, room.zeros, room.spare)
    k.call(_back, products, *arguments, method=method, width=width)
    if formula is None:
        return
    rows, across = spots
    count = at_most((across.size - left + across.step - 1) // across.step, method[1].outputs)
    for y in k.range(top, at_most(top + method[0].outputs * rows.step, rows.size), rows.step):
        outputs.complete(k, formula, count, columns, [batch, y], left, column, step=across.step)


def _back(
    k: Kernel,
    products: Pointer,
    out: Plane,
    finish: Finish,
    row_strides: Sequence[Vec],
    spots: Sequence[Spots],
    columns: Vec,
    zeros: Pointer,
    spare: Pointer,
    *,
    method: Method,
    width: int,
) -> None:
    (down, across), adds = method, finish.addend.first.address != 0
    counts = [down.outputs, across.outputs]
    strides = (row_strides[0], out.stride), (row_strides[1], finish.addend.stride)
    pixel = _addresses(k, out.first, list(zip(spots, strides[0], strict=True)), counts, spare)
    where = list(zip(spots, strides[1], strict=True))
    # With no addend the strides are zero, and every pixel adds zeros.
    addend = _addresses(k, finish.addend.first.where(adds, zeros), where, counts, zeros)
    bias = finish.bias.where(finish.bias.address != 0, zeros)
    for chunk in k.chunks(columns):
        place, shift = products + chunk.start, chunk.load(bias)
        rows = [
            across.back(
                [
                    (place + (i * across.points + j) * width).load(k.lanes, chunk.mask)
                    for j in range(across.points)
                ]
            )
            for i in range(down.points)
        ]
        for j, column in enumerate(zip(*rows, strict=True)):
            for i, value in enumerate(down.back(column)):
                value = value + shift + chunk.load(addend(i, j))
                chunk.store(pixel(i, j), clamp(value, finish.low, finish.high))
