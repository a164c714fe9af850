"""A right factor that is known only at run time, read as words from where it lies."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from bevel.backends.cpu.int8.staging import converted
from bevel.backends.cpu.int8.tile import Runs, Tile
from bevel.backends.cpu.kernels.copying import copy, with_unit_axis
from bevel.backends.cpu.kernels.elementwise import compute
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor
from bevel.dims import ceil_div
from bevel.jit.across import interleave
from bevel.jit.dot import dot
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Pointer, first_lanes
from bevel.jit.rearranging import zip_bytes
from bevel.jit.runs import copy_run
from bevel.jit.values import I8, I16, I32, Vec, at_most, clamp
from bevel.ops.fused import Formula, Step

# In rows.
_AHEAD = 32


class Strip(NamedTuple):
    """A matrix from some column on. Only 16-bit numbers have their `zeros` taken off."""

    first: Any
    stride: Any
    depth: Any
    columns: Any
    zeros: Any

    def word(self, k: Kernel, index: Vec, tile: Tile, is_whole: bool) -> list[Vec]:
        """Terms past the depth are zeros. If it `is_whole`, it has the columns for a tile."""
        terms, width, rows = tile.factors.terms, tile.vectors * k.lanes, []
        for term in range(terms):
            row = self.first + at_most(index * terms + term, self.depth - 1) * self.stride
            (row + _AHEAD * self.stride).prefetch()
            rows.append(row if is_whole or k.target.masks_stores else k.stack(width, row.dtype))
            if rows[-1] is not row:
                copy_run(k, rows[-1], row, self.columns)
        real = clamp(self.depth - index * terms, 0, terms) * (32 // terms)
        mask, vectors = ((k.constant(1) << real) - 1).to(I32), []
        step = k.lanes * (4 if terms == 4 and tile.vectors % 4 == 0 else 1)
        for start in range(0, width, step):
            is_masked = not is_whole and k.target.masks_stores
            live = first_lanes(self.columns - start, step) if is_masked else None
            parts = [(row + start).load(step, live) for row in rows]
            if step > k.lanes:
                vectors += zip_bytes([converted(part, I8) for part in parts])
            elif self.zeros is None:
                halves = [interleave(parts[i : i + 2]).bitcast(I16) for i in (0, 2)]
                vectors.append(converted(interleave(halves).bitcast(parts[0].dtype), I8))
            else:
                zeros = (self.zeros + 2 * start).load(2 * k.lanes)
                vectors.append(interleave(parts).to(I16) - zeros)
        return [numbers.bitcast(I32) & mask for numbers in vectors]


class Matrices(NamedTuple):
    """A kernel's argument. A column has `length` words.

    `zeros` is [matrix, column, term], with columns to fill the last tile.
    """

    strip: Strip
    sizes: Sequence[Any]
    strides: Sequence[Any]
    length: Any

    @staticmethod
    def of(s: Schedule, b: Tensor, zero: Tensor, tile: Tile) -> "Matrices":
        (*stack, depth, columns), width = b.shape, tile.vectors * s.target.lanes
        b, zeros = with_unit_axis(s, b, -1), None
        if tile.factors.weights == I16:
            zeros = s.allocate(I16, (*stack, 1, ceil_div(columns, width) * width, 2))
            narrow = s.allocate(zero.dtype, zeros.shape)
            copy(s, zero.repeated(zero.rank, 2), narrow.slice(-2, 0, columns))
            compute(s, Formula((Step("Cast", (0,), I16),)), [narrow], zeros)
        strip = Strip(b, b.strides[-2], depth, columns, zeros)
        return Matrices(strip, stack, b.strides[:-2], ceil_div(depth, tile.factors.terms))

    def at(self, k: Kernel, matrix: Vec, column: Vec, tile: Tile) -> Strip:
        strip, width = self.strip, tile.vectors * k.lanes
        pitch = (strip.columns + (width - 1)) // width * width
        return strip._replace(
            first=strip.first + k.dot(k.unravel(matrix, self.sizes), self.strides) + column,
            columns=strip.columns - column,
            zeros=strip.zeros and strip.zeros + 2 * (matrix * pitch + column),
        )


def strip_sums(
    k: Kernel,
    runs: Runs,
    strip: Strip,
    zero: Pointer | None,
    out: Pointer,
    pitch: Vec,
    *,
    tile: Tile,
) -> None:
    """As `panel_sums`, for windows of one run, and too few of them to repay packing.

    A `zero` point is one more row, whose sums are taken off the others'.
    """
    zeros = [converted(zero[0], tile.factors.inputs).splat(4 * k.lanes)] if zero else []
    for is_whole in k.either(strip.columns >= tile.vectors * k.lanes):
        for row in k.range(0, runs.rows, tile.rows):
            inputs = [Pointer.at(runs.starts[row + i], I32) for i in range(tile.rows)]
            sums = [
                [k.variable(k.vector(0, I32)) for _ in range(tile.vectors)]
                for _ in (*inputs, *zeros)
            ]
            for index in k.range(runs.length):
                words = [x[index].splat(k.lanes) for x in inputs] + [x.bitcast(I32) for x in zeros]
                for v, weights in enumerate(strip.word(k, index, tile, is_whole)):
                    for totals, word in zip(sums, words, strict=True):
                        totals[v].value = dot(totals[v].value, word, weights, tile.factors)
            for i, totals in enumerate(sums[: tile.rows]):
                for v, total in enumerate(totals):
                    result = total.value - sums[-1][v].value if zero else total.value
                    (out + (row + i) * pitch + v * k.lanes).store(result)
