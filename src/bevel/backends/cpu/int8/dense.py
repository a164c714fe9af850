"""Matrix products, and convolutions as products that read their windows in place.

A tile is some pixels of a line by some vectors of output channels. Channels that do not fill the
last vector or panel are met by starting it earlier, so nothing is masked.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bevel.backends.cpu.int8.blocks import Blocks
from bevel.backends.cpu.int8.results import COMPLAINT, Results, Sink
from bevel.backends.cpu.int8.staging import staged
from bevel.backends.cpu.int8.weights import HEADER_WORDS, as_words, first_sums, with_header
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.cpu.tensor import Tensor, typical
from bevel.dims import Dim, substitute, symbols_of
from bevel.graph import Array
from bevel.jit.commands import Command
from bevel.jit.dot import Factors, dot, factors_for
from bevel.jit.memory import Index, Pointer
from bevel.jit.target import Target
from bevel.jit.values import I32, Vec, at_most
from bevel.ops.fused import Formula
from bevel.ops.window import Window

_BLOCK_BYTES = 256 << 10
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

        tiles = itertools.starmap(
            Tile, itertools.product(range(1, 9), range(1, min(needed, 4) + 1))
        )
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


def convolve(
    s: Schedule,
    x: Tensor,
    zero: Tensor,
    weights: Array,
    frame: Window,
    out: Results,
    shape: tuple[Dim, ...],
) -> None:
    """`x` is a dense [batch, *image, channels], and `weights` are [filters, *kernel, depth].

    `shape` is [batch, *image] of the results.
    """
    factors = factors_for(s.target, weights)
    inputs = typical(x.shape[-1])
    groups, stride = inputs // weights.shape[-1], frame.strides[-1]
    in_runs = groups == 1 and (frame.dilations[-1] == 1 or frame.kernel[-1] == 1)
    if in_runs:
        fold = out.foldable(s.target.lanes, shape[-1]) if stride <= frame.kernel[-1] else 1
        weights, out = _side_by_side(weights, fold, stride), out.folded(fold)
        weights = weights.reshape(*weights.shape[:-2], -1)
        stride, shape = stride * fold, (*shape[:-1], shape[-1] // fold)
    has_margins = any(amount != 0 for amount in (*frame.pads_before, *frame.pads_after))
    if has_margins or x.dtype != factors.inputs or weights.shape[-1] % factors.terms:
        x = staged(s, x, zero, factors.inputs, frame.pads_before, frame.pads_after)

    words, channels = as_words(weights, factors), len(weights) // groups
    tile = Tile.best(s.target, factors, shape[-1], channels)
    taps, length = words.shape[1:-1], words.shape[-1]
    leftovers = shape[-1] % tile.rows != 0
    layout = Layout(
        factors, tile, taps, length, stride * inputs, groups, inputs // groups, channels, leftovers
    )
    parts = groups * layout.panels(s.target.lanes)
    most_pixels = _BLOCK_BYTES // (layout.step * x.dtype.itemsize)
    blocks = Blocks.over(shape, parts, s.threads, most_pixels, tile.rows)
    pixel_cycles = tile.vectors * (layout.window_words * factors.instructions + out.recipe.cycles)
    s.launch(
        _integer_product,
        x,
        zero,
        Tensor.of(_in_panels(with_header(words, weights, out.bias), layout, s.target.lanes)),
        [a * b for a, b in zip(x.strides[:-2], (1, *frame.strides), strict=False)],
        [a * b for a, b in zip(x.strides[1:], frame.dilations[: len(taps)], strict=False)],
        blocks,
        out.sink,
        items=blocks.items,
        cost=blocks.block_size * pixel_cycles // 2,
        complaint=COMPLAINT,
        layout=layout,
        formula=out.recipe.formula,
    )


def _side_by_side(weights: Array, count: int, stride: int) -> Array:
    """Filters that give `count` neighbouring pixels at once, from the window that covers them."""
    if count == 1:
        return weights
    others = [(0, 0)] * (weights.ndim - 2)
    shifts = [(i * stride, (count - 1 - i) * stride) for i in range(count)]
    return np.concatenate([np.pad(weights, [*others, shift, (0, 0)]) for shift in shifts])


def _in_panels(words: Array, layout: Layout, lanes: int) -> Array:
    """[group, panel, word, channel], in the order that tiles read them."""
    width = layout.tile.vectors * lanes
    starts = np.minimum(np.arange(layout.panels(lanes)) * width, layout.last_panel(lanes))
    within = np.add.outer(layout.columns(lanes), np.arange(lanes)).reshape(-1)
    chosen = np.minimum(np.add.outer(starts, within), layout.channels - 1)
    grouped = words.reshape(layout.groups, layout.channels, -1)
    return np.ascontiguousarray(grouped[:, chosen].swapaxes(2, 3))


def _integer_product(
    k: Command,
    x: Pointer,
    zero: Pointer,
    weights: Pointer,
    strides: Sequence[Vec],
    tap_strides: Sequence[Vec],
    blocks: Blocks,
    sink: Sink,
    *,
    layout: Layout,
    formula: Formula,
) -> None:
    factors, width = layout.factors, layout.tile.vectors * k.lanes
    panel_size = (HEADER_WORDS + layout.window_words) * width
    vectors = range(0, width, k.lanes)
    for block in blocks.each(k):
        group, index = k.unravel(block.part, [layout.groups, layout.panels(k.lanes)])
        first = group * layout.channels + at_most(index * width, layout.last_panel(k.lanes))
        panel = weights + block.part * panel_size
        starts = [first_sums(panel + v, width, zero[0], factors, k.lanes) for v in vectors]
        # The first tiles each fetch a share of the next panel.
        ahead = k.variable(panel_size)
        for line in k.range(*block.lines):
            source = x + k.dot([*block.outer, line], strides) + group * layout.depth
            for pixel, rows in _tiles(k, *block.pixels, layout):
                window = source + pixel * layout.step
                sums = _tile_sums(k, window, tap_strides, panel, ahead.value, starts, rows, layout)
                ahead.value = at_most(ahead.value + panel_size // 4, 2 * panel_size)
                row = block.first_row + line * blocks.width + pixel
                for column, totals in zip(layout.columns(k.lanes), sums, strict=True):
                    channels, count = layout.groups * layout.channels, min(layout.channels, k.lanes)
                    write = sink.writer(k, formula, channels, first + column, count)
                    for offset, total in enumerate(totals):
                        write(row + offset, total)


def _tiles(k: Command, start: Vec, stop: Vec, layout: Layout) -> Iterator[tuple[Vec, int]]:
    rows = layout.tile.rows
    end = stop - (stop - start) % rows if layout.has_leftovers else stop
    for pixel in k.range(start, end, rows):
        yield pixel, rows
    if layout.has_leftovers:
        for pixel in k.range(end, stop):
            yield pixel, 1


def _tile_sums(
    k: Command,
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
    k: Command, window: Pointer, taps: Sequence[int], strides: Sequence[Vec]
) -> Iterator[tuple[Index, Pointer]]:
    """Nested loops over a window's runs: the number of each, and its start."""
    if not taps:
        yield 0, window
        return
    for outer, start in _runs(k, window, taps[:-1], strides[:-1]):
        for index in k.range(taps[-1]) if taps[-1] > 1 else [0]:
            yield outer * taps[-1] + index, start + index * strides[-1]
