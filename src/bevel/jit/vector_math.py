"""Transcendental functions on float32 vectors. Coefficients are minimax fits.

NaN gives NaN, and infinities give the function's limit. Tests hold the errors stated here.
"""

import math
from collections.abc import Sequence

from bevel.jit.values import F32, I32, Vec, at_least, clamp, fma, select

_LN2_HIGH = 0.693359375  # Few enough bits that its product with an exponent is exact.
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23  # Adding this leaves the nearest integer in the low bits.
_BIAS = 127

_EXP = (1.0, 1.0, 0.499999934, 0.166665205, 0.0416683899, 0.00836873557, 0.00138145598)
_LOG = (
    *(0.333333317, -0.250008211, 0.200012273, -0.166233535),
    *(0.142017435, -0.131602077, 0.127616993, -0.0763458487),
)
_ERF_TOP = (1.12837915, 0.190406901, 0.0527487866, 0.0037656372, 2.84883457e-4, 2.05008757e-6)
_ERF_BOTTOM = (1.0, 0.502076463, 0.114109297, 0.014969257, 0.00116254093, 3.80917562e-5)
_TANH_TOP = (1.0, 0.133810273, 0.00349559005, 2.06091124e-5, 1.33547e-8)
_TANH_BOTTOM = (1.0, 0.467143429, 0.0258769896, 3.2856379e-4, 7.77657476e-7)


def polynomial(x: Vec, coefficients: Sequence[float]) -> Vec:
    """Horner's rule; the constant term comes first."""
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = fma(result, x, coefficient)
    return result


def _exp_parts(x: Vec, bias: int, sign: int = 1) -> tuple[Vec, Vec]:
    """(m, n + bias) with exp(sign * x) = m * 2**n. Only the low 22 bits of the second count."""
    shifted = fma(x, sign / math.log(2), _ROUNDER + bias)
    n = shifted - (_ROUNDER + bias)
    rest = fma(n, -sign * _LN2_LOW, fma(n, -sign * _LN2_HIGH, x))
    return polynomial(rest, [c * sign**i for i, c in enumerate(_EXP)]), shifted.bitcast(I32)


def _power_of_two(biased: Vec) -> Vec:
    return (biased << 23).bitcast(F32)


def exp(x: Vec) -> Vec:
    """Within 2 ulp. Scaling in two halves reaches both subnormals and infinity."""
    mantissa, n = _exp_parts(clamp(x, -104.0, 89.0), 2 * _BIAS)
    half = n >> 1
    return mantissa * _power_of_two(half) * _power_of_two(n - half)


def exp_negative(x: Vec) -> Vec:
    """exp for x <= 0, quicker. Results below 1e-38 become 0."""
    mantissa, n = _exp_parts(at_least(x, -88.0), _BIAS)
    return mantissa * _power_of_two(n)


def log(x: Vec) -> Vec:
    """Within 2 ulp, from x = 2**e * (1 + f) with 1 + f between 1/sqrt(2) and sqrt(2)."""
    tiny = x < 2.0**-126
    bits = select(tiny, x * 2.0**24, x).bitcast(I32)
    exponent = (bits - 0x3F3504F3) >> 23
    f = (bits - (exponent << 23)).bitcast(F32) - 1
    e = exponent.to(F32) - select(tiny, 24.0, 0.0)
    small = fma(f * f, fma(f, polynomial(f, _LOG), -0.5), e * _LN2_LOW)
    result = select(x < math.inf, fma(e, _LN2_HIGH, f + small), x)
    return select(x <= 0, select(x == 0, -math.inf, math.nan), result)


def _odd_ratio(x: Vec, top: Sequence[float], bottom: Sequence[float], limit: float) -> Vec:
    """Both fits pass 1 before `limit`, so clamping makes them saturate exactly."""
    x = clamp(x, -limit, limit)
    square = x * x
    return clamp(x * polynomial(square, top) / polynomial(square, bottom), -1.0, 1.0)


def erf(x: Vec) -> Vec:
    """Relative error under 5e-7."""
    return _odd_ratio(x, _ERF_TOP, _ERF_BOTTOM, 4.5)


def tanh(x: Vec) -> Vec:
    """Relative error under 5e-7."""
    return _odd_ratio(x, _TANH_TOP, _TANH_BOTTOM, 11.0)


def sigmoid(x: Vec) -> Vec:
    """Relative error under 3e-7 down to 1e-38. At the lower limit, the power is infinite."""
    mantissa, n = _exp_parts(clamp(x, -88.7, 87.0), _BIAS, -1)
    return 1 / fma(mantissa, _power_of_two(n), 1.0)
