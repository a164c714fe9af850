"""The register tile of integer products: some pixels of a line by some vectors of channels.

Channels that do not fill the last vector or panel are met by starting it earlier, so nothing is
masked.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bevel.backends.cpu.int8.weights import HEADER_WORDS
from bevel.backends.cpu.tensor import typical
from bevel.dims import Dim, substitute, symbols_of
from bevel.graph import Array
from bevel.jit.dot import Factors, dot
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Index, Pointer
from bevel.jit.target import Target
from bevel.jit.values import I32, Vec

_MOST_ROWS, _MOST_VECTORS = 8, 4
_UNROLLED_DOTS = 32
_PREFETCHED_PANEL_BYTES = 8 << 10
_DOT_LATENCY = 4


class Tile(NamedTuple):
    rows: int
    vectors: int

    @staticmethod
    def best(target: Target, factors: Factors, pixels: Dim, channels: int) -> "Tile":
        """The quickest on lines of the least and of a likely length. Leftover rows go singly."""
        needed = -(-channels // target.lanes)
        least = int(substitute(pixels, dict.fromkeys(symbols_of([pixels]), 1)))

        def cycles(tile: Tile) -> float:
            whole, single = (Tile(n, tile.vectors).cycles(factors) for n in (tile.rows, 1))
            lengths = (max(n, 1) for n in (least, typical(pixels)))
            per_pixel = sum((n // tile.rows * whole + n % tile.rows * single) / n for n in lengths)
            return -(-needed // tile.vectors) * per_pixel

        tiles = [
            Tile(rows + 1, vectors + 1)
            for rows in range(_MOST_ROWS)
            for vectors in range(min(needed, _MOST_VECTORS))
        ]
        spare = target.registers - factors.instructions
        return min((t for t in tiles if (t.rows + 1) * t.vectors <= spare), key=cycles)

    def cycles(self, factors: Factors) -> float:
        """For one word of each row, on a core that does two vector operations or loads a cycle."""
        work, loads = self.rows * self.vectors * factors.instructions, self.rows + self.vectors
        return max(work / 2, loads / 2, _DOT_LATENCY) + loads / 8


class Layout(NamedTuple):
    """All that a kernel is specialized on, but for its formula.

    A window is `taps` runs of `words`. Pixels are `step` apart, and a group has `depth` input
    channels and `channels` output ones.
    """

    factors: Factors
    tile: Tile
    taps: tuple[int, ...]
    words: int
    step: int
    groups: int
    depth: int
    channels: int
    has_leftovers: bool

    def columns(self, lanes: int) -> list[int]:
        """Where each vector of a panel starts."""
        last = max(min(self.tile.vectors * lanes, self.channels) - lanes, 0)
        return [min(vector * lanes, last) for vector in range(self.tile.vectors)]

    def panels(self, lanes: int) -> int:
        """In a group."""
        return -(-self.channels // (self.tile.vectors * lanes))

    def last_panel(self, lanes: int) -> int:
        return max(self.channels - self.tile.vectors * lanes, 0)

    @property
    def window_words(self) -> int:
        return math.prod(self.taps) * self.words


def in_panels(words: Array, layout: Layout, lanes: int) -> Array:
    """[group, panel, word, channel], in the order that tiles read them."""
    width = layout.tile.vectors * lanes
    starts = np.minimum(np.arange(layout.panels(lanes)) * width, layout.last_panel(lanes))
    within = np.add.outer(layout.columns(lanes), np.arange(lanes)).reshape(-1)
    chosen = np.minimum(np.add.outer(starts, within), layout.channels - 1)
    grouped = words.reshape(layout.groups, layout.channels, -1)
    return np.ascontiguousarray(grouped[:, chosen].swapaxes(2, 3))


def tile_sums(
    k: Kernel,
    window: Pointer,
    tap_strides: Sequence[Vec],
    panel: Pointer,
    ahead: Vec,
    starts: Sequence[Vec],
    rows: int,
    layout: Layout,
) -> list[list[Vec]]:
    """For each vector of the panel, the sums of each row."""
    factors, width = layout.factors, len(starts) * k.lanes
    sums = [[k.variable(start) for _ in range(rows)] for start in starts]
    prefetches = rows > 1 and 4 * layout.window_words * width >= _PREFETCHED_PANEL_BYTES
    unrolled = layout.words * rows * len(starts) <= _UNROLLED_DOTS
    for tap, run in _runs(k, window, layout.taps, tap_strides):
        for word in range(layout.words) if unrolled else k.range(layout.words):
            position = tap * layout.words + word
            first = panel + (HEADER_WORDS + position) * width
            filters = [(first + v).load(k.lanes) for v in range(0, width, k.lanes)]
            if prefetches:
                (panel + ahead + position * (width // 4)).prefetch(2)
            for row in range(rows):
                inputs = (run + word * factors.terms + row * layout.step).load(factors.terms)
                spread = inputs.bitcast(I32).splat(k.lanes)
                for totals, weight in zip(sums, filters, strict=True):
                    totals[row].value = dot(totals[row].value, spread, weight, factors)
    return [[total.value for total in totals] for totals in sums]


def _runs(
    k: Kernel, window: Pointer, taps: Sequence[int], strides: Sequence[Vec]
) -> Iterator[tuple[Index, Pointer]]:
    """Nested loops over a window's runs: the number of each, and its start."""
    if not taps:
        yield 0, window
        return
    for outer, start in _runs(k, window, taps[:-1], strides[:-1]):
        for index in k.range(taps[-1]) if taps[-1] > 1 else [0]:
            yield outer * taps[-1] + index, start + index * strides[-1]
