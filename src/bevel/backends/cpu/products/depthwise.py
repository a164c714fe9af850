"""Convolution with vectors across channels: each on its own, or in groups that share a vector."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from bevel.backends.cpu.kernels.copying import laid_out, with_unit_axis
from bevel.backends.cpu.kernels.functions import COMPLAINT
from bevel.backends.cpu.kernels.walk import Plane
from bevel.backends.cpu.products.epilogue import Epilogue, Outputs
from bevel.backends.cpu.products.tile import Finish
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor, typical
from bevel.dims import Dim, Expr, ceil_div, maximum, minimum, product
from bevel.graph import Node, present
from bevel.jit.commands import Command
from bevel.jit.kernel import Kernel, Variable
from bevel.jit.memory import Chunk, Index, Pointer
from bevel.jit.values import I64, U64, Vec, at_least, at_most, clamp, fma
from bevel.ops.fused import Formula
from bevel.ops.window import Window, window

_TILE = 8
_LONGEST_KERNEL = 64
_BLOCK_WIDTH = 512
_BLOCK_HEIGHT = 4


class Line(NamedTuple):
    """The window along a row. Only the first `before` and last `after` columns can be padding."""

    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    tiles: tuple[int, ...]
    whole_vectors: bool
    group: int


class Image(NamedTuple):
    """`first` is the top left pixel, and `filters` is [row, member of a group, column, channel]."""

    first: Any
    height: Any
    width: Any
    channels: Any
    row_stride: Any
    step: Any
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


def suits(s: Schedule, node: Node) -> bool:
    groups, shape = node.attributes.get("group", 1), present(node.inputs)[1].shape
    outputs, members = typical(shape[0]) // groups, shape[1]
    narrow = members == outputs and members in (1, 2, 4, 8) and outputs < s.target.lanes
    fits = len(shape) <= 4 and window(node).kernel[-1] * typical(members) <= _LONGEST_KERNEL
    return groups > 1 and narrow and fits


def convolve(s: Schedule, x: Tensor, w: Tensor, frame: Window, epilogue: Epilogue) -> None:
    """`x` is [batch, channels, height, width], and the epilogue's tensors have channels last."""
    x, filters = with_unit_axis(s, x, 1), laid_out(s, w, (2, 1, 3, 0))
    batch, height, width, channels = epilogue.sums.shape
    before, after = (
        frame.extents[1] if isinstance(pad, Expr) else pad
        for pad in (frame.pads_before[1], frame.pads_after[1])
    )
    whole = channels % s.target.lanes == 0
    along = frame.kernel[1], frame.strides[1], frame.dilations[1]
    outputs, formula = epilogue.argument()
    across = ceil_div(width, _BLOCK_WIDTH)
    down = ceil_div(height, _BLOCK_HEIGHT)
    if s.threads != 1:
        down = minimum(ceil_div(down, s.threads) * s.threads, height)
    work = ceil_div(channels, s.target.lanes) * (product(w.shape[1:]) + epilogue.cycles)
    s.launch(
        _depthwise,
        Image(x, x.shape[2], x.shape[3], channels, x.strides[2], x.strides[3], filters),
        Down(frame.kernel[0], frame.strides[0], frame.dilations[0]),
        (x.strides[0], *frame.pads_before),
        (height, width, down, across),
        outputs,
        items=batch * down * across,
        cost=minimum(width, _BLOCK_WIDTH) * (height // maximum(down, 1)) * work,
        complaint=COMPLAINT,
        line=Line(*along, before, after, _tiles(width), whole, typical(w.shape[1])),
        formula=formula,
    )


def _tiles(width: Dim) -> tuple[int, ...]:
    """The outputs that are computed at once. A row's last tile overlaps the one before."""
    if isinstance(width, Expr):
        return (_TILE, _TILE // 2, 1)
    return (-(-width // -(-width // _TILE)),) if width < 4 * _TILE else (_TILE,)


def _depthwise(
    k: Command,
    image: Image,
    window: Down,
    origin: Sequence[Vec],
    sizes: Sequence[Vec],
    outputs: Outputs,
    *,
    line: Line,
    formula: Formula | None,
) -> None:
    (image_stride, pad_top, pad_left), (height, width, down, across) = origin, sizes
    strides = [x.strides[1] if x else 0 for x in (outputs.sums, outputs.addend)]
    k.flush_subnormals()
    for item in k.items():
        batch, i, j = k.unravel(item, [0, down, across])
        (y, rows), (x, count) = k.share(height, down, i), k.share(width, across, j)
        block = Block(
            y * window.stride - pad_top, x * line.stride - pad_left, rows, count, *strides
        )
        out, finish = outputs.sums.at(k, [batch, y], x, 0), outputs.finish(k, [batch, y], x, 0)
        one = image._replace(first=image.first + batch * image_stride)
        k.call(_block, out, one, window, block, finish, line=line)
        for row in k.range(y, y + rows) if formula else ():
            outputs.complete(k, formula, count, image.channels, [batch, row], x, 0)


def _block(
    k: Kernel, out: Plane, image: Image, window: Down, block: Block, finish: Finish, *, line: Line
) -> None:
    """Goes down the rows innermost, so that what they share is read from the first-level cache."""
    zeros, skipped, ends = (
        k.stack(k.lanes),
        k.stack(_BLOCK_HEIGHT, I64),
        k.stack(_BLOCK_HEIGHT, I64),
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
                for chunk in k.chunks(image.channels, whole=line.whole_vectors):
                    bias = (finish.bias + chunk.start).where(finish.bias.address != 0, zeros)
                    for row in k.range(block.rows):
                        sums = [k.variable(bias.load(k.lanes, chunk.mask)) for _ in range(tile)]
                        for tap in k.range(skipped[row], ends[row]):
                            y = block.top + row * window.stride + tap * window.dilation
                            for member in range(line.group):
                                k.in_order()
                                _add_row(sums, image, y, left, tap, member, chunk, zeros, line)
                        _store(k, sums, out, finish, block, row, first, chunk)
            k.stop()


def _add_row(
    sums: Sequence[Variable],
    image: Image,
    y: Vec,
    left: Vec,
    kernel_row: Vec,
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
    filters = image.filters + (kernel_row * line.group + member) * line.kernel * image.channels
    weights: dict[int, Vec] = {}
    source, reached = image.first + y * image.row_stride + left * image.step + chunk.start, 0
    for column in sorted(readers):
        place = source = source + image.step * (column - reached)
        reached = column
        if column < line.before or column > max(readers) - line.after:
            place = place.where((left + column).to(U64) < image.width.to(U64), zeros)
        value = place.load(chunk.lanes, chunk.mask)
        if line.group > 1:
            value = value.shuffle([i - i % line.group + member for i in range(chunk.lanes)])
        for total, tap in readers[column]:
            if tap not in weights:
                weights[tap] = chunk.load(filters + image.channels * tap)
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
