"""Transforming one tile of an image, and turning its products back into pixels."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from bevel.backends.cpu.kernels.walk import Plane
from bevel.backends.cpu.products.tile import Finish
from bevel.backends.cpu.products.winograd.choice import Method
from bevel.jit.across import any_lane
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Chunk, Index, Pointer
from bevel.jit.values import I64, U64, Vec, clamp, fma, select

# A transformed tile is [span of channels, point, channel], so a product reads whole cache lines.
SPAN = 32


def span_pitch(method: Method) -> int:
    """An odd number of spans, so that one point's do not share a few sets of the cache."""
    return (method[0].points * method[1].points | 1) * SPAN


class Spots(NamedTuple):
    """A tile's pixels along an axis: at `start + i * step`, and real if within `size`."""

    start: Vec
    step: Vec
    size: Vec

    def real(self, index: int) -> Vec:
        return (self.start + self.step * index).to(U64) < self.size.to(U64)


class Destination(NamedTuple):
    """Where a tile's outputs go. Those beyond the image go to `spare`."""

    out: Plane
    finish: Finish
    row_strides: Sequence[Any]
    spots: Sequence[Spots]
    zeros: Pointer
    spare: Pointer


def _addresses(
    k: Kernel,
    first: Pointer,
    spots: Sequence[tuple[Spots, Vec]],
    counts: Sequence[int],
    otherwise: Pointer,
) -> Callable[[Index, Index], Pointer]:
    """Lists where each pixel of a tile is, so that the loop over channels has no edge cases."""
    ((rows, row_stride), (columns, stride)), lanes = spots, 8
    table = k.stack(counts[0] * lanes, I64)
    if counts[0] == 1:
        # Multiplying vectors of addresses pays only if several rows share them.
        start = first + rows.start * row_stride + columns.start * stride
        for j in range(counts[1]):
            place = start + columns.step * stride * j
            table[j] = place.where(rows.real(0) & columns.real(j), otherwise).address
    else:
        across = Chunk(k.constant(0), lanes).positions * columns.step + columns.start
        real, line = (across >= 0) & (across < columns.size), across * (stride * 4) + first.address
        for i in range(counts[0]):
            row = line + (rows.start + rows.step * i) * row_stride * 4
            (table + i * lanes).store(select(real & rows.real(i), row, otherwise.address))
    return lambda i, j: Pointer.at(table[i * lanes + j], first.dtype)


def transform_tile(
    k: Kernel,
    target: Pointer,
    source: Pointer,
    spots: Sequence[tuple[Spots, Vec]],
    channels: Vec,
    zeros: Pointer,
    *,
    method: Method,
) -> None:
    down, across = method
    pixel = _addresses(k, source, spots, [down.points, across.points], zeros)
    for chunk in k.chunks(channels):
        place = target + chunk.start // SPAN * span_pitch(method) + (chunk.start & (SPAN - 1))
        rows = [
            across.forward([chunk.load(pixel(i, j)) for j in range(across.points)])
            for i in range(down.points)
        ]
        for j, column in enumerate(zip(*rows, strict=True)):
            for i, value in enumerate(down.forward(column)):
                (place + (i * across.points + j) * SPAN).store(value)


def _storing(
    k: Kernel, to: Destination, method: Method
) -> Callable[[Chunk, Index, int, Vec], None]:
    """Gives what finishes and stores a sum, with its bias, at a row and column of the tile."""
    out, finish, row_strides, spots, zeros, spare = to
    counts, adds = [transform.outputs for transform in method], finish.addend.first.address != 0
    strides = (row_strides[0], out.stride), (row_strides[1], finish.addend.stride)
    pixel = _addresses(k, out.first, list(zip(spots, strides[0], strict=True)), counts, spare)
    where = list(zip(spots, strides[1], strict=True))
    # With no addend the strides are zero, and every pixel adds zeros.
    addend = _addresses(k, finish.addend.first.where(adds, zeros), where, counts, zeros)

    def store(chunk: Chunk, i: Index, j: int, value: Vec) -> None:
        chunk.store(pixel(i, j), clamp(value + chunk.load(addend(i, j)), finish.low, finish.high))

    return store


def _bias(to: Destination) -> Pointer:
    return to.finish.bias.where(to.finish.bias.address != 0, to.zeros)


def restore_tile(
    k: Kernel,
    spoilt: Pointer,
    products: Pointer,
    to: Destination,
    columns: Vec,
    *,
    method: Method,
    width: int,
    whole: bool,
) -> None:
    """Sets `spoilt` if a NaN, an infinity or a number above 1e19 has spread over the tile.

    Every product has a part in one of the corners, so only those are watched. With `whole`, the
    columns fill their vectors.
    """
    (down, across), store, bias = method, _storing(k, to, method), _bias(to)
    squares = k.variable(k.vector(0.0))
    for chunk in k.chunks(columns, whole=whole):
        place, shift = products + chunk.start, chunk.load(bias)
        rows = [
            across.back(
                [
                    (place + (i * across.points + j) * width).load(k.lanes, chunk.mask)
                    for j in range(across.points)
                ]
            )
            for i in range(down.points)
        ]
        for j, column in enumerate(zip(*rows, strict=True)):
            for i, value in enumerate(down.back(column)):
                if i in (0, down.outputs - 1) and j in (0, across.outputs - 1):
                    squares.value = fma(value, value, squares.value)
                store(chunk, i, j, value + shift)
    spoilt[0] = any_lane(~(squares.value < math.inf))


def convolve_tile(
    k: Kernel,
    source: Pointer,
    spots: Sequence[tuple[Spots, Vec]],
    channels: Vec,
    filters: Plane,
    to: Destination,
    columns: Vec,
    *,
    method: Method,
    whole: bool,
) -> None:
    """The plain sums, in which each output meets its own window alone.

    `filters` has a row for each tap and channel.
    """
    (down, across), store, bias = method, _storing(k, to, method), _bias(to)
    pixel = _addresses(k, source, spots, [down.points, across.points], to.zeros)
    for i in k.range(down.outputs):
        for chunk in k.chunks(columns, whole=whole):
            sums = [k.variable(chunk.load(bias)) for _ in range(across.outputs)]
            for tap in k.range(down.taps * across.taps):
                y, x = k.unravel(tap, [down.taps, across.taps])
                pixels = [pixel(i + y, x + j) for j in range(across.outputs)]
                for channel in k.range(channels):
                    weight = filters.load(tap * channels + channel, chunk)
                    for total, inputs in zip(sums, pixels, strict=True):
                        total.value = fma(inputs[channel], weight, total.value)
            for j, total in enumerate(sums):
                store(chunk, i, j, total.value)
