"""Exact sums of products of small integers, a 32-bit word of each factor to a lane.

A word holds four bytes where the processor multiplies those exactly, and else two 16-bit numbers.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from bevel.jit.target import Target
from bevel.jit.values import I8, I16, I32, U8, DType, Vec, llvm_type, mangled, select

_VNNI = frozenset({"avx512vnni", "avxvnni"})
# Bytes times weights add up in 16 bits while the weights of each sign total no more than this.
LARGEST_NARROW_SUM = 128

_MADD_BYTES = {4: "ssse3.pmadd.ub.sw.128", 8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}
_MADD_HALVES = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}
_SIGNS = {16: "ssse3.psign.b.128", 32: "avx2.psign.b"}


class Factors(NamedTuple):
    """The types in which `dot` takes inputs and weights, and the instructions that it needs."""

    inputs: DType
    weights: DType
    instructions: int

    @property
    def terms(self) -> int:
        """How many of either a word holds."""
        return 4 // self.inputs.itemsize


NARROW = Factors(U8, I8, 3)
"""PMADDUBSW, which adds two products in 16 bits and saturates, so it needs small weights."""

# Arm without SDOT adds two products in 16 bits, which only weights of -128 could overflow.
_PAIRED_BYTES = Factors(I8, I8, 4)


def has_byte_dot(target: Target) -> bool:
    """Whether one instruction adds the products of four bytes to a lane."""
    return bool({*_VNNI, "dotprod"} & target.features) or target.is_emulated


def has_narrow_dot(target: Target) -> bool:
    """Whether NARROW is the quickest way to multiply bytes."""
    return not (has_byte_dot(target) or target.name.startswith("neon"))


def wide_factors(target: Target) -> Factors:
    """For any 16-bit numbers."""
    return Factors(I16, I16, 4 if target.name.startswith("neon") else 2 - has_byte_dot(target))


def factors_for(target: Target, weights: NDArray[Any]) -> Factors:
    """The quickest exact way to multiply any bytes by these integers, in any order.

    An emulated target has the layout of the processor that it stands for, at its best.
    """
    least, most = int(weights.min()), int(weights.max())
    if has_byte_dot(target) and least >= -128 and most <= 127:
        return Factors(I8 if target.name.startswith("neon") else U8, I8, 1)
    if target.name.startswith("neon") and max(-least, most) <= 127:
        return _PAIRED_BYTES
    is_narrow = has_narrow_dot(target) and 2 * max(-least, most) <= LARGEST_NARROW_SUM
    return NARROW if is_narrow else wide_factors(target)


def dot(sums: Vec, inputs: Vec, weights: Vec, factors: Factors) -> Vec:
    """Adds to each lane of `sums` the products of the numbers in its two words. All are int32."""
    target, bits = sums.function.target, 32 * sums.lanes
    x, w = inputs.bitcast(factors.inputs), weights.bitcast(factors.weights)
    if target.is_emulated:
        return _spelled_out(sums, x, w)
    if not target.is_x86 and factors.instructions > 1:
        return sums + _neon_pairs(x, w)
    if not target.is_x86:
        name = f"aarch64.neon.sdot.{mangled(I32, sums.lanes)}.{mangled(I8, x.lanes)}"
        return call_intrinsic(name, I32, sums, x, w)
    if _VNNI & target.features:
        opcode = "vpdpbusd" if factors.terms == 4 else "vpdpwssd"
        return call_intrinsic(f"x86.avx512.{opcode}.{bits}", I32, sums, inputs, weights)
    if factors == NARROW:
        return narrow_dot(sums, [(inputs, weights)])
    return sums + call_intrinsic(f"x86.{_MADD_HALVES[sums.lanes]}", I32, x, w)


def narrow_dot(sums: Vec, words: Sequence[tuple[Vec, Vec]]) -> Vec:
    """`dot` of several NARROW words of inputs and weights, whose products are widened together."""
    first, *rest = (byte_pairs(x, w) for x, w in words)
    return sums + half_pairs(sum(rest, first))


def byte_pairs(unsigned: Vec, signed: Vec) -> Vec:
    """On x86, the sums of each two neighbouring products of bytes. They saturate at 16 bits."""
    x, w = unsigned.bitcast(U8), signed.bitcast(I8)
    return call_intrinsic(f"x86.{_MADD_BYTES[x.lanes // 4]}", I16, x, w)


def half_pairs(x: Vec) -> Vec:
    """On x86, the sums of each two neighbouring int16s."""
    return call_intrinsic(f"x86.{_MADD_HALVES[x.lanes // 2]}", I32, x, x.like(1))


def with_signs(x: Vec, signs: Vec) -> Vec:
    """On x86, bytes negated where `signs` are negative. Where those are zero, they may be too."""
    name = _SIGNS.get(x.lanes)
    return call_intrinsic(f"x86.{name}", I8, x, signs) if name else select(signs < 0, -x, x)


def _neon_pairs(x: Vec, w: Vec) -> Vec:
    """The int32 sum of each word's products. Left to itself, LLVM takes twice the instructions."""
    wide, half = I16 if x.dtype == I8 else I32, x.lanes // 2
    # If LLVM saw that both halves of `x` are equal, it would take a register to split each `w`.
    x = x.derived(f'call {x.type} asm "", "=w,0"({x.typed})')
    parts = range(half), range(half, x.lanes)
    low, high = (x.shuffle(part).to(wide) * w.shuffle(part).to(wide) for part in parts)
    pairs = call_intrinsic(f"aarch64.neon.addp.{mangled(wide, half)}", wide, low, high)
    if wide == I32:
        return pairs
    return call_intrinsic(f"aarch64.neon.saddlp.{mangled(I32, 4)}.{mangled(I16, 8)}", I32, pairs)


def _spelled_out(sums: Vec, x: Vec, w: Vec) -> Vec:
    products, terms = x.to(I32) * w.to(I32), x.lanes // sums.lanes
    return sum((products.shuffle(range(i, x.lanes, terms)) for i in range(terms)), sums)


def call_intrinsic(name: str, dtype: DType, *args: Vec) -> Vec:
    """An intrinsic whose result is as wide as its first argument."""
    function, lanes = args[0].function, args[0].lanes * args[0].dtype.itemsize // dtype.itemsize
    typed = [(arg.type, arg.ref) for arg in args]
    ref = function.external(llvm_type(dtype, lanes), f"llvm.{name}", typed)
    return Vec(function, ref, dtype, lanes)
