"""The register tile of a depthwise convolution, and the loops that run it over a block."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from bevel.backends.cpu.kernels.walk import Plane
from bevel.backends.cpu.products.tile import Finish
from bevel.jit.kernel import Kernel, Variable
from bevel.jit.memory import Chunk, Index, Pointer, first_lanes
from bevel.jit.values import I64, U64, Vec, at_least, at_most, clamp, fma

TILE = 8
BLOCK_HEIGHT = 4
# In floats.
_LINE = 16


class Line(NamedTuple):
    """The window along a row. Only the first `before` and last `after` columns can be padding."""

    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    tiles: tuple[int, ...]
    fills_vector: bool
    group: int


class Image(NamedTuple):
    """`first` is the top left pixel. `filters` is [chunk, row, member of a group, column, lane].

    Row `y` lies at `y & ring`, so that a few rows can stand for all.
    """

    first: Any
    height: Any
    width: Any
    channels: Any
    row_stride: Any
    step: Any
    ring: Any
    filters: Any


class Down(NamedTuple):
    """The window along a column."""

    kernel: Any
    stride: Any
    dilation: Any


class Block(NamedTuple):
    """Some outputs: where their first window starts, and the strides of their rows."""

    top: Vec
    left: Vec
    rows: Vec
    columns: Vec
    out_stride: Index
    addend_stride: Index
    fetches: Sequence[Vec]


def convolve_block(
    k: Kernel, out: Plane, image: Image, window: Down, block: Block, finish: Finish, *, line: Line
) -> None:
    """Goes down the rows innermost, so that what they share is read from the first-level cache."""
    zeros, skipped, ends = (
        k.stack(k.lanes),
        k.stack(BLOCK_HEIGHT, I64),
        k.stack(BLOCK_HEIGHT, I64),
    )
    zeros.store(k.vector(0.0))
    for row in k.range(block.rows):
        top = block.top + row * window.stride
        skipped[row], ends[row] = 0, window.kernel
        with k.when((top < 0) | (top + window.kernel * window.dilation > image.height)):
            skipped[row] = (at_least(-top, 0) + window.dilation - 1) // window.dilation
            below = (image.height - top + window.dilation - 1) // window.dilation
            ends[row] = at_most(below, window.kernel)
    for tile in line.tiles:
        with k.when(block.columns >= tile):
            for start in k.range(0, block.columns, tile):
                first = at_most(start, block.columns - tile)
                left = block.left + first * line.stride
                for chunk, filters in _channel_chunks(k, image, window, line):
                    bias = (finish.bias + chunk.start).where(finish.bias.address != 0, zeros)
                    for row in k.range(block.rows):
                        sums = [k.variable(bias.load(k.lanes, chunk.mask)) for _ in range(tile)]
                        if tile == TILE:
                            _fetch_next_tile(k, out, image, window, block, row, first, chunk, line)
                        for tap in k.range(skipped[row], ends[row]):
                            y = block.top + row * window.stride + tap * window.dilation
                            for member in range(line.group):
                                k.in_order()
                                taps = filters + (tap * line.group + member) * line.kernel * k.lanes
                                _add_row(sums, image, y, left, taps, member, chunk, zeros, line)
                        _store(k, sums, out, finish, block, row, first, chunk)
            k.stop()


def _channel_chunks(
    k: Kernel, image: Image, window: Down, line: Line
) -> Iterator[tuple[Chunk, Pointer]]:
    """With their filters. The last overlaps the one before if it can, since masks can be slow."""
    channels = image.channels
    for start in k.range(0, channels, k.lanes):
        filters = image.filters + start * window.kernel * (line.kernel * line.group)
        if line.fills_vector:
            yield Chunk(at_most(start, channels - k.lanes), k.lanes), filters
        else:
            yield Chunk(start, k.lanes, first_lanes(channels - start, k.lanes)), filters


def _pixel(image: Image, y: Vec, x: Vec) -> Pointer:
    pixel: Pointer = image.first + (y & image.ring) * image.row_stride + x * image.step
    return pixel


def _fetch_next_tile(
    k: Kernel,
    out: Plane,
    image: Image,
    window: Down,
    block: Block,
    row: Vec,
    first: Vec,
    chunk: Chunk,
    line: Line,
) -> None:
    """Each chunk asks for its share, in the order of memory. The processor sees no such stream."""
    with k.when(block.fetches[0] != 0):
        bottom = block.top + row * window.stride + (window.kernel - 1) * window.dilation
        left = block.left + (first + TILE - 1) * line.stride + (line.kernel - 1) * line.dilation + 1
        span = TILE * min(line.stride, 2)
        for y in k.range(bottom + 1 - window.stride, bottom + 1):
            place = _pixel(image, y, left) + chunk.start * span
            for offset in range(0, span * k.lanes, _LINE):
                (place + offset).prefetch()
    with k.when(block.fetches[1] != 0):
        place = out.row(first + TILE) + row * block.out_stride + chunk.start * TILE
        for offset in range(0, TILE * k.lanes, _LINE):
            (place + offset).prefetch()


def _add_row(
    sums: Sequence[Variable],
    image: Image,
    y: Vec,
    left: Vec,
    filters: Pointer,
    member: int,
    chunk: Chunk,
    zeros: Pointer,
    line: Line,
) -> None:
    """Loads each input once for all the outputs of the tile that read it.

    Every channel of a group reads that group's `member`.
    """
    readers: dict[int, list[tuple[Variable, int]]] = {}
    for output, total in enumerate(sums):
        for tap in range(line.kernel):
            readers.setdefault(output * line.stride + tap * line.dilation, []).append((total, tap))
    weights: dict[int, Vec] = {}
    source, reached = _pixel(image, y, left) + chunk.start, 0
    for column in sorted(readers):
        place = source = (source + image.step * (column - reached)).opaque()
        reached = column
        if column < line.before or column > max(readers) - line.after:
            place = place.where((left + column).to(U64) < image.width.to(U64), zeros)
        value = place.load(chunk.lanes, chunk.mask)
        if line.group > 1:
            value = value.shuffle([i - i % line.group + member for i in range(chunk.lanes)])
        for total, tap in readers[column]:
            if tap not in weights:
                weights[tap] = (filters + chunk.lanes * tap).load(chunk.lanes)
            total.value = fma(value, weights[tap], total.value)


def _store(
    k: Kernel,
    sums: Sequence[Variable],
    out: Plane,
    finish: Finish,
    block: Block,
    row: Vec,
    first: Vec,
    chunk: Chunk,
) -> None:
    with k.when(finish.addend.first.address != 0):
        addend = finish.addend.row(first) + row * block.addend_stride
        for i, total in enumerate(sums):
            total.value = total.value + chunk.load(addend + finish.addend.stride * i)
    with k.when(finish.clamps):
        for total in sums:
            total.value = clamp(total.value, finish.low, finish.high)
    place = out.row(first) + row * block.out_stride
    for total in sums:
        chunk.store(place, total.value)
        place += out.stride
