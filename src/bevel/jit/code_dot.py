"""Exact sums of products of signed bytes, within ±127, and unsigned codes of 2, 4 or 8 bits.

A lane holds a word of four of each, as in `dot`. Where no instruction adds their products to 32
bits, those of up to eight words add up in 16, which codes of four bits cannot overflow.
"""

from typing import Literal, NamedTuple

from bevel.jit.across import sum_neighbours
from bevel.jit.dot import Factors, byte_pairs, dot, half_pairs, has_byte_dot, with_signs
from bevel.jit.target import Target
from bevel.jit.values import I8, I16, I32, U8, Vec


class CodeDot(NamedTuple):
    """An instruction adds up the products of a word (VNNI, SDOT), of a pair, or a single one.

    Codes are multiplied less `offset`, where they must fit a signed byte.
    """

    form: Literal["words", "pairs", "singles"]
    offset: int

    @staticmethod
    def of(target: Target, bits: int) -> "CodeDot":
        is_arm, offset = target.name.startswith("neon"), 128 if bits == 8 else 0
        if has_byte_dot(target):
            return CodeDot("words", offset if is_arm else 0)
        return CodeDot("singles" if is_arm else "pairs", offset)

    @property
    def registers(self) -> int:
        """That a partial sum takes."""
        return 2 if self.form == "singles" else 1

    def prepared(self, codes: Vec) -> Vec:
        return codes ^ 0x80808080 if self.offset else codes

    def add(self, partial: Vec | None, inputs: Vec, codes: Vec) -> Vec:
        """Adds the products of one word to a partial sum, or starts one. `codes` are `prepared`."""
        if self.form == "words":
            is_arm = inputs.function.target.name.startswith("neon")
            start = inputs.like(0) if partial is None else partial
            return dot(start, codes, inputs, Factors(I8 if is_arm else U8, I8, 1))
        x, w = inputs.bitcast(I8), codes.bitcast(I8)
        if self.form == "singles":
            products = x.to(I16) * w.to(I16)
        else:
            # The first factor is unsigned, so the codes' signs move to the second.
            products = byte_pairs(abs(w), with_signs(x, w)) if self.offset else byte_pairs(w, x)
        products = self.total(products) if self.offset else products
        total = products if partial is None else partial + products
        return _settled(total) if self.form == "pairs" else total

    def total(self, partial: Vec) -> Vec:
        """As an int32 for each lane."""
        if partial.dtype == I32:
            return partial
        if self.form == "pairs":
            return half_pairs(partial)
        lanes = partial.lanes // 2
        even, odd = (partial.shuffle(range(i, partial.lanes, 2)).to(I32) for i in (0, 1))
        pairs = even + odd
        halves = [pairs.shuffle(range(i, i + lanes // 2)) for i in (0, lanes // 2)]
        return sum_neighbours(halves, 2)[0]


def _settled(x: Vec) -> Vec:
    """Hides how `x` was made. LLVM would add a chain's terms in pairs, and run out of registers."""
    return x.derived(f'call {x.type} asm "", "=v,0"({x.typed})')
