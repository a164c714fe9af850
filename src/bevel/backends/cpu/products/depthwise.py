"""Convolution with vectors across channels: each on its own, or in groups that share a vector."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from bevel.backends.cpu.kernels.copying import copy, padded, with_unit_axis
from bevel.backends.cpu.kernels.functions import COMPLAINT
from bevel.backends.cpu.kernels.walk import Plane
from bevel.backends.cpu.products.epilogue import Epilogue, Outputs
from bevel.backends.cpu.products.tile import Finish
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor, typical
from bevel.dims import Dim, Expr, ceil_div, less, maximum, minimum, product
from bevel.graph import Node, present
from bevel.jit.commands import Command
from bevel.jit.kernel import Kernel, Variable
from bevel.jit.memory import Chunk, Index, Pointer, first_lanes
from bevel.jit.values import I64, U64, Vec, at_least, at_most, clamp, fma, select
from bevel.ops.fused import Formula
from bevel.ops.window import Window, window

_TILE = 8
_LONGEST_KERNEL = 64
_BLOCK_WIDTH = 512
_LINE = 16
BLOCK_HEIGHT = 4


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
    """`first` is the top left pixel. `filters` are as `_packed` lays them out.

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


class Layer(NamedTuple):
    """A kernel's argument. `fetches` tells whether the input and the result are out of cache."""

    image: Image
    window: Down
    image_stride: Any
    pads: Sequence[Any]
    fetches: Sequence[Any]

    @staticmethod
    def of(
        s: Schedule, x: Tensor, w: Tensor, frame: Window, out: Tensor, ring: Dim = -1
    ) -> "Layer":
        """The channels of `x` are neighbours. Those of `out` are its last axis."""
        filters = _packed(s, w)
        return Layer(
            Image(x, x.shape[2], x.shape[3], x.shape[1], x.strides[2], x.strides[3], ring, filters),
            Down(frame.kernel[0], frame.strides[0], frame.dilations[0]),
            x.strides[0],
            frame.pads_before,
            [_is_far(s, tensor, out.shape[-2]) for tensor in (x, out)],
        )

    def run(
        self,
        k: Kernel,
        outputs: Outputs,
        position: Sequence[Index],
        rows: Vec,
        columns: tuple[Index, Vec],
        channels: tuple[Index, Vec],
        line: Line,
    ) -> None:
        """`position` starts with the image and the row, and its last axis counts rows.

        `columns` and `channels` are each a start and a count.
        """
        (x, count), channel = columns, channels[0]
        strides = [side.strides[-1] if side else 0 for side in (outputs.sums, outputs.addend)]
        top, left = position[1] * self.window.stride - self.pads[0], x * line.stride - self.pads[1]
        block = Block(top, left, rows, count, strides[0], strides[1], self.fetches)
        out, finish = (
            outputs.sums.at(k, position, x, channel),
            outputs.finish(k, position, x, channel),
        )
        image = self.image._replace(
            first=self.image.first + position[0] * self.image_stride + channel,
            channels=channels[1],
            filters=self.image.filters + self.window.kernel * (line.kernel * line.group) * channel,
        )
        k.call(_block, out, image, self.window, block, finish, line=line)


def _packed(s: Schedule, w: Tensor) -> Tensor:
    """[chunk, row, member of a group, column, lane], so that they are read from first to last."""
    lanes = s.target.lanes
    w = padded(s, w, (0, 0, 0, 0), (maximum(lanes - w.shape[0], 0), 0, 0, 0))
    count = w.shape[0]
    whole, last = (
        w.slice(0, start, chunks * lanes).split(0, chunks, lanes).permute((0, 3, 2, 4, 1))
        for start, chunks in ((0, count // lanes), (count - lanes, less(0, count % lanes)))
    )
    if whole.array is not None and last.array is not None:
        return Tensor.of(np.concatenate([whole.array, last.array]))
    result = s.allocate(w.dtype, (ceil_div(count, lanes), *whole.shape[1:]))
    copy(s, whole, result.slice(0, 0, whole.shape[0]))
    copy(s, last, result.slice(0, whole.shape[0], last.shape[0]))
    return result


def _is_far(s: Schedule, x: Tensor, width: Dim) -> Dim:
    """Whether fetching a tile ahead pays. In a short row, little is ahead."""
    return 0 if x.storage.per_thread else less(s.target.l2, 4 * x.size) * less(4 * _TILE, width)


def suits(s: Schedule, node: Node) -> bool:
    groups, shape = node.attributes.get("group", 1), present(node.inputs)[1].shape
    outputs, members = typical(shape[0]) // groups, shape[1]
    narrow = members == outputs and members in (1, 2, 4, 8) and outputs < s.target.lanes
    fits = len(shape) <= 4 and window(node).kernel[-1] * typical(members) <= _LONGEST_KERNEL
    return groups > 1 and narrow and fits


def convolve(s: Schedule, x: Tensor, w: Tensor, frame: Window, epilogue: Epilogue) -> None:
    """`x` is [batch, channels, height, width], and the epilogue's tensors have channels last."""
    batch, height, width, channels = epilogue.sums.shape
    outputs, formula = epilogue.argument()
    down = ceil_div(height, BLOCK_HEIGHT)
    if s.threads != 1:
        down = minimum(ceil_div(down, s.threads) * s.threads, height)
    across = ceil_div(width, _BLOCK_WIDTH)
    # With more threads than blocks, the channels are shared out too.
    parts = ceil_div(s.threads, maximum(batch * down * across, 1))
    parts = maximum(minimum(parts, channels // s.target.lanes), 1)
    work = ceil_div(channels, s.target.lanes) * (product(w.shape[1:]) + epilogue.cycles)
    s.launch(
        _depthwise,
        Layer.of(s, with_unit_axis(s, x, 1), w, frame, epilogue.sums),
        (height, width, down, across, parts),
        outputs,
        items=batch * down * across * parts,
        cost=(width // maximum(across, 1)) * (height // maximum(down, 1)) * work // parts,
        complaint=COMPLAINT,
        line=line_of(s, w, frame, width),
        formula=formula,
    )


def line_of(s: Schedule, w: Tensor, frame: Window, width: Dim) -> Line:
    before, after = (
        frame.extents[1] if isinstance(pad, Expr) else pad
        for pad in (frame.pads_before[1], frame.pads_after[1])
    )
    along = frame.kernel[1], frame.strides[1], frame.dilations[1]
    fills = less(w.shape[0], s.target.lanes) == 0
    return Line(*along, before, after, _tiles(width), fills, typical(w.shape[1]))


def _tiles(width: Dim) -> tuple[int, ...]:
    """The outputs that are computed at once. A row's last tile overlaps the one before."""
    if isinstance(width, Expr):
        return (_TILE, _TILE // 2, 1)
    return (-(-width // -(-width // _TILE)),) if width < 4 * _TILE else (_TILE,)


def _depthwise(
    k: Command,
    layer: Layer,
    sizes: Sequence[Vec],
    outputs: Outputs,
    *,
    line: Line,
    formula: Formula | None,
) -> None:
    (height, width, down, across, parts), total = sizes, layer.image.channels
    k.flush_subnormals()
    for item in k.items():
        batch, i, j, part = k.unravel(item, [0, down, across, parts])
        (y, rows), (x, count) = k.share(height, down, i), k.share(width, across, j)
        first, channels = (n * k.lanes for n in k.share(total // k.lanes, parts, part))
        channels = select(part == parts - 1, total - first, channels)
        layer.run(k, outputs, [batch, y], rows, (x, count), (first, channels), line)
        for row in k.range(y, y + rows) if formula else ():
            outputs.complete(k, formula, count, channels, [batch, row], x, first)


def _block(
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
                        _fetch_next_tile(
                            k, out, image, window, block, row, first, chunk, tile, line
                        )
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
    tile: int,
    line: Line,
) -> None:
    """Each chunk asks for its share, in the order of memory. The processor sees no such stream."""
    with k.when(block.fetches[0] != 0):
        bottom = block.top + row * window.stride + (window.kernel - 1) * window.dilation
        left = block.left + (first + tile - 1) * line.stride + (line.kernel - 1) * line.dilation + 1
        span = tile * min(line.stride, 2)
        for y in k.range(bottom + 1 - window.stride, bottom + 1):
            place = _pixel(image, y, left) + chunk.start * span
            for offset in range(0, span * k.lanes, _LINE):
                (place + offset).prefetch()
    with k.when(block.fetches[1] != 0):
        place = out.row(first + tile) + row * block.out_stride + chunk.start * tile
        for offset in range(0, tile * k.lanes, _LINE):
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
