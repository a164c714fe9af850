"""Integer products in blocks: a block's sums go to a buffer in the cache, and then its epilogue."""

import math
from typing import Any, NamedTuple

from bevel.backends.cpu.int8.blocks import shared_size
from bevel.backends.cpu.int8.matrices import Matrices, strip_sums
from bevel.backends.cpu.int8.panels import Panels
from bevel.backends.cpu.int8.results import MOST_VECTORS, Ending, Results, Sink
from bevel.backends.cpu.int8.staging import convert_row
from bevel.backends.cpu.int8.tile import Runs, Tile, panel_sums
from bevel.backends.cpu.kernels.functions import COMPLAINT
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import typical
from bevel.dims import Dim, ceil_div, maximum, minimum, product
from bevel.jit.commands import Command
from bevel.jit.memory import Pointer
from bevel.jit.values import I32, I64, Vec, at_most, select

_BLOCK_COLUMNS = 64
# Windows' addresses are listed this many at a time.
_ADDRESSES = 4


class Source(NamedTuple):
    """Dense rows of `depth` bytes, of another type than the tile takes."""

    rows: Any
    depth: Any


class Windows(NamedTuple):
    """The left factor. Its rows are the pixels of `image`, and each has a run for each of `taps`.

    Strides count elements of `x`. Without a `zero` point, it has been taken off already.
    If `source` has a depth, blocks of its rows are converted into `x`, which is then scratch.
    """

    x: Any
    zero: Any
    image: tuple[Any, ...]
    strides: tuple[Any, ...]
    taps: tuple[Any, ...] = (1, 1)
    tap_strides: tuple[Any, ...] = (0, 0)
    group_stride: Any = 0
    source: Source | None = None


class Offsets(NamedTuple):
    """What was taken off each filter's weights, and the sum of each window to multiply that by."""

    amounts: Any
    window_sums: Any


class Grid(NamedTuple):
    """A group's results, in blocks. The last of the `parts` of a row takes the columns left over.

    A group starts `group_columns` after the one before, and `fold` rows end as one.
    """

    rows: Any
    block_rows: Any
    columns: Any
    block_columns: Any
    parts: Any
    pitch: Any
    group_columns: Any
    fold: Any


def multiply(
    s: Schedule,
    windows: Windows,
    tile: Tile,
    panels: Panels | Matrices,
    groups: Dim,
    out: Results,
    offsets: Offsets | None = None,
) -> None:
    """The groups are the matrices of `out` if it is a stack, and else share out its channels."""
    lanes, rows, runs = s.target.lanes, product(windows.image), product(windows.taps)
    width, strip = tile.vectors * lanes, MOST_VECTORS * lanes
    columns = out.channels if out.is_stack else out.channels // groups
    block_columns = math.lcm(width, strip, _BLOCK_COLUMNS)
    parts = maximum(columns // block_columns, 1)
    pitch = ceil_div(maximum(columns - (parts - 1) * block_columns, 1), width) * width
    fold = out.foldable(strip) if pitch == columns == out.channels and offsets is None else 1

    words = runs * panels.length
    cycles = (words * tile.factors.instructions + out.cycles) * (pitch // lanes) // 3
    # Each block of rows reads all the weights, so blocks are taller where those leave the cache.
    # Depth needs no blocks: a tile reads its panel slowly enough for the second level.
    is_cached = typical(4 * words * columns) <= s.target.l2 // 4
    sums_bytes = s.target.l1 // 2 if is_cached else s.target.l1
    tallest = max(sums_bytes // (4 * min(typical(pitch), 2 * block_columns)), 1)
    tallest_now = shared_size(tallest, rows * parts * groups, s.threads, typical(cycles))
    multiple, some = math.lcm(tile.rows, fold), maximum(rows, 1)
    block_rows = ceil_div(ceil_div(some, ceil_div(some, tallest_now)), multiple) * multiple
    group_columns = 0 if out.is_stack else columns
    if windows.source and windows.source.depth != 0:
        room = block_rows * windows.source.depth + tile.factors.terms
        windows = windows._replace(x=s.scratch(room, tile.factors.inputs))
    out = out.folded(fold)
    s.launch(
        _integer_product,
        windows,
        panels,
        offsets,
        Grid(rows, block_rows, columns, block_columns, parts, pitch, group_columns, fold),
        s.scratch(block_rows * pitch, I32),
        s.scratch(runs + block_rows + tile.rows + _ADDRESSES, I64),
        out.sink,
        items=groups * ceil_div(rows, block_rows) * parts,
        cost=minimum(rows, block_rows) * cycles,
        complaint=COMPLAINT,
        tile=tile,
        ending=out.ending(columns * fold, lanes),
    )


def _integer_product(
    k: Command,
    windows: Windows,
    panels: Panels | Matrices,
    offsets: Offsets | None,
    grid: Grid,
    sums: Pointer,
    places: Pointer,
    sink: Sink,
    *,
    tile: Tile,
    ending: Ending,
) -> None:
    width, size = tile.vectors * k.lanes, windows.x.dtype.itemsize
    count = k.constant(math.prod(windows.taps))
    last = k.variable(0)
    for run in k.range(1, count):
        start = k.dot(k.unravel(run, windows.taps), windows.tap_strides) * size
        places[run], last.value = start - last.value, start
    down = (grid.rows + grid.block_rows - 1) // grid.block_rows
    for item in k.items():
        group, block, part = k.unravel(item, [0, down, grid.parts])
        row, column = block * grid.block_rows, part * grid.block_columns
        rows = at_most(grid.rows - row, grid.block_rows)
        columns = select(part == grid.parts - 1, grid.columns - column, grid.block_columns)
        x, source = windows.x + group * windows.group_stride, windows.source
        if source is not None:
            with k.when((source.depth > 0) & ((item == k.begin) | (part == 0))):
                k.call(convert_row, source.rows + row * source.depth, x, rows * source.depth)
            x += -row * source.depth
        _find_rows(k, windows._replace(x=x), row, rows, places + count, tile.rows)
        runs = Runs(places + count, rows, places, count, panels.length)
        first = group * ((grid.columns + width - 1) // width) + column // width
        own, corner = sink.of_matrix(group), (row // grid.fold, column + group * grid.group_columns)
        # Sums that nothing follows go straight to their place, if whole tiles cover it.
        is_direct = (rows % tile.rows == 0) & (columns % width == 0) & (grid.fold == 1)
        is_direct &= not ending.formula.steps and offsets is None
        result = own.planes[0].at(*corner)
        target, pitch = (
            result.first.cast(I32).where(is_direct, sums),
            select(is_direct, result.stride, grid.pitch),
        )
        for index in k.range((columns + width - 1) // width):
            out = target + index * width, pitch
            if isinstance(panels, Matrices):
                strip = panels.at(k, group, column + index * width, tile)
                k.call(strip_sums, runs, strip, windows.zero, *out, tile=tile)
            else:
                panel = panels.at(k, first + index, count, windows.zero, tile)
                k.call(panel_sums, runs, panel, *out, tile=tile)
        if offsets is not None:
            amounts = offsets.amounts + group * grid.columns + column
            for i in k.range(rows):
                for chunk in k.chunks(columns):
                    change = chunk.load(amounts) * offsets.window_sums[group * grid.rows + row + i]
                    chunk.store(sums + i * grid.pitch, chunk.load(sums + i * grid.pitch) + change)
        sizes = rows // grid.fold, columns * grid.fold
        with k.when(~is_direct):
            own.finish(k, ending, sums, grid.pitch * grid.fold, corner, sizes)


def _find_rows(
    k: Command, windows: Windows, first: Vec, count: Vec, out: Pointer, spare: int
) -> None:
    """The address of each row's window, and that of the last row's `spare` more times."""
    size, done = windows.x.dtype.itemsize, k.variable(0)
    with k.repeat_while(lambda: done.value < count):
        position = k.unravel(first + done.value, windows.image)
        start = (windows.x + k.dot(position, windows.strides)).address
        along = at_most(count - done.value, windows.image[-1] - position[-1])
        step = windows.strides[-1] * size
        addresses = k.variable(k.constant([*range(_ADDRESSES)], I64) * step + start)
        for i in k.range(0, along, _ADDRESSES):
            (out + done.value + i).store(addresses.value)
            addresses.value = addresses.value + _ADDRESSES * step
        done.value = done.value + along
    for extra in range(spare):
        out[count + extra] = out[count - 1]
