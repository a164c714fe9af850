"""Functions of float32 vectors that need float64 inside. Each is within 1 ulp."""

import math

from bevel.jit.values import F32, F64, I64, Vec, clamp, fma, intrinsic, select
from bevel.jit.vector_math import polynomial

# 2 / pi in pieces of 28 bits, so that a float32 times a piece is exact.
_TWO_OVER_PI = (0xA2F9836, 0xE4E4415, 0x29FC275, 0x7D1F534, 0xDDC0DB6, 0x295993C, 0x439041F)
_SINE = tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(7))
_EXP = tuple(1 / math.factorial(n) for n in range(10))
_ATANH = tuple(1 / (2 * n + 1) for n in range(7))
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD
_ROUNDER = 1.5 * 2**52  # Adding this leaves the nearest integer in the low bits.


def _fraction(x: Vec) -> Vec:
    return x - intrinsic("roundeven", x)


def _turns(x: Vec) -> Vec:
    """x / 2 pi less some whole number, accurate for an x of any size."""
    wide = x.to(F64)
    first, *rest = (
        _fraction(wide * math.ldexp(piece, -28 * place - 2))
        for place, piece in enumerate(_TWO_OVER_PI, 1)
    )
    return sum(rest, first)


def sine_of_turns(turns: Vec) -> Vec:
    turns = _fraction(turns)
    mirrored = intrinsic("copysign", 0.5, turns) - turns
    angle = select(abs(turns) > 0.25, mirrored, turns) * math.tau
    return angle * polynomial(angle * angle, _SINE)


def sin(x: Vec) -> Vec:
    return select(x == 0, x, sine_of_turns(_turns(x)).to(F32))


def cos(x: Vec) -> Vec:
    return sine_of_turns(_turns(x) + 0.25).to(F32)


def tan(x: Vec) -> Vec:
    turns = _turns(x)
    return select(x == 0, x, (sine_of_turns(turns) / sine_of_turns(turns + 0.25)).to(F32))


def _log(x: Vec) -> Vec:
    """Of a positive, finite float64: 2 atanh((m - 1) / (m + 1)) for its mantissa m."""
    bits = x.bitcast(I64)
    exponent = (bits - _ROOT_HALF_BITS) >> 52
    mantissa = (bits - (exponent << 52)).bitcast(F64)
    ratio = (mantissa - 1) / (mantissa + 1)
    return fma(exponent.to(F64), math.log(2), 2 * ratio * polynomial(ratio * ratio, _ATANH))


def _exp(x: Vec) -> Vec:
    """Of a float64, as far as a float32 can tell."""
    x = clamp(x, -200.0, 200.0)
    shifted = fma(x, 1 / math.log(2), _ROUNDER)
    scale = ((shifted.bitcast(I64) + 1023) << 52).bitcast(F64)
    return polynomial(fma(shifted - _ROUNDER, -math.log(2), x), _EXP) * scale


def power(x: Vec, y: Vec) -> Vec:
    """With the special cases of C's `pow`."""
    size = abs(x)
    logarithm = select(size < math.inf, _log(size.to(F64)), size.to(F64))
    result = _exp(select(size == 0, -math.inf, logarithm) * y.to(F64)).to(F32)
    result = select((y == 0) | (x == 1) | ((size == 1) & (y == y)), 1.0, result)
    whole = intrinsic("floor", y) == y
    odd = whole & (intrinsic("floor", y * 0.5) != y * 0.5)
    result = select(odd, intrinsic("copysign", result, x), result)
    return select((x < 0) & (size < math.inf) & ~whole, math.nan, result)
