"""Cutting a product into items that fit the second-level cache and keep all threads busy."""

from typing import Any, NamedTuple

from bevel.backends.cpu.products.block import DEEPEST_PART, part_runs
from bevel.backends.cpu.products.panels import Panels
from bevel.backends.cpu.products.tile import tile_height
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import typical
from bevel.dims import Dim, ceil_div, equal, less_equal, maximum, minimum, product, where

MOST_ROWS = 384
# In elements.
SMALL_WEIGHTS = 32 * 1024
# The heights of all full tiles divide this.
ROW_UNIT = 24
_ITEMS_PER_THREAD = 4
_ITEM_CYCLES = 40_000


class Blocks(NamedTuple):
    """An item is one of `down` × `across` blocks of a result of `rows` × `columns`."""

    outer: tuple[Any, ...]
    rows: Any
    columns: Any
    down: Any
    across: Any
    block_columns: Any
    runs: Any
    block_runs: Any


def choose_blocks(
    s: Schedule,
    outer: tuple[Dim, ...],
    rows: Dim,
    columns: Dim,
    runs: Dim,
    fresh: int,
    panels: Panels,
) -> Blocks:
    """Each row reads about `fresh` elements that the one before did not."""
    height, depth = tile_height(s.target, panels.vectors[0]), typical(runs) * panels.run
    # In elements. The left block and the sums that wait each take a quarter of the cache.
    quarter, results = s.target.l2 // 16, s.target.l2 // 64
    most = min(quarter // min(max(fresh, 1), DEEPEST_PART), MOST_ROWS)
    count = max(-(-typical(columns) // panels.width), 1)
    panel_results = min(most, max(typical(rows), 1)) * panels.width
    wanted = plenty = s.items_wanted(_ITEMS_PER_THREAD)
    if fresh > DEEPEST_PART:
        # Each part of the left side serves many panels, while their sums wait in the cache.
        groups = maximum(-(-count * panel_results // quarter), s.threads)
        group = ceil_div(count, groups)
        wanted = where(equal(ceil_div(count, group) % s.threads, 0), s.threads, wanted)
    else:
        group = maximum(minimum(results // panel_results, count // wanted), 1)
    block_rows: Dim = most
    if depth * typical(columns) <= SMALL_WEIGHTS:
        # Whole rows are written in order, and a thread meets the same ones in the next layer.
        by_rows = less_equal(2 * height * s.threads, typical(rows))
        fitting = results // max(typical(columns), 1)
        block_rows = where(by_rows, min(max(fitting // ROW_UNIT, 1) * ROW_UNIT, most), most)
        group, wanted = where(by_rows, count, group), where(by_rows, plenty, wanted)
    width = group * panels.width
    across, down = ceil_div(columns, width), ceil_div(rows, block_rows)
    if s.threads != 1:
        others = maximum(product(outer) * across, 1)
        row_cycles = group * panels.vectors[0] * (depth // 2 + 1)
        worthwhile = rows // maximum(2 * height, _ITEM_CYCLES // maximum(row_cycles, 1))
        down = maximum(down, minimum(ceil_div(wanted, others), worthwhile))
        # The last round of items keeps as many threads busy as can be.
        rounds = ceil_div(down * others, s.threads)
        down = minimum(rounds * s.threads // others, ceil_div(rows, height))
    return Blocks(outer, rows, columns, down, across, width, runs, part_runs(runs, panels.run))
