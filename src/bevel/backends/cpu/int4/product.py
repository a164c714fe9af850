"""`bevel.BlockMatMul`: cutting the work into items, and choosing a kernel by the number of rows."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from bevel.backends.cpu.int4.finishing import finish_at
from bevel.backends.cpu.int4.floats import float_block, float_row
from bevel.backends.cpu.int4.integers import (
    TILE_ROWS,
    integer_panel,
    integer_row,
    panel_vectors,
    sum_factor,
    tile_vectors,
)
from bevel.backends.cpu.int4.rounding import rounded_rows
from bevel.backends.cpu.int4.strips import Coding, Strips, in_strips
from bevel.backends.cpu.kernels.copying import padded, reshaped, with_unit_axis
from bevel.backends.cpu.kernels.functions import COMPLAINT
from bevel.backends.cpu.kernels.walk import Plane
from bevel.backends.cpu.products.block import DEEPEST_PART
from bevel.backends.cpu.products.epilogue import Epilogue, Outputs
from bevel.backends.cpu.products.panels import Panels
from bevel.backends.cpu.products.product import RUN
from bevel.backends.cpu.products.tile import Finish, Left
from bevel.backends.cpu.registry import emitter
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor
from bevel.dims import Dim, Expr, ceil_div, less, maximum, minimum, product, where
from bevel.graph import Node, present
from bevel.jit.commands import Command
from bevel.jit.memory import Pointer
from bevel.jit.values import F32, I32, I64, Vec, at_most
from bevel.ops.blocks import Blocked
from bevel.ops.fused import Formula

_LEAST_ROWS, _MOST_ROWS = 96, 384
# A block's input, and the results that wait for their formula, stay in the second-level cache.
_INPUT_BYTES = 192 << 10
_RESULTS = 16 << 10
_STREAMED_BYTES = 1 << 20
_ITEMS_PER_THREAD = 8
_LEAST_OWN_TILES = 12
# Fewer float rows than this would not repay dequantizing a panel.
_FLOAT_ROWS = 3
# What a core draws from memory in a cycle.
_BYTES_A_CYCLE = 6


class Blocks(NamedTuple):
    """An item is `height` rows of one of `across` nearly equal shares of the `panels`."""

    rows: Any
    columns: Any
    height: Any
    panels: Any
    across: Any

    @staticmethod
    def of(
        rows: Dim, columns: int, width: int, row_bytes: int, size: int, threads: Dim
    ) -> "Blocks":
        """`width` is a panel's, and `size` the bytes of all the weights."""
        most = min(max(_INPUT_BYTES // row_bytes, _LEAST_ROWS), _MOST_ROWS) // TILE_ROWS
        tiles, panels = maximum(ceil_div(rows, TILE_ROWS), 1), -(-columns // width)
        # Given enough rows, each thread keeps its own from layer to layer, in its own cache.
        teams = minimum(maximum(tiles // _LEAST_OWN_TILES, 1), threads)
        down = maximum(ceil_div(tiles, most * teams), 1) * teams
        height = maximum(ceil_div(tiles, down), 1) * TILE_ROWS
        # Single rows need long streams. Tiles leave threads more items to even out their work with.
        wanted = where(less(1, threads), _ITEMS_PER_THREAD * threads, 1)
        for_tiles = maximum(ceil_div(height * columns, _RESULTS), ceil_div(wanted, down))
        across = where(less(rows, TILE_ROWS), -(-size // _STREAMED_BYTES), for_tiles)
        across = minimum(ceil_div(across, threads) * threads, panels)
        return Blocks(rows, columns, height, panels, maximum(across, 1))

    def each(self, k: Command, width: int) -> Iterator[tuple[Vec, Vec, Vec, Vec]]:
        """The first row and column of each block, and how many it has of either."""
        for item in k.items():
            down, share = k.unravel(item, [0, self.across])
            panel, count = k.share(self.panels, self.across, share)
            row, column = down * self.height, panel * width
            rows = at_most(self.rows - row, self.height)
            yield row, column, rows, at_most(self.columns - column, count * width)


@emitter("bevel.BlockMatMul", dtypes=(F32,))
def block_matmul(
    s: Schedule, x: Tensor, *_: Tensor, node: Node, epilogue: Node | None, rounds: int = 0
) -> Tensor:
    matrix = Blocked.of(node)
    depth, columns = matrix.depth, len(matrix.codes)
    rows, lanes = product(x.shape[:-1]), s.target.lanes
    ending = Epilogue.of(s, node, epilogue, range(x.rank))
    if rows == 0:
        return ending.result
    strips, coding = in_strips(matrix, s.target)
    x = with_unit_axis(s, reshaped(s, x, (rows, x.shape[-1])), 1)
    x = padded(s, x, (0, 0), (0, -depth % coding.group), order=(0, 1))
    if rounds:
        factor = sum_factor(s.target, coding)
        x = rounded_rows(s, x, present(node.inputs)[0], strips, coding, factor)
        panels = _integer_panels(tile_vectors(s.target, coding), lanes, columns)
        working = s.scratch(strips.groups * panel_vectors(coding) * panels.width, I32)
        fewest, row_bytes, row_cycles = TILE_ROWS, depth * 5 // 4, depth // 6
    else:
        panels = Panels.of(s.target, columns, RUN)
        working = s.shared(np.arange(0, DEEPEST_PART, RUN))
        fewest, row_bytes, row_cycles = _FLOAT_ROWS, 4 * min(depth, DEEPEST_PART), depth // 2
    size = -(-columns // lanes) * strips.size
    blocks = Blocks.of(rows, columns, panels.width, row_bytes, size, s.threads)
    outputs, formula = _as_matrix(s, ending, rows).argument()
    cycles = minimum(rows, blocks.height) * (row_cycles + ending.cycles)
    s.launch(
        _block_product,
        blocks,
        Plane(x, x.strides[0]),
        strips,
        working,
        outputs,
        items=ceil_div(rows, blocks.height) * blocks.across,
        cost=(-(-columns // lanes) * cycles + size // _BYTES_A_CYCLE) // blocks.across,
        complaint=COMPLAINT,
        coding=coding,
        panels=panels,
        formula=formula,
        has_tiles=isinstance(rows, Expr) or rows >= fewest,
    )
    return ending.result


def _integer_panels(widest: int, lanes: int, columns: int) -> Panels:
    count = -(-columns // lanes)
    vectors = min(widest, count)
    return Panels(vectors * lanes, tuple(dict.fromkeys((vectors, count % vectors or vectors))), 1)


def _as_matrix(s: Schedule, epilogue: Epilogue, rows: Dim) -> Epilogue:
    """Operands whose rows are not evenly spaced are copied. Those of the results always are."""
    shape = rows, epilogue.result.shape[-1]
    return epilogue.viewed(lambda x: reshaped(s, x, shape))


def _block_product(
    k: Command,
    blocks: Blocks,
    inputs: Plane,
    strips: Strips,
    working: Pointer,
    outputs: Outputs,
    *,
    coding: Coding,
    panels: Panels,
    formula: Formula | None,
    has_tiles: bool,
) -> None:
    """`working` is room for a panel of bytes, or the offsets that the float tile takes."""
    is_rounded = inputs.first.dtype == I32
    k.flush_subnormals()
    for row, column, rows, columns in blocks.each(k, panels.width):
        place = ((), row, column)
        out, finish = outputs.sums.at(k, *place), outputs.finish(k, *place)
        left, own = inputs.at(row), strips.after(column // k.lanes)
        done = k.constant(0)
        if has_tiles:
            done = rows & -TILE_ROWS if is_rounded else rows * (rows >= _FLOAT_ROWS).to(I64)
            with k.when(done > 0):
                tiles = _integer_tiles if is_rounded else _float_tiles
                tiles(k, out, left, done, own, columns, finish, working, coding, panels)
        for single in k.range(done, rows):
            k.call(
                integer_row if is_rounded else float_row,
                out.at(single),
                left.row(single),
                own,
                columns,
                finish_at(finish, single, 0),
                coding=coding,
            )
        outputs.complete(k, formula, rows, columns, *place)


def _integer_tiles(
    k: Command,
    out: Plane,
    inputs: Plane,
    rows: Vec,
    strips: Strips,
    columns: Vec,
    finish: Finish,
    panel: Pointer,
    coding: Coding,
    panels: Panels,
) -> None:
    for column, count in panels.across(k, 0, columns):
        own, ending = strips.after(column // k.lanes), finish_at(finish, 0, column)
        arguments = out.at(0, column), inputs, rows, own, count, ending, panel
        for vectors in k.cases((count + (k.lanes - 1)) // k.lanes, panels.vectors):
            k.call(integer_panel, *arguments, coding=coding, vectors=vectors)


def _float_tiles(
    k: Command,
    out: Plane,
    inputs: Plane,
    rows: Vec,
    strips: Strips,
    columns: Vec,
    finish: Finish,
    offsets: Pointer,
    coding: Coding,
    panels: Panels,
) -> None:
    starts = k.stack(_MOST_ROWS, I64)
    for row in k.range(rows):
        starts[row] = row * inputs.stride
    left = Left(inputs.first, starts, rows, offsets, k.constant(0))
    k.call(float_block, out, left, strips, columns, finish, coding=coding, panels=panels)
