"""The register tile of every matrix product, and the loop that runs it down a panel.

The left matrix is never copied. Its element (row, depth) is at `starts[row] + offsets[depth]`, so
it may be a transposed view, or the windows of an image. The right one is packed (see `panels`).
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from bevel.backends.cpu.kernels.walk import Plane
from bevel.jit.halves import pair_fma, widened
from bevel.jit.kernel import Kernel, Variable
from bevel.jit.memory import Pointer, first_lanes
from bevel.jit.target import Target
from bevel.jit.values import U8, Vec, at_most, clamp, fma, select

# Each row takes a general register.
_MOST_ROWS = 8
# The sums that must be in flight to hide the latency of two FMA units.
_CHAINS = 8
_LINE_BYTES = 64


def tile_height(target: Target, vectors: int) -> int:
    """Registers hold the sums, one row of the panel and one element of the left matrix."""
    return min((target.registers - vectors - 1) // vectors, _MOST_ROWS)


class Left(NamedTuple):
    """`offsets` has an entry for each of `runs` groups of neighbouring elements."""

    first: Pointer
    starts: Pointer
    rows: Vec
    offsets: Pointer
    runs: Vec


class Finish(NamedTuple):
    """The result is clamp(product + bias + addend, low, high). Either pointer may be null."""

    bias: Pointer
    addend: Plane
    low: Vec
    high: Vec

    @staticmethod
    def plain(k: Kernel) -> "Finish":
        nothing = Plane(k.null(), k.constant(0))
        return Finish(k.null(), nothing, k.constant(-float("inf")), k.constant(float("inf")))

    @property
    def clamps(self) -> Vec:
        return (self.low != -float("inf")) | (self.high != float("inf"))


def strip(
    k: Kernel,
    out: Plane,
    left: Left,
    panel: Pointer,
    columns: Vec,
    finish: Finish,
    upcoming: Pointer,
    *,
    vectors: int,
    run: int,
    paired: bool,
) -> None:
    """Multiplies all rows by one panel, in tiles whose heights differ by at most one.

    Meanwhile it fetches the `upcoming` panel at an even pace, so that weights arrive from memory
    while the arithmetic units are busy.
    """
    tallest, lanes = tile_height(k.target, vectors), k.lanes
    tail = first_lanes(columns - (vectors - 1) * lanes, lanes)
    bias = k.stack(vectors * lanes)
    for given in k.either(finish.bias.address != 0):
        for v in range(vectors):
            mask = tail if v == vectors - 1 else None
            value = (finish.bias + v * lanes).load(lanes, mask) if given else k.vector(0.0)
            (bias + v * lanes).store(value)
    tiles = (left.rows + tallest - 1) // tallest
    taller = (left.rows + tiles - 1) // tiles
    run_bytes = upcoming.dtype.itemsize * vectors * lanes * run
    pace = at_most(
        (tiles + (run_bytes - 1)) // tiles, _lines_per_step(k, vectors) * run * _LINE_BYTES
    )
    row, ahead = k.variable(0), k.variable(0)
    for done in k.range(tiles):
        first = row.value
        count = select(left.rows - first > (taller - 1) * (tiles - done), taller, taller - 1)
        for height in k.cases(count, range(tallest, 0, -1)):
            rows = [left.first + left.starts[first + i] for i in range(height)]
            for i in range(height):
                _prefetch_row(k, out.row(first + i), vectors)
            with k.when(finish.addend.first.address != 0):
                for i in range(height):
                    _prefetch_row(k, finish.addend.row(first + i), vectors)
            fetch = (upcoming.cast(U8) + ahead.value, pace)
            sums = _sums(
                k, rows, left, panel, bias, fetch, vectors, run, pair_fma if paired else fma
            )
            _finish(k, sums, out, first, finish, columns < vectors * lanes, tail)
        row.value = first + count
        ahead.value = ahead.value + pace * left.runs


def _prefetch_row(k: Kernel, row: Pointer, vectors: int) -> None:
    for offset in range(0, 4 * vectors * k.lanes, _LINE_BYTES):
        (row.cast(U8) + offset).prefetch()


def _lines_per_step(k: Kernel, vectors: int) -> int:
    """Enough prefetches for a strip of two tiles to bring in a whole panel."""
    return -(-4 * vectors * k.lanes // (2 * _LINE_BYTES))


def _sums(
    k: Kernel,
    rows: Sequence[Pointer],
    left: Left,
    panel: Pointer,
    bias: Pointer,
    fetch: tuple[Pointer, Vec],
    vectors: int,
    run: int,
    multiply_add: Callable[[Vec, Vec, Vec], Vec],
) -> list[list[Variable]]:
    """A small tile keeps several sets of sums, which take the steps of a run in turn."""
    lanes, lines, (upcoming, pace) = k.lanes, _lines_per_step(k, vectors), fetch
    biases = [(bias + v * lanes).load(lanes) for v in range(vectors)]
    sets = [
        [[k.variable(k.vector(0.0) if extra else start) for start in biases] for _ in rows]
        for extra in range(max(min(_CHAINS // (len(rows) * vectors), run), 1))
    ]
    for index in k.range(left.runs):
        offset = left.offsets[index]
        weights = panel + index * (run * vectors * lanes)
        for step in range(run):
            line_start = weights + step * vectors * lanes
            right = [widened((line_start + v * lanes).load(lanes)) for v in range(vectors)]
            for line in range(step * lines, (step + 1) * lines):
                (upcoming + index * pace + line * _LINE_BYTES).prefetch(2)
            for row, sums in zip(rows, sets[step % len(sets)], strict=True):
                element = (row + offset)[step].splat(lanes)
                for total, vector in zip(sums, right, strict=True):
                    total.value = multiply_add(element, vector, total.value)
    for others in sets[1:]:
        for sums, parts in zip(sets[0], others, strict=True):
            for total, part in zip(sums, parts, strict=True):
                total.value = total.value + part.value
    return sets[0]


def _finish(
    k: Kernel,
    sums: Sequence[Sequence[Variable]],
    out: Plane,
    first: Vec,
    finish: Finish,
    partial: Vec,
    tail: Vec,
) -> None:
    def each(plane: Plane) -> Iterator[tuple[Pointer, Variable, Vec | None]]:
        """Masks are slow on some targets, so only a last vector that needs one gets it."""
        rows = [plane.row(first)]
        rows += [rows[0] + plane.stride * i for i in range(1, len(sums))]
        for row, totals in zip(rows, sums, strict=True):
            for v, total in enumerate(totals[:-1]):
                yield row + v * k.lanes, total, None
        for masked in k.either(partial):
            for row, totals in zip(rows, sums, strict=True):
                yield row + (len(totals) - 1) * k.lanes, totals[-1], tail if masked else None

    with k.when(finish.addend.first.address != 0):
        for place, total, mask in each(finish.addend):
            total.value = total.value + place.load(k.lanes, mask)
    with k.when(finish.clamps):
        low, high = finish.low.splat(k.lanes), finish.high.splat(k.lanes)
        for totals in sums:
            for total in totals:
                total.value = clamp(total.value, low, high)
    for place, total, mask in each(out):
        place.store(total.value, mask)
