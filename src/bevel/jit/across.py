"""Operations across the lanes of vectors."""

from collections.abc import Callable, Sequence

from bevel.jit.values import BOOL, I32, I64, Vec


def fold_lanes(x: Vec, combine: Callable[[Vec, Vec], Vec]) -> Vec:
    """Combines all lanes into a scalar, halving the vector each time."""
    while x.lanes > 2:
        half = x.lanes // 2
        x = combine(x.shuffle(range(half)), x.shuffle(range(half, x.lanes)))
    return combine(x.lane(0), x.lane(1)) if x.lanes == 2 else x


def fold_each(vectors: Sequence[Vec], combine: Callable[[Vec, Vec], Vec]) -> Vec:
    """`fold_lanes` of each of four vectors, in a lane of the result."""
    lanes = vectors[0].lanes

    def merged(a: Vec, b: Vec, picks: Sequence[Sequence[int]]) -> Vec:
        """Each four lanes are shuffled alike, which every target does quickly."""
        fours = range(0, lanes, 4)
        return combine(*(a.shuffle([n + i for n in fours for i in pick], b) for pick in picks))

    zips = (0, lanes, 1, lanes + 1), (2, lanes + 2, 3, lanes + 3)
    halves = (0, 1, lanes, lanes + 1), (2, 3, lanes + 2, lanes + 3)
    x = merged(merged(vectors[0], vectors[1], zips), merged(vectors[2], vectors[3], zips), halves)
    while x.lanes > 4:
        x = combine(x.shuffle(range(x.lanes // 2)), x.shuffle(range(x.lanes // 2, x.lanes)))
    return x


def sum_lanes(x: Vec) -> Vec:
    return fold_lanes(x, Vec.__add__)


def count_lanes(condition: Vec) -> Vec:
    return sum_lanes(condition.to(I32)).to(I64)


def any_lane(condition: Vec) -> Vec:
    name = f"llvm.vector.reduce.or.v{condition.lanes}i1"
    ref = condition.function.external("i1", name, [(condition.type, condition.ref)])
    return Vec(condition.function, ref, BOOL)


def sum_neighbours(vectors: Sequence[Vec], count: int) -> list[Vec]:
    """Sums each `count` (a power of two) neighbouring lanes, into as few vectors as hold them."""
    if count == 1:
        return list(vectors)
    even, odd = (range(start, 2 * vectors[0].lanes, 2) for start in (0, 1))
    pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
    return sum_neighbours([a.shuffle(even, b) + a.shuffle(odd, b) for a, b in pairs], count // 2)


def transpose(rows: Sequence[Vec]) -> list[Vec]:
    """Transposes a square of vectors, by swapping ever larger blocks across the diagonal."""
    rows, size, block = list(rows), len(rows), 1
    while block < size:
        low = [i - block + size if i & block else i for i in range(size)]
        high = [i + size if i & block else i + block for i in range(size)]
        for i in range(size):
            if not i & block:
                a, b = rows[i], rows[i + block]
                rows[i], rows[i + block] = a.shuffle(low, b), a.shuffle(high, b)
        block *= 2
    return rows


def interleave(vectors: Sequence[Vec]) -> Vec:
    """One long vector, in which up to four take turns."""
    count, lanes = len(vectors), vectors[0].lanes
    first, second = vectors[0], vectors[-1]
    if count > 2:
        first, second = (
            vectors[i].shuffle(range(2 * lanes), vectors[j]) for i, j in ((0, 1), (2, -1))
        )
    return first.shuffle([i % count * lanes + i // count for i in range(count * lanes)], second)
