"""The register tile of every matrix product, and the loop that runs it down a panel.

The left matrix is never copied. Its element (row, depth) is at `starts[row] + offsets[depth]`, so
it may be a transposed view, or the windows of an image. The right one is packed (see `panels`).
"""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import accumulate
from operator import add
from typing import NamedTuple

from bevel.backends.cpu.kernels.walk import Plane
from bevel.jit.across import sum_neighbours
from bevel.jit.halves import pair_fma, widened
from bevel.jit.kernel import Kernel, Variable
from bevel.jit.memory import Pointer, first_lanes
from bevel.jit.target import Target
from bevel.jit.values import Vec, at_least, at_most, clamp, fma, select

# Each row takes a general register.
_MOST_ROWS = 8
# The sums that must be in flight to hide the latency of two FMA units.
_CHAINS = 8
_LINE_BYTES = 64
_FETCHING_ROWS = 12
_FEW_LINES = 2
# In steps of depth.
_STRETCH = 128
_MOST_STRETCHES = 8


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


class Tile(NamedTuple):
    """The shape of a tile's code. For `run` see `Left`.

    With a `fold` above one, that many neighbouring lanes serve one column, at successive depths, so
    that few columns still fill their vectors. If `paired`, an element is two bfloat16 numbers.
    """

    vectors: int
    run: int
    fold: int
    paired: bool

    @property
    def result_vectors(self) -> int:
        return -(-self.vectors // self.fold)

    @property
    def steps(self) -> int:
        """Of one run."""
        return self.run // self.fold


class Upcoming(NamedTuple):
    """Bytes that will be needed next."""

    first: Pointer
    size: Vec


class Stream(NamedTuple):
    """A run prefetches `lines` from `start`, one a step, and then moves on by `pace` bytes."""

    start: Pointer
    pace: Vec
    lines: int


class Partials(NamedTuple):
    """Sums start afresh after each `stretch` of runs, as rounding errors grow with their length."""

    saved: Pointer
    stretch: Vec


def strip(
    k: Kernel,
    out: Plane,
    left: Left,
    panel: Pointer,
    columns: Vec,
    finish: Finish,
    upcoming: Upcoming,
    *,
    tile: Tile,
) -> None:
    """Multiplies all rows by one panel, in tiles whose heights differ by at most one.

    Meanwhile it fetches what is `upcoming` at an even pace, so that it arrives from memory while
    the arithmetic units are busy.
    """
    tallest, lanes, vectors = tile_height(k.target, tile.vectors), k.lanes, tile.result_vectors
    tail = first_lanes(columns - (vectors - 1) * lanes, lanes)
    bias = k.stack(vectors * lanes)
    for given in k.either(finish.bias.address != 0):
        for v in range(vectors):
            mask = tail if v == vectors - 1 else None
            value = (finish.bias + v * lanes).load(lanes, mask) if given else k.vector(0.0)
            (bias + v * lanes).store(value)
    tiles = (left.rows + tallest - 1) // tallest
    taller = (left.rows + tiles - 1) // tiles
    streams = _fetch_streams(k, upcoming, tiles * left.runs, bias, tile)
    stretch = at_least(
        (left.runs + (_MOST_STRETCHES - 1)) // _MOST_STRETCHES, _STRETCH // tile.steps
    )
    partials = Partials(k.stack(_MOST_STRETCHES * k.target.registers * lanes), stretch)
    # A long strip needs few prefetches, so its tiles, the two tallest, also have code without the
    # rest. Their heights are negated to choose it.
    lean = [-tallest, 1 - tallest] if len(streams) > 1 and tile.steps > 1 else []
    is_long, row = streams[0].pace <= _FEW_LINES * _LINE_BYTES, k.variable(0)
    for done in k.range(tiles):
        first = row.value
        fetches = [s._replace(start=s.start + done * left.runs * s.pace) for s in streams]
        count = select(left.rows - first > (taller - 1) * (tiles - done), taller, taller - 1)
        _prefetch_rows(k, out, first, count, vectors)
        with k.when(finish.addend.first.address != 0):
            _prefetch_rows(k, finish.addend, first, count, vectors)
        choice = select(is_long & (count >= tallest - 1), -count, count) if lean else count
        for option in k.cases(choice, [*lean, *range(tallest, 0, -1)]):
            rows = [left.first + left.starts[first + i] for i in range(abs(option))]
            own = fetches if option > 0 else [fetches[0]._replace(lines=_FEW_LINES)]
            sums = _sums(k, rows, left, panel, bias, own, partials, tile)
            store_tile(k, sums, out, first, finish, columns < vectors * lanes, tail)
        row.value = first + count


def _fetch_streams(
    k: Kernel, upcoming: Upcoming, runs: Vec, cached: Pointer, tile: Tile
) -> list[Stream]:
    """Enough prefetches for a strip of `_FETCHING_ROWS` to bring in a whole panel.

    Asking the second-level cache in vain costs time, so a stream that is not needed rests on
    `cached`.
    """
    size = 4 * tile.vectors * k.lanes * tile.steps * tile_height(k.target, tile.vectors)
    lines = -(-size // (_FETCHING_ROWS * _LINE_BYTES))
    pace = at_most(upcoming.size // at_least(runs, 1) + 1, lines * _LINE_BYTES)
    streams = []
    for first in range(0, lines, tile.steps):
        needed = (upcoming.size > 0) & (pace > first * _LINE_BYTES)
        start = (upcoming.first + first * _LINE_BYTES).where(needed, cached)
        streams.append(Stream(start, select(needed, pace, 0), min(lines - first, tile.steps)))
    return streams


def _prefetch_rows(k: Kernel, plane: Plane, first: Vec, count: Vec, vectors: int) -> None:
    for row in k.range(first, first + count):
        for offset in range(0, vectors * k.lanes, _LINE_BYTES // 4):
            (plane.row(row) + offset).prefetch()


def _sums(
    k: Kernel,
    rows: Sequence[Pointer],
    left: Left,
    panel: Pointer,
    bias: Pointer,
    fetches: Sequence[Stream],
    partials: Partials,
    tile: Tile,
) -> list[list[Variable]]:
    """A small tile keeps several sets of sums, which take the steps of a run in turn."""
    lanes, vectors, zero = k.lanes, tile.vectors, k.vector(0.0)
    biases = [(bias + v * lanes).load(lanes) for v in range(tile.result_vectors)]
    sets = [
        [
            list(map(k.variable, [zero] * vectors if extra or tile.fold > 1 else biases))
            for _ in rows
        ]
        for extra in range(max(min(_CHAINS // (len(rows) * vectors), tile.steps), 1))
    ]
    for index in _in_stretches(k, left.runs, [x for s in sets for row in s for x in row], partials):
        offset = left.offsets[index]
        for step in range(tile.steps):
            weights = panel + (index * tile.steps + step) * (vectors * lanes)
            right = [widened((weights + v * lanes).load(lanes)) for v in range(vectors)]
            k.in_order()
            for start, pace, lines in fetches:
                if step < lines:
                    (start + index * pace + step * _LINE_BYTES).prefetch(2)
            for row, sums in zip(rows, sets[step % len(sets)], strict=True):
                elements = (row + offset + step * tile.fold).load(tile.fold).repeat(lanes)
                for total, vector in zip(sums, right, strict=True):
                    total.value = (pair_fma if tile.paired else fma)(elements, vector, total.value)
    results = []
    for copies in zip(*sets, strict=True):
        totals = [reduce(add, (x.value for x in same)) for same in zip(*copies, strict=True)]
        if tile.fold > 1:
            totals = list(map(add, sum_neighbours(totals, tile.fold), biases))
        results.append(list(map(k.variable, totals)))
    return results


def _in_stretches(
    k: Kernel, runs: Vec, sums: Sequence[Variable], partials: Partials
) -> Iterator[Vec]:
    """Counts the runs, setting the sums aside after each stretch and adding them up at the end."""
    size, used = len(sums) * k.lanes, k.variable(0)
    for start in k.range(0, runs, partials.stretch):
        end = at_most(start + partials.stretch, runs)
        yield from k.range(start, end)
        with k.when(end < runs):
            for i, total in enumerate(sums):
                (partials.saved + used.value + i * k.lanes).store(total.value)
                total.value = 0
            used.value = used.value + size
    for place in k.range(0, used.value, size):
        for i, total in enumerate(sums):
            total.value = total.value + (partials.saved + place + i * k.lanes).load(k.lanes)


def store_tile(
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
        rows = list(accumulate([plane.stride] * (len(sums) - 1), add, initial=plane.row(first)))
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
