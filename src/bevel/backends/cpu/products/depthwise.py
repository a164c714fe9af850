"""Convolution in which each channel is on its own, with vectors across channels."""

from typing import Any, NamedTuple

from bevel.backends.cpu.kernels.copying import laid_out, with_unit_axis
from bevel.backends.cpu.kernels.walk import Plane
from bevel.backends.cpu.products.epilogue import COMPLAINT, Epilogue, Outputs
from bevel.backends.cpu.products.tile import Finish
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.cpu.tensor import Tensor
from bevel.dims import Dim, Expr, ceil_div, minimum
from bevel.graph import Node, present
from bevel.jit.commands import Command
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Chunk, Pointer
from bevel.jit.values import Vec, at_least, at_most, clamp, fma
from bevel.ops.fused import Formula
from bevel.ops.window import Window, window

_TILE = 8
_LONGEST_KERNEL = 64
_ROW_BLOCK = 512


class Line(NamedTuple):
    """The window along a row. Only the first `before` and last `after` columns can be padding."""

    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    tiles: tuple[int, ...]
    whole_vectors: bool


class Rows(NamedTuple):
    """The input rows that one output row reads, and their filters, each [kernel, channels]."""

    first: Pointer
    count: Vec
    stride: Vec
    width: Vec
    step: Vec
    filters: Pointer


def suits(node: Node) -> bool:
    group, shape = node.attributes.get("group", 1), present(node.inputs)[1].shape
    alone = group > 1 and shape[:2] == (group, 1)
    return alone and len(shape) <= 4 and window(node).kernel[-1] <= _LONGEST_KERNEL


def convolve(s: Schedule, x: Tensor, w: Tensor, frame: Window, epilogue: Epilogue) -> None:
    """`x` is [batch, channels, height, width], and the epilogue's tensors have channels last."""
    x, filters = with_unit_axis(s, x, 1), laid_out(s, w, (1, 2, 3, 0))
    batch, height, width, channels = epilogue.sums.shape
    before, after = (
        frame.extents[1] if isinstance(pad, Expr) else pad
        for pad in (frame.pads_before[1], frame.pads_after[1])
    )
    whole = channels % s.target.lanes == 0
    along = frame.kernel[1], frame.strides[1], frame.dilations[1]
    outputs, formula = epilogue.argument()
    pieces = ceil_div(width, _ROW_BLOCK)
    work = frame.kernel[0] * frame.kernel[1] + epilogue.cycles
    s.launch(
        _depthwise,
        (x, x.shape[2:], x.strides[0], x.strides[2:]),
        filters,
        (frame.kernel[0], frame.strides[0], frame.dilations[0], *frame.pads_before),
        (height, width, channels, pieces),
        outputs,
        items=batch * height * pieces,
        cost=minimum(width, _ROW_BLOCK) * ceil_div(channels, s.target.lanes) * work,
        complaint=COMPLAINT,
        line=Line(*along, before, after, _tiles(width), whole),
        formula=formula,
    )


def _tiles(width: Dim) -> tuple[int, ...]:
    """The outputs that are computed at once. A row's last tile overlaps the one before."""
    if isinstance(width, Expr):
        return (_TILE, _TILE // 2, 1)
    return (-(-width // -(-width // _TILE)),) if width < 4 * _TILE else (_TILE,)


def _depthwise(
    k: Command,
    image: Any,
    filters: Pointer,
    down: Any,
    sizes: Any,
    outputs: Outputs,
    *,
    line: Line,
    formula: Formula | None,
) -> None:
    x, (in_height, in_width), image_stride, (row_stride, step) = image
    kernel, stride, dilation, pad_top, pad_left = down
    height, width, channels, pieces = sizes
    k.flush_subnormals()
    for item in k.items():
        batch, y, piece = k.unravel(item, [0, height, pieces])
        begin = width * piece // pieces
        count = width * (piece + 1) // pieces - begin
        top = y * stride - pad_top
        skipped = (at_least(-top, 0) + dilation - 1) // dilation
        end = at_most((in_height - top + dilation - 1) // dilation, kernel)
        first = x + batch * image_stride + (top + skipped * dilation) * row_stride
        taps = filters + skipped * line.kernel * channels
        rows = Rows(first, end - skipped, row_stride * dilation, in_width, step, taps)
        place = ([batch, y], begin, 0)
        out, finish = outputs.sums.at(k, *place), outputs.finish(k, *place)
        left = begin * line.stride - pad_left
        k.call(_row, out, count, channels, rows, left, finish, line=line)
        outputs.complete(k, formula, count, channels, *place)


def _row(
    k: Kernel,
    out: Plane,
    count: Vec,
    channels: Vec,
    rows: Rows,
    left: Vec,
    finish: Finish,
    *,
    line: Line,
) -> None:
    zeros = k.stack(k.lanes)
    zeros.store(k.vector(0.0))
    for tile in line.tiles:
        with k.when(count >= tile):
            for start in k.range(0, count, tile):
                first = at_most(start, count - tile)
                for chunk in k.chunks(channels, whole=line.whole_vectors):
                    column = left + first * line.stride
                    sums = _tile(k, rows, column, channels, chunk, finish, zeros, line, tile)
                    _store(k, sums, out, first, chunk, finish)
            k.stop()


def _tile(
    k: Kernel,
    rows: Rows,
    left: Vec,
    channels: Vec,
    chunk: Chunk,
    finish: Finish,
    zeros: Pointer,
    line: Line,
    tile: int,
) -> list[Any]:
    """Loads each input once for all the outputs of the tile that read it."""
    bias = (finish.bias + chunk.start).where(finish.bias.address != 0, zeros)
    sums = [k.variable(bias.load(k.lanes, chunk.mask)) for _ in range(tile)]
    readers: dict[int, list[tuple[int, int]]] = {}
    for output in range(tile):
        for tap in range(line.kernel):
            readers.setdefault(output * line.stride + tap * line.dilation, []).append((output, tap))
    for row in k.range(rows.count):
        filters = rows.filters + row * line.kernel * channels
        weights: dict[int, Vec] = {}
        source, reached = rows.first + row * rows.stride + left * rows.step + chunk.start, 0
        for column in sorted(readers):
            place = source = source + rows.step * (column - reached)
            reached = column
            if column < line.before or column > max(readers) - line.after:
                place = place.where((left + column >= 0) & (left + column < rows.width), zeros)
            value = place.load(k.lanes, chunk.mask)
            for output, tap in readers[column]:
                if tap not in weights:
                    weights[tap] = chunk.load(filters + channels * tap)
                sums[output].value = fma(value, weights[tap], sums[output].value)
    return sums


def _store(
    k: Kernel, sums: list[Any], out: Plane, first: Vec, chunk: Chunk, finish: Finish
) -> None:
    with k.when(finish.addend.first.address != 0):
        for i, total in enumerate(sums):
            total.value = total.value + finish.addend.load(first + i, chunk)
    with k.when(finish.clamps):
        for total in sums:
            total.value = clamp(total.value, finish.low, finish.high)
    for i, total in enumerate(sums):
        chunk.store(out.row(first + i), total.value)
