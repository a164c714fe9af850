"""Floats rounded to bytes, which is how a quantized layer ends."""

from collections.abc import Callable

from bevel.jit.dot import call_intrinsic
from bevel.jit.values import I8, I16, I32, U8, DType, Vec, at_least, at_most, constant, intrinsic

# Adding this leaves the nearest integer in the low bits.
_ROUNDER = 1.5 * 2**23
_TO_INTEGERS = {4: "sse2.cvtps2dq", 8: "avx.cvt.ps2dq.256", 16: "avx512.mask.cvtps2dq.512"}
_PACK = {4: "sse2.pack{}.128", 8: "avx2.pack{}", 16: "avx512.pack{}.512"}
_CURRENT_ROUNDING = 4


def byte_rounder(zero: Vec, low: Vec, high: Vec, dtype: DType) -> Callable[[Vec], Vec]:
    """Gives `clamp(round(x) + zero, low, high)`, for an `x` as long as one, two or four vectors.

    The three scalars are floats that `dtype` holds. Ties go to even, and NaN gives `low`.
    """
    target, shift, least = zero.function.target, zero.to(I32), low.to(I32).to(dtype)
    lanes, bottom, top = target.lanes, low - zero, high - zero

    def by_adding(x: Vec) -> Vec:
        steps = (at_most(at_least(bottom, x), top) + _ROUNDER).bitcast(I32)
        return steps.to(dtype) + shift.to(dtype)

    def packed(name: str, narrower: DType, first: Vec, second: Vec) -> Vec:
        return call_intrinsic("x86." + _PACK[lanes].format(name), narrower, first, second)

    def by_packing(x: Vec) -> Vec:
        # NaN and what is far too low convert to the least integer, and each packing saturates.
        floats = [x.shuffle(range(start, start + lanes)) for start in range(0, x.lanes, lanes)]
        words = [_nearest_integers(at_most(part, top)) for part in floats]
        pairs = [words[i : i + 2] for i in range(0, len(words), 2)]
        halves = [
            intrinsic("sadd.sat", packed("ssdw", I16, pair[0], pair[-1]), shift.to(I16))
            for pair in pairs
        ]
        mixed = packed({U8: "uswb", I8: "sswb"}[dtype], dtype, halves[0], halves[-1]).bitcast(I32)
        # Packing works within each 128 bits.
        order = [start + i for i in range(len(floats)) for start in range(0, lanes, 4)]
        ordered = mixed.shuffle(order) if len(order) > 1 else mixed.lane(0)
        return at_least(ordered.bitcast(dtype), least)

    return by_packing if target.is_x86 and not target.is_emulated else by_adding


def _nearest_integers(x: Vec) -> Vec:
    masking = ((0, I32, x.lanes), (-1, I16), (_CURRENT_ROUNDING, I32)) if x.lanes == 16 else ()
    options = (constant(x.function, *option) for option in masking)
    return call_intrinsic("x86." + _TO_INTEGERS[x.lanes], I32, x, *options)
