"""The register tile of integer products: some pixels by some vectors of channels.

One routine serves every layer that has the same tile, whatever its sizes and its epilogue.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from bevel.jit.dot import NARROW, Factors, dot, narrow_dot
from bevel.jit.kernel import Kernel, Variable
from bevel.jit.memory import Pointer
from bevel.jit.target import Target
from bevel.jit.values import I32, I64, U8, Vec, select

# Each row needs a register for its address.
_MOST_ROWS = 6


class Tile(NamedTuple):
    factors: Factors
    rows: int
    vectors: int

    @staticmethod
    def best(target: Target, factors: Factors, channels: int) -> "Tile":
        """As wide as leaves room for four rows, unless that would mostly multiply padding."""
        at_once = 2 if factors == NARROW else 1
        needed, spare = -(-channels // target.lanes), target.registers - 2 * at_once
        widths = range(1, min(spare // (4 + at_once), 4) + 1)
        vectors = min(widths, key=lambda n: -(-needed // n) * (n + 0.5))
        return Tile(factors, min(spare // vectors - at_once, _MOST_ROWS), vectors)


class Runs(NamedTuple):
    """Where a panel's inputs are: each of `rows` has a window of `count` runs of `length` words.

    `starts` has each window's address, and `gaps` the bytes to each run's start from the last's.
    """

    starts: Any
    rows: Any
    gaps: Any
    count: Any
    length: Any


class Panel(NamedTuple):
    """[word, channel], and the sums to start from. The last two are `pairing`'s, or None."""

    words: Any
    first_sums: Any
    offsets: Any
    ends: Any


def panel_sums(
    k: Kernel, runs: Runs, panel: Panel, out: Pointer, pitch: Vec, *, tile: Tile
) -> None:
    """The last tile may go past the rows, so `out` and `runs.starts` have room for whole tiles."""
    width = tile.vectors * k.lanes
    end = runs.count * runs.length if panel.ends is None else panel.ends[2 * runs.count]
    # Between them, the tiles fetch the next panel.
    ahead = k.variable((panel.words + end * width).address)
    pace = k.constant(4 * width) // (runs.rows // tile.rows + 1) + 1
    rest, written = runs.rows % tile.rows, k.variable(0)
    whole = runs.rows - select(2 * rest <= tile.rows, rest, 0)
    for rows, start, stop in ((tile.rows, 0, whole), (1, whole, runs.rows)):
        for row in k.range(start, stop, rows):
            inputs = [k.variable(runs.starts[row + i]) for i in range(rows)]
            firsts = [(panel.first_sums + v).load(k.lanes) for v in range(0, width, k.lanes)]
            sums, run = [[k.variable(first) for first in firsts] for _ in inputs], k.variable(0)
            with k.repeat() as leave_if:
                pointers = [Pointer.at(address.value, U8) for address in inputs]
                for step in _steps(k, panel, run.value, runs.length, width):
                    if rows > 1:
                        Pointer.at(ahead.value, I32).prefetch(2)
                        ahead.value = ahead.value + pace * len(step)
                    _add_products(k, sums, pointers, step, tile.factors)
                run.value = run.value + 1
                leave_if(run.value == runs.count)
                gap = runs.gaps[run.value]
                for address in inputs:
                    address.value = address.value + gap
            for totals in sums:
                for index, total in enumerate(totals):
                    (out + written.value + index * k.lanes).store(total.value)
                written.value = written.value + pitch


def _steps(
    k: Kernel, panel: Panel, run: Vec, length: Vec, width: int
) -> Iterator[list[tuple[Pointer, Vec]]]:
    """The words to multiply at once: where the weights of each are, and its input's offset."""
    if panel.ends is None:
        for offset in k.range(0, 4 * length, 4):
            yield [(panel.words + run * length * width + offset * (width // 4), offset)]
        return
    ends = panel.ends + 2 * run
    for index, count in enumerate((2, 1)):
        for first in k.range(ends[index], ends[index + 1], count):
            words, offsets = panel.words + first * width, panel.offsets + first
            yield [(words + i * width, offsets[i].to(I64)) for i in range(count)]


def _add_products(
    k: Kernel,
    sums: Sequence[Sequence[Variable]],
    inputs: Sequence[Pointer],
    step: Sequence[tuple[Pointer, Vec]],
    factors: Factors,
) -> None:
    vectors = range(len(sums[0]))
    filters = [[(words + v * k.lanes).load(k.lanes) for words, _ in step] for v in vectors]
    # Pairs need two inputs, two products and the ones that widen them.
    is_crowded = len(step) == 2 and (len(sums) + 2) * len(vectors) + 5 > k.target.registers
    for totals, x in zip(sums, inputs, strict=True):
        if is_crowded:
            k.in_order()
            filters[-1][-1] = (step[-1][0] + vectors[-1] * k.lanes).load(k.lanes)
        words = [(x + offset).load(4).bitcast(I32).splat(k.lanes) for _, offset in step]
        for total, weights in zip(totals, filters, strict=True):
            if len(step) == 1:
                total.value = dot(total.value, words[0], weights[0], factors)
            else:
                total.value = narrow_dot(total.value, list(zip(words, weights, strict=True)))
