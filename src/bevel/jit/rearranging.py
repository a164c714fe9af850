"""Shuffles of whole vectors whose elements may be of any width."""

from collections.abc import Sequence

from bevel.jit.values import Vec


def transpose_narrow(rows: Sequence[Vec]) -> list[Vec]:
    """Transposes a square by zipping rows together, which takes one instruction on 16 bytes."""
    size, half = len(rows), len(rows) // 2
    zips = [[start + i // 2 + i % 2 * size for i in range(size)] for start in (0, half)]
    for _ in range(half.bit_length()):
        rows = [rows[i].shuffle(order, rows[i + half]) for i in range(half) for order in zips]
    return list(rows)


def join(vectors: Sequence[Vec]) -> Vec:
    """One long vector that starts with these, one after another."""
    while len(vectors) > 1:
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
        vectors = [a.shuffle(range(2 * a.lanes), b) for a, b in pairs]
    return vectors[0]
