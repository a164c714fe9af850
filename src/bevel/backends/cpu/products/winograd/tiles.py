"""Transforming one tile of an image, and turning its products back into pixels."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from bevel.backends.cpu.kernels.walk import Plane
from bevel.backends.cpu.products.tile import Finish
from bevel.backends.cpu.products.winograd.choice import Method
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Chunk, Pointer
from bevel.jit.values import I64, Vec, clamp, select


class Spots(NamedTuple):
    """A tile's pixels along an axis: at `start + i * step`, and real if within `size`."""

    start: Vec
    step: Vec
    size: Vec

    def real(self, index: int) -> Vec:
        position = self.start + self.step * index
        return (position >= 0) & (position < self.size)


def _addresses(
    k: Kernel,
    first: Pointer,
    spots: Sequence[tuple[Spots, Vec]],
    counts: Sequence[int],
    otherwise: Pointer,
) -> Callable[[int, int], Pointer]:
    """Lists where each pixel of a tile is, so that the loop over channels has no edge cases."""
    ((rows, row_stride), (columns, stride)), lanes = spots, 8
    table = k.stack(counts[0] * lanes, I64)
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
        place = target + chunk.start * (down.points * across.points)
        rows = [
            across.forward([chunk.load(pixel(i, j)) for j in range(across.points)])
            for i in range(down.points)
        ]
        for j, column in enumerate(zip(*rows, strict=True)):
            for i, value in enumerate(down.forward(column)):
                (place + (i * across.points + j) * k.lanes).store(value)


def restore_tile(
    k: Kernel,
    products: Pointer,
    out: Plane,
    finish: Finish,
    row_strides: Sequence[Vec],
    spots: Sequence[Spots],
    columns: Vec,
    zeros: Pointer,
    spare: Pointer,
    *,
    method: Method,
    width: int,
) -> None:
    (down, across), adds = method, finish.addend.first.address != 0
    counts = [down.outputs, across.outputs]
    strides = (row_strides[0], out.stride), (row_strides[1], finish.addend.stride)
    pixel = _addresses(k, out.first, list(zip(spots, strides[0], strict=True)), counts, spare)
    where = list(zip(spots, strides[1], strict=True))
    # With no addend the strides are zero, and every pixel adds zeros.
    addend = _addresses(k, finish.addend.first.where(adds, zeros), where, counts, zeros)
    bias = finish.bias.where(finish.bias.address != 0, zeros)
    for chunk in k.chunks(columns):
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
                value = value + shift + chunk.load(addend(i, j))
                chunk.store(pixel(i, j), clamp(value, finish.low, finish.high))
