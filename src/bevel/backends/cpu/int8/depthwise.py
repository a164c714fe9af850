"""Depthwise convolution, with the rows of a window as the terms of a dot product.

A block's input rows are first interleaved into lines of words, margins included. So a 3x3 window
takes three products of bytes, and no pixel is at an edge. Where a word has too few terms for all
rows, a window is several bands, and neighbouring lines of results share the lines of words.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bevel.backends.cpu.int8.blocks import Block, Blocks
from bevel.backends.cpu.int8.results import MOST_VECTORS, Ending, Results, Sink
from bevel.backends.cpu.int8.staging import converted, fill_over
from bevel.backends.cpu.int8.weights import HEADER_WORDS, as_words, first_sums, headers
from bevel.backends.cpu.kernels.functions import COMPLAINT
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor
from bevel.dims import minimum
from bevel.graph import Array
from bevel.jit.across import interleave
from bevel.jit.commands import Command
from bevel.jit.dot import Factors, dot, factors_for
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Pointer
from bevel.jit.rearranging import zip_bytes
from bevel.jit.runs import cover
from bevel.jit.values import I32, Vec, at_most, clamp
from bevel.ops.window import Window

MOST_TAPS = 128
_LEAST_PIXELS = 32


class Axis(NamedTuple):
    size: Any
    stride: Any
    dilation: Any
    margin: Any


class Lines(NamedTuple):
    """Lines of words, `pitch` apart. Each line of results adds `each`, and a block `extra` more.

    A band's words are so many lines after the first of its line of results as `bands` says.
    """

    words: Any
    pitch: Any
    each: Any
    extra: Any
    bands: tuple[Any, ...]


def convolve_depthwise(
    s: Schedule, x: Tensor, zero: Tensor, weights: Array, frame: Window, out: Results
) -> None:
    """`x` is a dense [batch, height, width, channels], and `weights` [channels, height, width]."""
    factors, lanes, depth = factors_for(s.target, weights), s.target.lanes, len(weights)
    fold = out.foldable(lanes) if frame.strides[1] == 1 else 1
    weights, (out, bias) = np.tile(weights, (fold, 1, 1)), out.folded(fold).without_bias()
    banded, each, bands = _in_bands(weights, frame, factors.terms)
    words, channels = as_words(banded.swapaxes(1, 2), factors).swapaxes(1, 2), len(weights)
    starts = np.minimum(np.arange(0, channels, lanes), max(channels - lanes, 0))
    chosen = np.minimum(np.add.outer(starts, np.arange(lanes)), channels - 1)
    filters = np.concatenate([headers(weights, bias), words.reshape(channels, -1)], axis=1)

    stride, extent = frame.strides[1] * fold, frame.extents[1] + fold - 1
    # A block's words and its sums share the nearest cache.
    most_pixels = max(s.target.l1 * 3 // 8 // (4 * each * depth * stride), _LEAST_PIXELS)
    cycles = len(starts) * (words[0].size * factors.instructions + out.cycles + 4 * stride) // 3
    blocks, extra = Blocks.over(out.image, s.threads, cycles, most_pixels), bands[-1] + 1 - each
    pitch = (((blocks.block_width - 1) * stride + extent) * depth // lanes + 2) * lanes
    count = minimum(blocks.height, blocks.block_height) * each + extra
    ending_fold = out.foldable(MOST_VECTORS * lanes) if blocks.block_width == blocks.width else 1
    out = out.folded(ending_fold)
    s.launch(
        _integer_depthwise,
        x,
        zero,
        Tensor.of(np.ascontiguousarray(filters[chosen].swapaxes(1, 2))),
        Lines(s.scratch(count * pitch, I32), pitch, each, extra, bands),
        Axis(x.shape[1], frame.strides[0], frame.dilations[0], frame.pads_before[0]),
        Axis(x.shape[2], stride, frame.dilations[1], frame.pads_before[1]),
        s.scratch(blocks.block_size * channels + lanes, I32),
        s.scratch(pitch + 4 * lanes, x.dtype),
        (depth, channels, extent, ending_fold),
        blocks,
        out.sink,
        items=blocks.items,
        cost=blocks.block_size * cycles,
        complaint=COMPLAINT,
        factors=factors,
        columns=frame.kernel[1],
        count=min(channels, lanes),
        ending=out.ending(out.channels, lanes),
    )


def _in_bands(weights: Array, frame: Window, terms: int) -> tuple[Array, int, tuple[int, ...]]:
    """The weights with `terms` rows to a band, and `each` and `bands` for their `Lines`."""
    height, stride = weights.shape[1], frame.strides[0]
    tops = range(0, height, terms)
    if frame.dilations[0] > 1 or terms % stride:
        return weights, len(tops), tuple(range(len(tops)))
    # A last band that is not full starts earlier, so that a block needs fewer lines.
    early = min(-height % terms // stride * stride, tops[-1])
    spaced = np.insert(weights, [tops[-1]] * early, 0, axis=1)
    return spaced, 1, tuple(top // stride for top in (*tops[:-1], tops[-1] - early))


def _integer_depthwise(
    k: Command,
    x: Pointer,
    zero: Pointer,
    weights: Pointer,
    lines: Lines,
    down: Axis,
    across: Axis,
    totals: Pointer,
    blank: Pointer,
    sizes: Sequence[Vec],
    blocks: Blocks,
    sink: Sink,
    *,
    factors: Factors,
    columns: int,
    count: int,
    ending: Ending,
) -> None:
    depth, channels, extent, fold = sizes
    taps = [
        band * lines.pitch + i * across.dilation * depth
        for band in lines.bands
        for i in range(columns)
    ]
    fill_over(k, blank, lines.pitch, zero[0].splat(4 * k.lanes))
    together = _vectors_together(k, len(taps)) if count == k.lanes else 1

    def convolve(block: Block, channel: Vec, vectors: int) -> None:
        starts, size = range(0, vectors * k.lanes, k.lanes), HEADER_WORDS + len(taps)
        heads = [weights + (channel + start) * size for start in starts]
        initials = [first_sums(head, k.lanes, zero[0], factors, k.lanes) for head in heads]
        filters = [
            [(head + i * k.lanes).load(k.lanes) for i in range(HEADER_WORDS, size)]
            for head in heads
        ]
        written = k.variable(first := at_most(channel, channels - count))
        for line in k.range(block.lines[1] - block.lines[0]):
            words = lines.words + line * lines.each * lines.pitch + first
            for pixel in k.range(block.pixels[1] - block.pixels[0]):
                window = words + pixel * across.stride * depth
                for start, sums, own in zip(starts, initials, filters, strict=True):
                    for tap, weight in zip(taps, own, strict=True):
                        sums = dot(sums, (window + tap + start).load(k.lanes), weight, factors)
                    (totals + written.value + start).store(sums)
                written.value = written.value + channels

    for block in blocks.each(k):
        (top, bottom), (start, stop) = block.lines, block.pixels
        left = start * across.stride - across.margin
        span = (stop - start - 1) * across.stride + extent
        low, high = (clamp(n - left, 0, span) * depth for n in (0, across.size))
        image = x + (block.outer[0] * down.size * across.size + left) * depth
        for index in k.range((bottom - top) * lines.each + lines.extra):
            line, band = k.unravel(index, [0, lines.each])
            sources = []
            for term in range(factors.terms):
                row = (top + line) * down.stride - down.margin
                row += (band * factors.terms + term) * down.dilation
                is_real = (row >= 0) & (row < down.size)
                sources.append((image + row * across.size * depth).where(is_real, blank))
            target, ends = lines.words + index * lines.pitch, (low, high, span * depth)
            k.call(_interleave, sources, zero, target, ends, factors=factors)

        whole = channels & -(together * k.lanes) if together > 1 else 0
        for channel in k.range(0, whole, together * k.lanes) if together > 1 else ():
            convolve(block, channel, together)
        for channel in k.range(whole, channels, k.lanes):
            convolve(block, channel, 1)
        corner = (block.first_row + top * blocks.width + start) // fold, k.constant(0)
        rows = (bottom - top) * (stop - start) // fold
        sink.finish(k, ending, totals, channels * fold, corner, (rows, channels * fold))


def _vectors_together(k: Kernel, taps: int) -> int:
    """A power of two of vectors of channels share a loop, if registers hold their filters."""
    most = min((k.target.registers - 4) // (taps + 1), MOST_VECTORS)
    return 1 << max(most.bit_length() - 1, 0)


def _interleave(
    k: Kernel,
    rows: Sequence[Pointer],
    zero: Pointer,
    line: Pointer,
    ends: tuple[Vec, Vec, Vec],
    *,
    factors: Factors,
) -> None:
    """A word from the rows for each place between the first two `ends`, and margins to the end."""
    low, high, length = ends
    margin = converted(zero[0], factors.inputs).splat(k.lanes * factors.terms).bitcast(I32)
    fill_over(k, line, low, margin)
    widths = list(dict.fromkeys((max(k.lanes * factors.terms, 16), 16, 1)))
    for start, lanes in cover(k, high - low, widths):
        parts = [(row + low + start).load(lanes) for row in rows]
        if lanes == 1:
            for term, part in enumerate(parts):
                (line + low + start).cast(factors.inputs)[term] = converted(part, factors.inputs)
            continue
        if len(rows) == 4 and lanes == 4 * k.lanes:
            for i, words in enumerate(zip_bytes([converted(x, factors.inputs) for x in parts])):
                (line + low + start + i * k.lanes).store(words)
            continue
        (line + low + start).store(converted(interleave(parts), factors.inputs).bitcast(I32))
    fill_over(k, line + high, length - high, margin)
