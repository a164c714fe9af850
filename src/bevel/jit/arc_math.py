"""The inverse circular functions on float32 and float64 vectors, each within 2 ulp.

The coefficients are Chebyshev fits of (f(x) - x) / x**3, as a function of x**2.
"""

import math

import numpy as np

from bevel.jit.values import F32, F64, Vec, fma, intrinsic, select
from bevel.jit.vector_math import polynomial

_ASIN = {
    F32: (
        *(0.166666663, 0.0750009454, 0.0445994015, 0.0311006627, 0.0171492384),
        0.0336908472,
    ),
    F64: (
        *(0.16666666666666669, 0.07499999999998433, 0.04464285714635543),
        *(0.030381944138531247, 0.02237217294214989, 0.017352392720869973),
        *(0.013971212973552933, 0.011479177415184906, 0.01032281435018578),
        *(0.005457506718640358, 0.01740087944269402, -0.014851887071247204),
        0.028757851367421566,
    ),
}
_ATAN = {
    F32: (
        *(-0.333333317, 0.199997393, -0.142785687, 0.110337641, -0.0865688043),
        *(0.0625016944, -0.035871539, 0.0135077714, -0.00238699732),
    ),
    F64: (
        *(-0.3333333333333333, 0.19999999999999554, -0.14285714285648404),
        *(0.11111111107234799, -0.09090908969557403, 0.07692305354678655),
        *(-0.06666636435777692, 0.05882074956371294, -0.05261265735709454),
        *(0.04752086773576656, -0.04308119655330471, 0.03872640214042632),
        *(-0.033750132001619734, 0.027567942297344678, -0.020238706986393518),
        *(0.012756172907694298, -0.006575683344151699, 0.002622977891906089),
        *(-0.0007518472526973822, 0.0001368724853148122, -1.1832505417555694e-05),
    ),
}
_RIGHT_ANGLE = math.pi / 2
# What rounding a right angle to each type loses.
_REST = {F32: _RIGHT_ANGLE - float(np.float32(_RIGHT_ANGLE)), F64: math.cos(_RIGHT_ANGLE)}


def _small_arcsine(x: Vec) -> tuple[Vec, Vec, Vec]:
    """(far, a, b) such that a + b is asin(|x|), or if `far`, half of acos(|x|)."""
    size = abs(x)
    far = size > 0.5
    square = select(far, fma(size, -0.5, 0.5), x * x)
    root = select(far, intrinsic("sqrt", square), size)
    return far, root, root * square * polynomial(square, _ASIN[x.dtype])


def asin(x: Vec) -> Vec:
    far, root, excess = _small_arcsine(x)
    complement = fma(root, -2, _RIGHT_ANGLE) + fma(excess, -2, _REST[x.dtype])
    return intrinsic("copysign", select(far, complement, root + excess), x)


def acos(x: Vec) -> Vec:
    """Each of the three ranges is some right angles and a multiple of the small arcsine."""
    far, root, excess = _small_arcsine(x)
    sign = intrinsic("copysign", 1, x)
    angles, factor = select(far, 1 - sign, 1), select(far, sign + sign, -sign)
    return fma(
        angles, _RIGHT_ANGLE, fma(factor, root, fma(factor, excess, angles * _REST[x.dtype]))
    )


def atan(x: Vec) -> Vec:
    size = abs(x)
    far = size > 1
    small = select(far, -1 / size, size)
    square = small * small
    excess = polynomial(square, _ATAN[x.dtype]) * square
    angle = small + fma(small, excess, select(far, x.like(_REST[x.dtype]), 0))
    return intrinsic("copysign", angle + select(far, x.like(_RIGHT_ANGLE), 0), x)
