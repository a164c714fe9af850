"""Transcendental functions on float64 vectors, with the C library's special cases.

Exp, log, sin and cos are within 1 ulp, erfc within 5, and the others within 3. The series are
Taylor's, but those of the error function are Chebyshev fits.
"""

import math
from collections.abc import Callable

from bevel.jit.libm import libm_where
from bevel.jit.values import F64, U64, Vec, at_most, clamp, fma, intrinsic, select
from bevel.jit.vector_math import polynomial

# Each but the last piece has few enough bits that its product with a count of them is exact.
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
_RIGHT_ANGLE = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21)
_MOST_RIGHT_ANGLES = 2.0**20
_ROUNDER = 1.5 * 2**52  # Adding this leaves the nearest integer in the low bits.
_ROOT_HALF_BITS, _ONE_BITS = 0x3FE6A09E667F3BCD, 1023 << 52
# Beyond this, 1 is nothing beside the square.
_HUGE = 2.0**28

_EXP = tuple(1 / math.factorial(n) for n in range(2, 14))
_LOG = tuple(2 / n for n in range(3, 23, 2))
_SINH = tuple(1 / math.factorial(n) for n in range(3, 21, 2))
_COSH = tuple(1 / math.factorial(n) for n in range(4, 18, 2))
# erf(x) / x - 1 by x**2, up to 1.
_ERF = (
    *(0.12837916709551256, -0.3761263890318354, 0.11283791670945006),
    *(-0.02686617064323777, 0.0052239776071164225, -0.0008548325975389692),
    *(0.00012055294904839707, -1.492473690741966e-05, 1.6447424703317362e-06),
    *(-1.6208483801871705e-07, 1.3720064546777686e-08, -7.795898827002142e-10),
)
# erfc(x) * exp(x**2) * (1 + 2 x) by (x - 4) / (x + 4), up to x = 28.
_ERFC = (
    *(1.2329951186255526, -0.1396211168405629, 0.01537965210262074),
    *(0.06809705425473732, -0.10103906603635213, 0.09373283499679412),
    *(-0.06633036581152939, 0.03716751556249286, -0.016197734059115006),
    *(0.005031969755895426, -0.00075777334141333, -0.00019925550755614952),
    *(0.000150622243948303, -2.4403169244974074e-05, -1.1224789135154701e-05),
    *(5.7178872846321855e-06, 3.0135049944875397e-07, -8.351619688696847e-07),
    *(6.270727157198311e-08, 1.1534943745754157e-07, -7.71541861441783e-09),
    *(-1.3670989863347383e-08, -1.8206098680308682e-09),
)


def _exp_parts(x: Vec, extra: Vec | None = None) -> tuple[Vec, Vec]:
    """(q, n) with exp(x + extra) = (1 + q) * 2**n, for a small `extra`."""
    n = fma(x, 1 / math.log(2), _ROUNDER) - _ROUNDER
    high, low = fma(n, -_LN2_HIGH, x), n * -_LN2_LOW if extra is None else fma(n, -_LN2_LOW, extra)
    rest = high + low
    return high + fma(rest * rest, polynomial(rest, _EXP), low), n


def _power_of_two(n: Vec) -> Vec:
    return ((n + (_ROUNDER + 1023)).bitcast(U64) << 52).bitcast(F64)


def _scaled(x: Vec, n: Vec) -> Vec:
    """x * 2**n. Scaling in two halves reaches both subnormals and infinity."""
    half = intrinsic("floor", n * 0.5)
    return x * _power_of_two(half) * _power_of_two(n - half)


def exp(x: Vec) -> Vec:
    excess, n = _exp_parts(clamp(x, -746.0, 710.0))
    return _scaled(1 + excess, n)


def _half_exp(size: Vec) -> Vec:
    excess, n = _exp_parts(at_most(size, 711.0))
    return _scaled(1 + excess, n - 1)


def cosh(x: Vec) -> Vec:
    half = _half_exp(abs(x))
    return half + 0.25 / half


def sinh(x: Vec) -> Vec:
    size, square = abs(x), x * x
    half, near = _half_exp(size), fma(size * square, polynomial(square, _SINH), size)
    return intrinsic("copysign", select(size < 1, near, half - 0.25 / half), x)


def tanh(x: Vec) -> Vec:
    excess, n = _exp_parts(at_most(abs(x), 20.0) * 2)
    scale = _power_of_two(n)
    return intrinsic("copysign", fma(excess, scale, scale - 1) / fma(excess, scale, scale + 1), x)


def _log(x: Vec, doublings: Vec, extra: Vec | float) -> Vec:
    """log(x * 2**doublings) + extra, for a normal x. The mantissa 1 + f lies round 1."""
    bits = x.bitcast(U64)
    biased = (bits + (_ONE_BITS - _ROOT_HALF_BITS)) >> 52
    f = (bits + _ONE_BITS - (biased << 52)).bitcast(F64) - 1
    n = (biased | x.like(_ROUNDER).bitcast(U64)).bitcast(F64) - (_ROUNDER + 1023) + doublings
    ratio, half_square = f / (2 + f), f * f * 0.5
    square = ratio * ratio
    small = fma(ratio, fma(square, polynomial(square, _LOG), half_square), fma(n, _LN2_LOW, extra))
    result = select(x < math.inf, fma(n, _LN2_HIGH, f - (half_square - small)), x)
    return select(x <= 0, select(x == 0, x.like(-math.inf), math.nan), result)


def log(x: Vec) -> Vec:
    tiny = x < 2.0**-1022
    return _log(select(tiny, x * 2.0**54, x), select(tiny, x.like(-54), 0), 0.0)


def _log1p(x: Vec, doublings: Vec) -> Vec:
    """Adds back what rounding 1 + x lost."""
    rounded = 1 + x
    return _log(rounded, doublings, (x - (rounded - 1)) / rounded)


def _area(size: Vec, less_one: Vec) -> Vec:
    """log(1 + less_one), which for a huge size is log(2 size)."""
    huge = size > _HUGE
    return _log1p(select(huge, size - 1, less_one), select(huge, size.like(1), 0))


def asinh(x: Vec) -> Vec:
    size, square = abs(x), x * x
    less_one = size + square / (1 + intrinsic("sqrt", 1 + square))
    return intrinsic("copysign", _area(size, less_one), x)


def acosh(x: Vec) -> Vec:
    over = x - 1
    less_one = over + intrinsic("sqrt", fma(over, over, over + over))
    return select(x < 1, math.nan, _area(x, less_one))


def atanh(x: Vec) -> Vec:
    size = abs(x)
    return intrinsic("copysign", _log1p((size + size) / (1 - size), x.like(0)) * 0.5, x)


def _circular(name: str, x: Vec, choose: Callable[[Vec, Vec, Vec], Vec]) -> Vec:
    """`choose(sine, cosine, count)` is given those of x less a count of right angles.

    The C library takes the few angles for which 119 bits of pi are not enough.
    """
    shifted = fma(x, 2 / math.pi, _ROUNDER)
    n = shifted - _ROUNDER
    first, second = fma(n, -_RIGHT_ANGLE[0], x), n * _RIGHT_ANGLE[1]
    high = first - second
    low = fma(n, -_RIGHT_ANGLE[2], first - high - second)
    angle = high + low
    low, square = high - angle + low, -(angle * angle)
    sine = angle + fma(angle * square, polynomial(square, _SINH[:-1]), fma(low * 0.5, square, low))
    rough = fma(square, 0.5, 1)
    lost = fma(square, 0.5, 1 - rough) - angle * low
    cosine = rough + fma(square * square, polynomial(square, _COSH), lost)
    result = choose(select(x == 0, x, sine), cosine, shifted.bitcast(U64))
    is_hard = (abs(n) >= _MOST_RIGHT_ANGLES) | (abs(angle) < abs(n) * 2.0**-60)
    return libm_where(is_hard, name, [x], result)


def _turned(sine: Vec, cosine: Vec, count: Vec) -> Vec:
    size = select(count & 1 == 0, sine, cosine)
    return (size.bitcast(U64) ^ (count & 2) << 62).bitcast(F64)


def sin(x: Vec) -> Vec:
    return _circular("sin", x, _turned)


def cos(x: Vec) -> Vec:
    return _circular("cos", x, lambda sine, cosine, count: _turned(sine, cosine, count + 1))


def tan(x: Vec) -> Vec:
    return _circular("tan", x, lambda s, c, count: _turned(s, c, count) / _turned(s, c, count + 1))


def _tail(size: Vec) -> Vec:
    """erfc of a number that is not negative. The square of its high half is exact."""
    size = at_most(size, 28.0)
    high = (size.bitcast(U64) & -(1 << 27)).bitcast(F64)
    excess, n = _exp_parts(-high * high, (high - size) * (high + size))
    factor = polynomial((size - 4) / (size + 4), _ERFC) / fma(size, 2, 1)
    return _scaled(fma(factor, excess, factor), n)


def erfc(x: Vec) -> Vec:
    tail = _tail(abs(x))
    return select(x < 0, 2 - tail, tail)


def erf(x: Vec) -> Vec:
    size = abs(x)
    near = fma(size, polynomial(x * x, _ERF), size)
    return intrinsic("copysign", select(size < 1, near, 1 - _tail(at_most(size, 6.0))), x)
