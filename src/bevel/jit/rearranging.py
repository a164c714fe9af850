"""Shuffles of whole vectors whose elements may be of any width."""

from collections.abc import Sequence

from bevel.jit.values import I16, I32, U8, DType, Vec


def transpose_narrow(rows: Sequence[Vec]) -> list[Vec]:
    """Transposes a square by zipping rows together, which takes one instruction on 16 bytes."""
    size, half = len(rows), len(rows) // 2
    zips = [[start + i // 2 + i % 2 * size for i in range(size)] for start in (0, half)]
    for _ in range(half.bit_length()):
        rows = [rows[i].shuffle(order, rows[i + half]) for i in range(half) for order in zips]
    return list(rows)


def zip_bytes(rows: Sequence[Vec]) -> list[Vec]:
    """Four registers of bytes, as four of words that each have a byte from every row.

    Zipping is quick only within each 16 bytes, so each row is first put in an order to suit.
    """
    lanes, target = rows[0].lanes // 4, rows[0].function.target
    if lanes > 4:
        order = [i // 4 + i % 4 * (lanes // 4) for i in range(lanes)]
        rows = [row.bitcast(I32).shuffle(order) for row in rows]
        if not target.is_emulated:  # LLVM would merge the steps into dearer ones.
            rows = [x.derived(f'call {x.type} asm "", "=v,0"({x.typed}) readnone') for x in rows]

    def zipped(a: Vec, b: Vec, dtype: DType) -> list[Vec]:
        a, b, each = a.bitcast(dtype), b.bitcast(dtype), 16 // dtype.itemsize
        low = [i // each * each + i % each // 2 + i % 2 * a.lanes for i in range(a.lanes)]
        return [a.shuffle([i + half for i in low], b) for half in (0, each // 2)]

    pairs = zip(zipped(rows[0], rows[1], U8), zipped(rows[2], rows[3], U8), strict=True)
    return [words.bitcast(I32) for a, b in pairs for words in zipped(a, b, I16)]


def join(vectors: Sequence[Vec]) -> Vec:
    """One long vector that starts with these, one after another."""
    while len(vectors) > 1:
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
        vectors = [a.shuffle(range(2 * a.lanes), b) for a, b in pairs]
    return vectors[0]
