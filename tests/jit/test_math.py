"""The error bounds that the vector functions state, against float64."""

import math

import numpy as np
import pytest

from bevel.backends.cpu.kernels.functions import FUNCTIONS, gelu
from bevel.jit import double_math, vector_math, wide_math
from tests.jit.support import mapped
from tests.support.guarded import each_target

erf, erfc = (np.vectorize(f, otypes=[float]) for f in (math.erf, math.erfc))
# Every exponent, with both signs, and then densely where the functions bend.
X = np.concatenate(
    [
        np.arange(0, 1 << 32, 40_009).astype("u4").view("f4"),
        np.linspace(-20, 20, 50_001, dtype="f4"),
    ]
)
X = np.concatenate([X[np.isfinite(X)], np.float32([0, -0.0, np.inf, -np.inf, np.nan])])


def errors(target, function, reference, *arguments):
    """The absolute errors and the true values, where those are finite. The rest must be exact."""
    actual = mapped(target, function, *arguments)
    with np.errstate(all="ignore"):
        expected = reference(*(x.astype(float) for x in arguments))
        rounded = expected.astype("f4")
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    return np.abs(actual[finite] - expected[finite]), np.abs(rounded[finite])


@each_target
@pytest.mark.parametrize(
    ("function", "reference", "ulps"),
    [
        (vector_math.exp, np.exp, 2),
        (vector_math.log, np.log, 2),
        (wide_math.sin, np.sin, 1),
        (wide_math.cos, np.cos, 1),
        (wide_math.tan, np.tan, 1),
        *((FUNCTIONS[f"A{f}"].compute, getattr(np, f"arc{f}"), 2) for f in ("sin", "cos", "tan")),
        (FUNCTIONS["Sinh"].compute, np.sinh, 0.501),
        (FUNCTIONS["Acosh"].compute, np.arccosh, 0.501),
    ],
)
def test_units_in_the_last_place(target, function, reference, ulps):
    error, size = errors(target, function, reference, X)
    assert np.all(error <= ulps * np.spacing(size).astype(float))


@each_target
def test_power(target):
    random = np.random.default_rng(0)
    for y in (random.normal(0, 2, X.size), random.integers(-9, 9, X.size), random.permutation(X)):
        error, size = errors(target, wide_math.power, np.power, X, y.astype("f4"))
        assert np.all(error <= np.spacing(size))


@each_target
@pytest.mark.parametrize(
    ("function", "reference", "bound"),
    [
        (vector_math.erf, erf, 5e-7),
        (vector_math.tanh, np.tanh, 5e-7),
        (vector_math.sigmoid, lambda x: 1 / (1 + np.exp(-x)), 3e-7),
    ],
)
def test_relative_errors(target, function, reference, bound):
    error, size = errors(target, function, reference, X)
    assert np.all(error <= bound * size + 1.2e-38)


@each_target
def test_the_quicker_exp_of_negative_numbers(target):
    error, size = errors(target, vector_math.exp_negative, np.exp, -np.abs(X))
    assert np.all(error <= 2 * np.spacing(size) + 1.2e-38)


def exact_gelu(x):
    return gelu(x, approximate="none")


@each_target
def test_gelu_keeps_the_digits_of_its_tail(target):
    x = X[np.isfinite(X)]
    error, size = errors(target, exact_gelu, lambda x: x / 2 * erfc(-x / math.sqrt(2)), x)
    assert np.all(error <= 2e-7 * np.abs(x) + 1e-44)
    assert np.all((error <= 2e-4 * size + 1e-44)[x > -5])
    assert not mapped(target, exact_gelu, x[x < -12]).any()


def doubles():
    """Every exponent, where the functions bend, near 1, and at multiples of a right angle."""
    random = np.random.default_rng(0)
    bits = random.integers(0, 1 << 63, 4000).view("f8")
    near_one = 1 + np.outer([-1, 1], 2.0 ** -np.arange(1, 54)).ravel()
    angles = np.concatenate([np.arange(100), random.integers(0, 1 << 21, 500)]) * (np.pi / 2)
    spreads = [random.uniform(0, top, 4000) for top in (1, 4, 30, 750)]
    sizes = np.concatenate([bits[np.isfinite(bits)], near_one, angles, *spreads])
    sizes = np.concatenate([sizes, [1, 5e-324, 710.4, np.inf, np.nan]])
    return np.concatenate([sizes, -sizes])


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="it needs a wider float")
@each_target
@pytest.mark.parametrize(
    ("op", "ulps"),
    [
        *((op, 1) for op in ("Exp", "Log", "Sin", "Cos")),
        *((op, 2) for op in ("Asin", "Acos", "Atan")),
        *((op, 3) for op in ("Tan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh")),
    ],
)
def test_float64_against_a_wider_float(target, op, ulps):
    x = doubles()
    actual = mapped(target, FUNCTIONS[op].compute, x)
    with np.errstate(all="ignore"):
        expected = getattr(np, op.replace("A", "arc").lower())(x.astype(np.longdouble))
        rounded = expected.astype(float)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(actual[~finite], rounded[~finite])
    np.testing.assert_array_equal(np.signbit(actual[finite]), np.signbit(rounded[finite]))
    error = np.abs(actual[finite] - expected[finite]) / np.spacing(np.abs(rounded[finite]))
    assert error.max() <= ulps


@each_target
@pytest.mark.parametrize(
    ("function", "reference", "ulps"), [(double_math.erf, erf, 3), (double_math.erfc, erfc, 5)]
)
def test_the_error_function_of_float64(target, function, reference, ulps):
    x = doubles()
    actual, expected = mapped(target, function, x), reference(x)
    np.testing.assert_array_equal(np.isnan(actual), np.isnan(x))
    assert np.nanmax(np.abs(actual - expected) / np.spacing(np.abs(expected))) <= ulps
