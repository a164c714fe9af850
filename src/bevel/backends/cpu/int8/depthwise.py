"""Depthwise convolution, with the rows of a window as the terms of a dot product.

For each line of results, the input rows are first interleaved into words, margins included. So a
3x3 window takes three products of bytes, and no pixel is at an edge.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bevel.backends.cpu.int8.blocks import Blocks
from bevel.backends.cpu.int8.results import Ending, Results, Sink
from bevel.backends.cpu.int8.staging import converted, cover, fill_over, sign_flip
from bevel.backends.cpu.int8.weights import HEADER_WORDS, as_words, first_sums, headers
from bevel.backends.cpu.kernels.functions import COMPLAINT
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor
from bevel.graph import Array
from bevel.jit.commands import Command
from bevel.jit.dot import Factors, dot, factors_for
from bevel.jit.memory import Pointer
from bevel.jit.values import I32, U8, Vec, at_most, clamp, select
from bevel.ops.window import Window

MOST_TAPS = 128
_LINE_BYTES = 24 << 10


class Axis(NamedTuple):
    size: Any
    stride: Any
    dilation: Any
    margin: Any


def convolve_depthwise(
    s: Schedule, x: Tensor, zero: Tensor, weights: Array, frame: Window, out: Results
) -> None:
    """`x` is a dense [batch, height, width, channels], and `weights` [channels, height, width]."""
    factors, lanes = factors_for(s.target, weights), s.target.lanes
    depth = len(weights)
    fold = out.foldable(lanes) if frame.strides[1] == 1 else 1
    weights, out = np.tile(weights, (fold, 1, 1)), out.folded(fold)
    words, channels = as_words(weights.swapaxes(1, 2), factors).swapaxes(1, 2), len(weights)
    starts = np.minimum(np.arange(0, channels, lanes), max(channels - lanes, 0))
    chosen = np.minimum(np.add.outer(starts, np.arange(lanes)), channels - 1)
    out, bias = out.without_bias()
    filters = np.concatenate([headers(weights, bias), words.reshape(channels, -1)], axis=1)
    packed = filters[chosen].swapaxes(1, 2)

    stride, extent, bands = frame.strides[1] * fold, frame.extents[1] + fold - 1, words.shape[1]
    most_pixels = max(_LINE_BYTES // (4 * bands * depth * stride), 8)
    pitch = -(-((most_pixels - 1) * stride + extent) * depth // lanes) * lanes + lanes
    cycles = len(starts) * (words[0].size * factors.instructions + out.cycles + 6 * stride)
    blocks = Blocks.over(out.image, s.threads, cycles // 2, most_pixels)
    s.launch(
        _integer_depthwise,
        x,
        zero,
        Tensor.of(np.ascontiguousarray(packed)),
        s.scratch(bands * pitch, I32),
        Axis(x.shape[1], frame.strides[0], frame.dilations[0], frame.pads_before[0]),
        Axis(x.shape[2], stride, frame.dilations[1], frame.pads_before[1]),
        s.scratch(blocks.block_width * channels + lanes, I32),
        (depth, channels, extent, pitch),
        blocks,
        out.sink,
        items=blocks.items,
        cost=blocks.block_size * cycles // 2,
        complaint=COMPLAINT,
        factors=factors,
        window=frame.kernel,
        count=min(channels, lanes),
        ending=out.ending(channels, lanes),
    )


def _integer_depthwise(
    k: Command,
    x: Pointer,
    zero: Pointer,
    weights: Pointer,
    lines: Pointer,
    down: Axis,
    across: Axis,
    totals: Pointer,
    sizes: Sequence[Vec],
    blocks: Blocks,
    sink: Sink,
    *,
    factors: Factors,
    window: tuple[int, int],
    count: int,
    ending: Ending,
) -> None:
    depth, channels, extent, pitch = sizes
    bands = [range(i, window[0])[: factors.terms] for i in range(0, window[0], factors.terms)]
    taps = [
        band * pitch + i * across.dilation * depth
        for band in range(len(bands))
        for i in range(window[1])
    ]
    for block in blocks.each(k):
        start, stop = block.pixels
        left, span = (
            start * across.stride - across.margin,
            (stop - start - 1) * across.stride + extent,
        )
        low, high = (clamp(n - left, 0, span) * depth for n in (0, across.size))
        image = x + (block.outer[0] * down.size * across.size + left) * depth
        for line in k.range(*block.lines):
            for number, band in enumerate(bands):
                rows = [line * down.stride + i * down.dilation - down.margin for i in band]
                sources = [
                    image + clamp(row, 0, down.size - 1) * across.size * depth for row in rows
                ]
                present = [(row >= 0) & (row < down.size) for row in rows]
                ends = low, high, span * depth
                _interleave(k, sources, present, zero[0], lines + number * pitch, ends, factors)
            first_row = block.first_row + line * blocks.width + start
            for channel in k.range(0, channels, k.lanes):
                header, first = (
                    weights + channel * (HEADER_WORDS + len(taps)),
                    at_most(channel, channels - count),
                )
                initial = first_sums(header, k.lanes, zero[0], factors, k.lanes)
                filters = [
                    (header + (HEADER_WORDS + i) * k.lanes).load(k.lanes) for i in range(len(taps))
                ]
                for pixel in k.range(stop - start):
                    sums, words = initial, lines + first + pixel * across.stride * depth
                    for tap, weight in zip(taps, filters, strict=True):
                        sums = dot(sums, (words + tap).load(k.lanes), weight, factors)
                    (totals + pixel * channels + first).store(sums)
            corner = first_row, k.constant(0)
            sink.finish(k, ending, totals, channels, corner, (stop - start, channels))


def _interleave(
    k: Command,
    rows: Sequence[Pointer],
    present: Sequence[Vec],
    zero: Vec,
    line: Pointer,
    ends: tuple[Vec, Vec, Vec],
    factors: Factors,
) -> None:
    """A word from the rows for each place between the first two `ends`, and margins to the end."""
    low, high, length = ends
    shifts = [32 // factors.terms * i for i in range(len(rows))]
    point, flip = (
        converted(zero, factors.inputs).to(U8).to(I32),
        sign_flip(zero.dtype, factors.inputs),
    )
    kept = changed = margin = k.constant(0, I32)
    for is_real, shift in zip(present, shifts, strict=True):
        kept |= select(is_real, point.like(0xFF), 0) << shift
        changed |= select(is_real, flip, point) << shift
        margin |= point << shift
    fill_over(k, line, low, margin.splat(k.lanes))
    for start, lanes in cover(k, high - low, (k.lanes, 1)):
        word = k.constant(0, I32, lanes)
        for row, shift in zip(rows, shifts, strict=True):
            word |= (row + low + start).cast(U8).load(lanes).to(I32) << shift
        (line + low + start).store(word & kept ^ changed)
    fill_over(k, line + high, length - high, margin.splat(k.lanes))
