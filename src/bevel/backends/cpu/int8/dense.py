"""Matrix products, and convolutions as products that read their windows in place."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from bevel.backends.cpu.int8.blocks import Blocks
from bevel.backends.cpu.int8.pairing import in_pairs
from bevel.backends.cpu.int8.results import Results, Sink
from bevel.backends.cpu.int8.staging import staged
from bevel.backends.cpu.int8.tile import Panel, Tile, Tiling, in_panels, tile_sums
from bevel.backends.cpu.int8.weights import HEADER_WORDS, as_words, first_sums, with_header
from bevel.backends.cpu.kernels.functions import COMPLAINT
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor
from bevel.graph import Array
from bevel.jit.commands import Command
from bevel.jit.dot import NARROW, Factors, factors_for
from bevel.jit.memory import Pointer
from bevel.jit.target import Target
from bevel.jit.values import I32, Vec, at_most
from bevel.ops.fused import Formula
from bevel.ops.window import Window

_BLOCK_BYTES = 256 << 10
# With this many filters, a quicker product pays for one more filter that sums each window.
_MANY_FILTERS = 64
_LEAST_PAIRED_WORDS = 16


class Offsets(NamedTuple):
    """What was taken off each filter's weights, and the sum of each window to multiply that by."""

    amounts: Any
    window_sums: Any


def convolve(
    s: Schedule, x: Tensor, zero: Tensor, weights: Array, frame: Window, groups: int, out: Results
) -> None:
    """`x` is a dense [batch, *image, channels], and `weights` are [filters, *kernel, depth]."""
    lanes, depth, stride = s.target.lanes, weights.shape[-1], frame.strides[-1]
    offsets = None
    if groups == 1 and len(weights) >= _MANY_FILTERS:
        weights, offsets = _narrowed(s, x, zero, weights, frame, out)
    if groups == 1 and (frame.dilations[-1] == 1 or frame.kernel[-1] == 1):
        fold = out.foldable(lanes) if stride <= frame.kernel[-1] else 1
        weights, out, stride = _side_by_side(weights, fold, stride), out.folded(fold), stride * fold
        weights = weights.reshape(*weights.shape[:-2], -1)
    factors = factors_for(s.target, weights)
    has_margins = any(amount != 0 for amount in (*frame.pads_before, *frame.pads_after))
    if has_margins or x.dtype != factors.inputs or weights.shape[-1] % factors.terms:
        x = staged(s, x, zero, factors.inputs, frame.pads_before, frame.pads_after)

    tiling, panels, orders = _packed(s.target, factors, weights, out, stride, groups, depth)
    tile, step = tiling.tile, tiling.step
    cycles = tile.vectors * (tiling.window_words * factors.instructions + out.recipe.cycles) // 2
    parts, most_pixels = groups * tiling.panels(lanes), _BLOCK_BYTES // (step * x.dtype.itemsize)
    blocks = Blocks.over(out.image, parts, s.threads, cycles, most_pixels, tile.rows)
    s.launch(
        _integer_product,
        x,
        zero,
        Tensor.of(panels),
        None if orders is None else Tensor.of(orders),
        offsets,
        [a * b for a, b in zip(x.strides[:-2], (1, *frame.strides), strict=False)],
        [a * b for a, b in zip(x.strides[1:], frame.dilations[: len(tiling.taps)], strict=False)],
        blocks,
        out.sink,
        items=blocks.items,
        cost=blocks.block_size * cycles,
        complaint=COMPLAINT,
        tiling=tiling,
        formula=out.recipe.formula,
    )


def _packed(
    target: Target,
    factors: Factors,
    weights: Array,
    out: Results,
    stride: int,
    groups: int,
    depth: int,
) -> tuple[Tiling, Array, Array | None]:
    """The kernel's tiling, its panels, and their orders if their words go in pairs."""
    words, channels, width = as_words(weights, factors), len(weights) // groups, out.image[-1]
    filters, (*taps, length) = with_header(words, weights, out.bias), words.shape[1:]

    def arranged(at_once: int) -> tuple[Tiling, Array]:
        tile, step = Tile.best(target, factors, width, channels, at_once), stride * groups * depth
        sizes = tuple(taps), length, step, groups, depth, channels
        tiling = Tiling(factors, tile, *sizes, has_leftovers=width % tile.rows != 0)
        return tiling, in_panels(filters, tiling, target.lanes)

    # With 16 registers, the tile that pairs need is too small to gain.
    is_one_long_run = math.prod(taps) == 1 and length >= _LEAST_PAIRED_WORDS
    if factors == NARROW and is_one_long_run and target.registers > 16:
        tiling, panels = arranged(2)
        if paired := in_pairs(panels):
            return tiling._replace(words=paired[0].shape[2] - HEADER_WORDS), *paired
    return *arranged(1), None


def _narrowed(
    s: Schedule, x: Tensor, zero: Tensor, weights: Array, frame: Window, out: Results
) -> tuple[Array, Offsets | None]:
    """Centres filters that their zero points have pushed out of the range of quick products."""
    if factors_for(s.target, weights).terms == 4:
        return weights, None
    axes = tuple(range(1, weights.ndim))
    low, high = (end(axes, keepdims=True).astype(np.int16) for end in (weights.min, weights.max))
    middles = (low + high + 1) // 2
    if factors_for(s.target, np.stack([low, high]) - middles).terms != 4:
        return weights, None
    sums = Results.plain(s, out.image, 1)
    convolve(s, x, zero, np.ones_like(weights[:1]), frame, 1, sums)
    return weights - middles, Offsets(Tensor.of(middles.reshape(-1).astype(I32)), sums.tensor)


def _side_by_side(weights: Array, count: int, stride: int) -> Array:
    """Filters that give `count` neighbouring pixels at once, from the window that covers them."""
    if count == 1:
        return weights
    others = [(0, 0)] * (weights.ndim - 2)
    shifts = [(i * stride, (count - 1 - i) * stride) for i in range(count)]
    return np.concatenate([np.pad(weights, [*others, shift, (0, 0)]) for shift in shifts])


def _integer_product(
    k: Command,
    x: Pointer,
    zero: Pointer,
    weights: Pointer,
    orders: Pointer | None,
    offsets: Offsets | None,
    strides: Sequence[Vec],
    tap_strides: Sequence[Vec],
    blocks: Blocks,
    sink: Sink,
    *,
    tiling: Tiling,
    formula: Formula,
) -> None:
    def finish(sums: Sequence[Vec], row: Vec, column: Vec) -> None:
        channels, count = tiling.groups * tiling.channels, min(tiling.channels, k.lanes)
        write = sink.writer(k, formula, channels, column, count)
        for index, total in enumerate(sums):
            if offsets is not None:
                total += (offsets.amounts + column).load(k.lanes) * offsets.window_sums[row + index]
            write(row + index, total)

    width = tiling.tile.vectors * k.lanes
    panel_size, vectors = (HEADER_WORDS + tiling.window_words) * width, range(0, width, k.lanes)
    for block in blocks.each(k):
        group, index = k.unravel(block.part, [tiling.groups, tiling.panels(k.lanes)])
        first = group * tiling.channels + at_most(index * width, tiling.last_panel(k.lanes))
        words = weights + block.part * panel_size
        starts = [first_sums(words + v, width, zero[0], tiling.factors, k.lanes) for v in vectors]
        order = None if orders is None else orders + block.part * (1 + tiling.words)
        panel = Panel(words, order, starts)
        # The first four tiles each fetch a quarter of the next panel.
        ahead = k.variable(panel_size)
        for line in k.range(*block.lines):
            source = x + k.dot([*block.outer, line], strides) + group * tiling.depth
            for pixel, rows in _tiles(k, *block.pixels, tiling):
                window = source + pixel * tiling.step
                sums = tile_sums(k, window, tap_strides, panel, ahead.value, rows, tiling)
                ahead.value = at_most(ahead.value + panel_size // 4, 2 * panel_size)
                for column, totals in zip(tiling.columns(k.lanes), sums, strict=True):
                    finish(totals, block.first_row + line * blocks.width + pixel, first + column)


def _tiles(k: Command, start: Vec, stop: Vec, tiling: Tiling) -> Iterator[tuple[Vec, int]]:
    rows = tiling.tile.rows
    end = stop - (stop - start) % rows if tiling.has_leftovers else stop
    for pixel in k.range(start, end, rows):
        yield pixel, rows
    if tiling.has_leftovers:
        for pixel in k.range(end, stop):
            yield pixel, 1
