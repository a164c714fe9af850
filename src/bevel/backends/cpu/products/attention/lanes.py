"""Attention's steps with each query in a lane of its own, and the keys a block at a time.

Keys and values are read an element at a time, so neither is transposed, and the softmax needs
nothing across lanes. Queries, scores and sums are matrices of `block_rows` columns.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from bevel.backends.cpu.kernels.walk import Plane
from bevel.jit.across import transpose
from bevel.jit.kernel import Kernel, Variable
from bevel.jit.memory import Chunk, Index, Pointer
from bevel.jit.rearranging import join
from bevel.jit.target import Target
from bevel.jit.values import F32, Vec, at_least, at_most, fma
from bevel.jit.vector_math import exp_negative

VECTORS = 3
UNROLLED = 4
# In floats.
_LINE = 16
# The maximum starts finite, so that a block of hidden keys gives weights of zero and not NaN.
LOWEST = float(np.finfo(np.float32).min)


def block_rows(target: Target) -> int:
    return VECTORS * target.lanes


def block_keys(target: Target) -> int:
    """Their scores take three eighths of the first-level cache."""
    return min(max(target.l1 // (32 * target.lanes) & -16, 32), 128)


def tile_height(target: Target, vectors: int) -> int:
    return 8 if target.registers >= 32 or vectors == 1 else 4


class Softmax(NamedTuple):
    """Each query's highest score and total weight so far, and how the last block shrank those."""

    tops: Any
    totals: Any
    shrink: Any

    @staticmethod
    def on_stack(k: Kernel) -> "Softmax":
        return Softmax(*(k.stack(block_rows(k.target)) for _ in range(3)))


def row_of(k: Kernel, matrix: Pointer, row: Index, vectors: int) -> list[Pointer]:
    first = matrix + row * block_rows(k.target)
    return [first + v * k.lanes for v in range(vectors)]


def _squares(
    k: Kernel, addresses: Pointer, count: Vec, width: Vec
) -> Iterator[tuple[Vec, Chunk, list[Pointer]]]:
    """Walks `count` lanes by `width` columns. The table has the address of a row for each lane."""
    for first in k.range(0, count, k.lanes):
        lines = [Pointer.at(addresses[first + i], F32) for i in range(k.lanes)]
        for chunk in k.chunks(width):
            yield first, chunk, lines


def gather(
    k: Kernel, turned: Pointer, addresses: Pointer, count: Vec, width: Vec, scale: Vec
) -> None:
    """Puts each query, scaled, down its lane. Zeros follow, to a whole vector's depth."""
    for first, chunk, lines in _squares(k, addresses, count, width):
        place = turned + chunk.start * block_rows(k.target) + first
        for i, column in enumerate(transpose([chunk.load(line) * scale for line in lines])):
            (place + i * block_rows(k.target)).store(column)


def scatter(
    k: Kernel, addresses: Pointer, turned: Pointer, totals: Pointer, count: Vec, width: Vec
) -> None:
    """The reverse, over each query's total. It reads on to a whole vector's depth."""
    for first, chunk, lines in _squares(k, addresses, count, width):
        place, factors = turned + chunk.start * block_rows(k.target) + first, totals + first
        columns = [(place + i * block_rows(k.target)).load(k.lanes) for i in range(k.lanes)]
        factor = 1 / factors.load(k.lanes)
        for line, row in zip(lines, transpose([x * factor for x in columns]), strict=True):
            chunk.store(line, row)


def _tile(k: Kernel, height: int, vectors: int) -> list[list[Variable]]:
    return [[k.variable(k.vector(0.0)) for _ in range(vectors)] for _ in range(height)]


def _add_products(
    k: Kernel, tile: list[list[Variable]], element: Callable[[int], Vec], row: Sequence[Pointer]
) -> None:
    vectors = [place.load(k.lanes) for place in row]
    k.in_order()
    for i, totals in enumerate(tile):
        factor = element(i).splat(k.lanes)
        for total, vector in zip(totals, vectors, strict=True):
            total.value = fma(factor, vector, total.value)


def score(
    k: Kernel,
    scores: Pointer,
    queries: Pointer,
    keys: Plane,
    count: Vec,
    width: Vec,
    upcoming: Sequence[Plane],
    *,
    vectors: int,
    unrolled: int,
) -> None:
    """Reads the width in steps of `unrolled`, and fetches as many rows of each of `upcoming`."""
    height = tile_height(k.target, vectors)
    for key in k.range(0, count, height):
        lines = [keys.row(at_most(key + i, count - 1)) for i in range(height)]
        tile = _tile(k, height, vectors)
        for depth in k.range(0, width, unrolled):
            for plane in upcoming:
                # While the depth crosses a line, each row has its turn.
                for i in range(0, height, _LINE // UNROLLED):
                    row = key + i + (depth & (_LINE - 1)) // UNROLLED
                    (plane.row(row) + (depth & -_LINE)).prefetch(2)
            for step in range(unrolled):
                at = depth + step
                _add_products(k, tile, lambda i: lines[i][at], row_of(k, queries, at, vectors))  # noqa: B023
        for i, totals in enumerate(tile):
            for place, total in zip(row_of(k, scores, key + i, vectors), totals, strict=True):
                place.store(total.value)


def weigh(k: Kernel, scores: Pointer, softmax: Softmax, queries: Vec, count: Vec) -> None:
    """Turns scores into weights."""
    matrix = Plane(scores, block_rows(k.target))
    for chunk in k.chunks(queries, whole=True):
        before = chunk.load(softmax.tops)
        highest, total = [k.variable(before) for _ in range(UNROLLED)], k.variable(before.like(0))
        for key in k.range(0, count & -UNROLLED, UNROLLED):
            for i, chain in enumerate(highest):
                chain.value = at_least(chain.value, matrix.load(key + i, chunk))
        for key in k.range(count & -UNROLLED, count):
            highest[0].value = at_least(highest[0].value, matrix.load(key, chunk))
        top = reduce(at_least, (chain.value for chain in highest))
        for together, start in ((UNROLLED, 0), (1, count & -UNROLLED)):
            for key in k.range(start, count & -together, together):
                # As one long vector, their steps take turns.
                shifted = [matrix.load(key + i, chunk) - top for i in range(together)]
                weights = exp_negative(join(shifted))
                parts = [
                    weights.shuffle(range(i, i + k.lanes)) for i in range(0, weights.lanes, k.lanes)
                ]
                for i, part in enumerate(parts):
                    chunk.store(matrix.row(key + i), part)
                total.value += reduce(add, parts)
        shrink = exp_negative(before - top)
        chunk.store(softmax.totals, fma(chunk.load(softmax.totals), shrink, total.value))
        chunk.store(softmax.shrink, shrink)
        chunk.store(softmax.tops, top)


def mix(
    k: Kernel,
    sums: Pointer,
    shrink: Pointer,
    weights: Pointer,
    values: Plane,
    count: Vec,
    width: Vec,
    *,
    vectors: int,
    height: int,
) -> None:
    """Adds the weighted values to the shrunken sums. It reads the width in steps of `height`."""
    for column in k.range(0, width, height):
        tile, line = _tile(k, height, vectors), k.variable((values.first + column).address)
        for unrolled, start in ((UNROLLED, 0), (1, count & -UNROLLED)):
            for key in k.range(start, count & -unrolled, unrolled):
                for step in range(unrolled):
                    elements, row = Pointer.at(line.value, F32), key + step
                    _add_products(k, tile, elements.__getitem__, row_of(k, weights, row, vectors))
                    line.value = (elements + values.stride).address
        k.in_order()
        for v, factors in enumerate(row_of(k, shrink, 0, vectors)):
            factor = factors.load(k.lanes)
            for i, totals in enumerate(tile):
                place = row_of(k, sums, column + i, vectors)[v]
                place.store(fma(place.load(k.lanes), factor, totals[v].value))
