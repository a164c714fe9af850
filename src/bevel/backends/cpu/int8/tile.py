"""The register tile of integer products: some pixels of a line by some vectors of channels.

Channels that do not fill the last vector or panel are met by starting it earlier, so nothing is
masked.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bevel.backends.cpu.int8.weights import HEADER_WORDS
from bevel.backends.tensor import typical
from bevel.dims import Dim, substitute, symbols_of
from bevel.graph import Array
from bevel.jit.dot import Factors, dot, narrow_dot
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Index, Pointer
from bevel.jit.target import Target
from bevel.jit.values import I32, I64, Vec

_MOST_ROWS, _MOST_VECTORS = 8, 4
_UNROLLED_DOTS = 32
_PREFETCHED_PANEL_BYTES = 8 << 10
_DOT_LATENCY = 4


class Tile(NamedTuple):
    rows: int
    vectors: int

    @staticmethod
    def best(target: Target, factors: Factors, pixels: Dim, channels: int, words: int) -> "Tile":
        """The quickest on lines of the least and of a likely length. Leftover rows go singly.

        A step of its loop takes `words` of each row.
        """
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
        spare = target.registers - factors.instructions - 2 * (words - 1)
        return min((t for t in tiles if (t.rows + words) * t.vectors <= spare), key=cycles)

    def cycles(self, factors: Factors) -> float:
        """For one word of each row, on a core that does two vector operations or loads a cycle."""
        work, loads = self.rows * self.vectors * factors.instructions, self.rows + self.vectors
        return max(work / 2, loads / 2, _DOT_LATENCY) + loads / 8


class Tiling(NamedTuple):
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


def in_panels(words: Array, tiling: Tiling, lanes: int) -> Array:
    """[group, panel, word, channel], in the order that tiles read them."""
    width = tiling.tile.vectors * lanes
    starts = np.minimum(np.arange(tiling.panels(lanes)) * width, tiling.last_panel(lanes))
    within = np.add.outer(tiling.columns(lanes), np.arange(lanes)).reshape(-1)
    chosen = np.minimum(np.add.outer(starts, within), tiling.channels - 1)
    grouped = words.reshape(tiling.groups, tiling.channels, -1)
    return np.ascontiguousarray(grouped[:, chosen].swapaxes(2, 3))


class Panel(NamedTuple):
    """In a kernel. `order` is from `pairing`, and `starts` are the first sums of each vector."""

    words: Pointer
    order: Pointer | None
    starts: Sequence[Vec]


def tile_sums(
    k: Kernel,
    window: Pointer,
    tap_strides: Sequence[Vec],
    panel: Panel,
    ahead: Vec,
    rows: int,
    tiling: Tiling,
) -> list[list[Vec]]:
    """For each vector of the panel, the sums of each row. Fetches weights from `ahead` words on."""
    factors, width = tiling.factors, len(panel.starts) * k.lanes
    sums = [[k.variable(start) for _ in range(rows)] for start in panel.starts]
    prefetches = rows > 1 and 4 * tiling.window_words * width >= _PREFETCHED_PANEL_BYTES
    for step in _steps(k, window, tap_strides, panel.order, rows, tiling):
        filters = []
        for position, _ in step:
            first = panel.words + (HEADER_WORDS + position) * width
            filters.append([(first + v).load(k.lanes) for v in range(0, width, k.lanes)])
            if prefetches:
                (panel.words + ahead + position * (width // 4)).prefetch(2)
        for row in range(rows):
            words = [(x + row * tiling.step).load(factors.terms).bitcast(I32) for _, x in step]
            inputs = [word.splat(k.lanes) for word in words]
            for totals, *weights in zip(sums, *filters, strict=True):
                total, pairs = totals[row], list(zip(inputs, weights, strict=True))
                if panel.order is None:
                    total.value = dot(total.value, *pairs[0], factors)
                else:
                    total.value = narrow_dot(total.value, pairs)
    return [[total.value for total in totals] for totals in sums]


def _steps(
    k: Kernel,
    window: Pointer,
    tap_strides: Sequence[Vec],
    order: Pointer | None,
    rows: int,
    tiling: Tiling,
) -> Iterator[list[tuple[Index, Pointer]]]:
    """The words to multiply at once: the position of each in the panel, and its first input."""
    if order is not None:
        for first in k.range(0, order[0].to(I64), 2):
            yield [(word, window + order[1 + word]) for word in (first, first + 1)]
        return
    unrolled = tiling.words * rows * tiling.tile.vectors <= _UNROLLED_DOTS
    for tap, run in _runs(k, window, tiling.taps, tap_strides):
        for word in range(tiling.words) if unrolled else k.range(tiling.words):
            yield [(tap * tiling.words + word, run + word * tiling.factors.terms)]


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
