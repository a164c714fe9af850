"""The register tile of every matrix product, and the loop that runs it down a panel.

The left matrix is never copied. Its element (row, depth) is at `starts[row] + offsets[depth]`, so
it may be a transposed view, or the windows of an image. The right one is packed (see `panels`).
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, nullcontext
from functools import reduce
from itertools import accumulate, chain, pairwise, repeat
from operator import add
from typing import NamedTuple

from bevel.backends.cpu.kernels.walk import Plane
from bevel.jit.across import count_lanes, sum_neighbours
from bevel.jit.halves import pair_fma, widened
from bevel.jit.kernel import Kernel, Variable
from bevel.jit.memory import Pointer, first_lanes
from bevel.jit.target import Target
from bevel.jit.values import Operand, Vec, at_least, at_most, clamp, fma, select

# Each row takes a general register.
_MOST_ROWS = 8
# The sums that must be in flight to hide the latency of two FMA units.
_CHAINS = 8
_LINE_BYTES = 64
_FETCHING_ROWS = 12
_FEW_LINES = 2
# A tile of this depth ends before the rows that it asks for would arrive.
_SHALLOW = 32
# In steps of depth.
_STRETCH = 128


def tile_height(target: Target, vectors: int) -> int:
    """Registers hold the sums, one row of the panel and one element of the left matrix."""
    return min((target.registers - vectors - 1) // vectors, _MOST_ROWS)


def widest_tile(target: Target) -> int:
    """In vectors. Of the tiles that fill the registers, this one needs the fewest loads."""
    return 4 if target.registers >= 32 else 3


def _heights(target: Target, vectors: int) -> list[int]:
    """Those that have code. Many rows need only the two tallest, and a narrow tile does little."""
    tallest = tile_height(target, vectors)
    if vectors >= widest_tile(target):
        return list(range(tallest, 0, -1))
    return [tallest, tallest - 1, tallest // 2, 1]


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
    the arithmetic units are busy. Each height has a loop of its own and shares the rest, since
    this kernel is the slowest to compile.
    """
    tallest, lanes, vectors = tile_height(k.target, tile.vectors), k.lanes, tile.result_vectors
    heights = _heights(k.target, tile.vectors)
    tail = first_lanes(columns - (vectors - 1) * lanes, lanes)
    bias, zeros = k.stack(vectors * lanes), k.stack(vectors * lanes)
    for v in range(vectors):
        (zeros + v * lanes).store(k.vector(0.0))
    for given in k.either(finish.bias.address != 0):
        for v in range(vectors):
            mask = tail if v == vectors - 1 else None
            value = (finish.bias + v * lanes).load(lanes, mask) if given else k.vector(0.0)
            (bias + v * lanes).store(value)
    tiles = (left.rows + tallest - 1) // tallest
    taller = (left.rows + tiles - 1) // tiles
    streams = _fetch_streams(k, upcoming, tiles * left.runs, bias, tile)
    stretch = _STRETCH // tile.steps
    # A long strip needs few prefetches, so its tiles, the two tallest, also have code without the
    # rest. Their heights are negated to choose it.
    lean = [-tallest, 1 - tallest] if len(streams) > 1 and tile.steps > 1 else []
    is_long, row = streams[0].pace <= _FEW_LINES * _LINE_BYTES, k.variable(0)
    for done in k.range(tiles):
        first = row.value
        fetches = [s._replace(start=s.start + done * left.runs * s.pace) for s in streams]
        count = select(left.rows - first > (taller - 1) * (tiles - done), taller, taller - 1)
        with k.when(left.runs * tile.run > _SHALLOW):
            _prefetch_rows(k, out, first, count, vectors)
            with k.when(finish.addend.first.address != 0):
                _prefetch_rows(k, finish.addend, first, count, vectors)
        choice = count
        for height, lower in pairwise(heights):
            if height > lower + 1:
                choice = select((count > lower) & (count < height), height, choice)
        choice = select(is_long & (choice >= tallest - 1), -choice, choice) if lean else choice
        sums = [[k.variable(k.vector(0.0)) for _ in range(vectors)] for _ in range(tallest)]
        for start, end in _stretches(k, left.runs, stretch, sums, count):
            initial = bias.where(start == 0, zeros)
            for option in k.cases(choice, [*lean, *heights]):
                # A tile that stands in for a lower one repeats the last row.
                real = 1 + max((height for height in heights if height < abs(option)), default=0)
                places = (i if i < real else at_most(count - 1, i) for i in range(abs(option)))
                rows = [left.first + left.starts[first + i] for i in places]
                own = fetches if option > 0 else [fetches[0]._replace(lines=_FEW_LINES)]
                found = _sums(k, rows, left, panel, initial, own, k.range(start, end), tile)
                padded: Iterator[Operand] = chain(*found, repeat(0))
                for total, number in zip(chain(*sums), padded, strict=False):
                    total.value = number
        store_tile(k, sums, out, first, finish, columns < vectors * lanes, tail, count)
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
    runs: Iterator[Vec],
    tile: Tile,
) -> list[list[Vec]]:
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
    for index in runs:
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
        results.append(totals)
    return results


def _stretches(
    k: Kernel, runs: Vec, length: int, sums: Sequence[Sequence[Variable]], count: Vec
) -> Iterator[tuple[Vec, Vec]]:
    """Sums start afresh in each stretch of runs, as rounding errors grow with their length.

    The total so far waits in one place, which so stays in the first-level cache.
    """
    saved, start = k.stack(len(sums) * len(sums[0]) * k.lanes), k.variable(0)
    with k.repeat() as leave_if:
        end = at_most(start.value + length, runs)
        yield start.value, end
        with k.when(start.value > 0):
            for i, total in _roughly(k, sums, count):
                total.value = total.value + (saved + i * k.lanes).load(k.lanes)
        leave_if(end >= runs)
        for i, total in _roughly(k, sums, count):
            (saved + i * k.lanes).store(total.value)
        start.value = end


def _roughly(
    k: Kernel, sums: Sequence[Sequence[Variable]], count: Vec | None
) -> Iterator[tuple[int, Variable]]:
    """Numbers the sums. A single row skips the others; for more, asking would cost as much."""
    first, *others = sums
    yield from enumerate(first)
    with nullcontext() if count is None else k.when(count > 1):
        yield from enumerate(chain(*others), len(first))


def store_tile(
    k: Kernel,
    sums: Sequence[Sequence[Variable]],
    out: Plane,
    first: Vec,
    finish: Finish,
    partial: Vec,
    tail: Vec,
    count: Vec | None = None,
) -> None:
    """Finishes the first `count` rows of `sums`, at least one, or else all."""

    def each(plane: Plane, ends: Plane | None = None) -> Iterator[tuple[Pointer, Variable, bool]]:
        """Tells which vectors are the last of their rows. Those may lie elsewhere, in `ends`."""
        rows = accumulate([plane.stride] * (len(sums) - 1), add, initial=plane.row(first))
        with ExitStack() as guards:
            for i, (row, totals) in enumerate(zip(rows, sums, strict=True)):
                if i and count is not None:
                    guards.enter_context(k.when(count > i))
                for v, total in enumerate(totals):
                    is_last = total is totals[-1]
                    yield ends.row(i) if ends and is_last else row + v * k.lanes, total, is_last

    # Masks are slow on some targets, so only a last vector that needs one gets it.
    with k.when(finish.addend.first.address != 0):
        for masked in k.either(partial):
            for place, total, is_last in each(finish.addend):
                total.value = total.value + place.load(
                    k.lanes, tail if masked and is_last else None
                )
    with k.when(finish.clamps):
        low, high = finish.low.splat(k.lanes), finish.high.splat(k.lanes)
        for _, total in _roughly(k, sums, count):
            total.value = clamp(total.value, low, high)
    if k.target.masks_stores:
        for masked in k.either(partial):
            for place, total, is_last in each(out):
                place.store(total.value, tail if masked and is_last else None)
        return
    ends, aside = out.at(first, (len(sums[0]) - 1) * k.lanes), k.stack(len(sums) * k.lanes)
    either = Plane(aside.where(partial, ends.first), select(partial, k.lanes, out.stride))
    for place, total, _ in each(out, either):
        place.store(total.value)
    with k.when(partial):
        real = count_lanes(tail)
        for row in k.range(len(sums) if count is None else count):
            ends.row(row).store_first((aside + row * k.lanes).load(k.lanes), real)
