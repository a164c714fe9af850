import math

import ml_dtypes
import numpy as np
import onnx
import pytest

from bevel import BevelError
from bevel.backends.cpu.kernels.functions import FUNCTIONS
from bevel.ops.traits import having
from tests.backends.cpu.kernels.support import run, sample
from tests.support.guarded import SIZES, each_target

SPECIAL = [
    0.0,
    -0.0,
    0.5,
    -0.5,
    1,
    -1,
    1.5,
    2.5,
    2,
    -2,
    3,
    -3,
    1e-20,
    60,
    -60,
    np.inf,
    -np.inf,
    np.nan,
]
erf = np.vectorize(math.erf, otypes=[float])

NAMED_ALIKE = """
    Abs Sign Ceil Floor Round Sqrt Reciprocal Exp Log
    Sin Cos Tan Sinh Cosh Tanh Asin Acos Atan Asinh Acosh Atanh
"""
UNARY = {
    **{op: getattr(np, op.lower()) for op in NAMED_ALIKE.split()},
    "Neg": np.negative,
    "Erf": erf,
    "IsNaN": np.isnan,
    "IsInf": np.isinf,
    "IsInf<detect_positive=0>": np.isneginf,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Relu": lambda x: np.maximum(x, 0),
    "Elu<alpha=2.0>": lambda x: np.where(x < 0, 2 * np.expm1(x), x),
    "LeakyRelu<alpha=0.25>": lambda x: np.where(x < 0, x / 4, x),
    "HardSigmoid<alpha=0.25>": lambda x: np.clip(x / 4 + 0.5, 0, 1),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
}
ON_NUMBERS = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": lambda a, b: a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b,
    "Mod<fmod=1>": np.fmod,
    "Max": np.maximum,
    "Min": np.minimum,
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
}
ON_FLOATS = {"Pow": np.power, "PRelu": lambda x, slope: np.where(x < 0, x * slope, x)}
ON_INTEGERS = {
    "Mod": np.mod,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
    'BitShift<direction="LEFT">': np.left_shift,
    'BitShift<direction="RIGHT">': np.right_shift,
}


def check(target, call, reference, *arrays, atol=0):
    """At each awkward size, and then whole. Floats are worked out in float64."""
    dtype, names = arrays[0].dtype, "abc"[: len(arrays)]
    with np.errstate(all="ignore"):
        expected = reference(*(x.astype(float) if dtype.kind == "f" else x for x in arrays))
        expected = expected.astype(dtype) if expected.dtype.kind == "f" else expected
    for size in (*SIZES, None):
        feeds = {name: x[:size] for name, x in zip(names, arrays, strict=True)}
        actual = run(target, f"y = {call}({', '.join(names)})", opset=28, **feeds)
        assert actual.dtype == expected.dtype, call
        if actual.dtype.kind == "f":
            rtol = 8 * np.finfo(dtype).eps
            np.testing.assert_allclose(actual, expected[:size], rtol, atol, err_msg=call)
        else:
            np.testing.assert_array_equal(actual, expected[:size], err_msg=call)


def pairs(numbers, dtype):
    return [grid.ravel() for grid in np.meshgrid(*[np.array(numbers, dtype)] * 2)]


def test_every_step_has_a_function():
    assert set(FUNCTIONS) == having("elementwise")


@each_target
def test_float32(target):
    x = np.concatenate([sample((40,)) * 2, SPECIAL], dtype="float32")
    for call, reference in UNARY.items():
        check(target, call, reference, x, atol=1e-7 if call.startswith("Hard") else 0)
    check(target, "Gelu", lambda x: x / 2 * (1 + erf(x / math.sqrt(2))), x[:-3], atol=1e-6)
    for call, reference in (ON_NUMBERS | ON_FLOATS).items():
        check(target, call, reference, *pairs(SPECIAL, "float32"))


def test_float64():
    x = np.concatenate([sample((40,), float) * 2, SPECIAL])
    for call in [
        "Exp",
        "Log",
        "Erf",
        "Sin",
        "Asinh",
        "Round",
        "Sigmoid",
        "Softplus",
        "Elu<alpha=2.0>",
    ]:
        check(None, call, UNARY[call], x)
    for call in ["Div", "Pow", "Mod<fmod=1>"]:
        check(None, call, (ON_NUMBERS | ON_FLOATS)[call], *pairs(SPECIAL, float))


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64"])
def test_integers(dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    a, b = pairs([least or 9, most, 1, 2, 3, 7, 64, *([-1, -2, -7] if least else [])], dtype)
    for call, reference in (ON_NUMBERS | ON_INTEGERS).items():
        check(None, call, reference, a, b)
    for call, reference in {"BitwiseNot": np.invert, "Sign": np.sign, "Abs": np.abs}.items():
        check(None, call, reference, a)
    if a.itemsize >= 4:
        check(None, "Pow", np.power, a, b & 7)


@each_target
def test_booleans(target):
    a, b = sample((50,), bool), sample((50,), bool, seed=1)
    for call in ["And", "Or", "Xor"]:
        check(target, call, getattr(np, f"logical_{call.lower()}"), a, b)
    check(target, "Not", np.logical_not, a)
    check(target, "Where", np.where, a, sample((50,), "int64"), sample((50,), "int64", seed=1))


@each_target
def test_integer_division_by_zero_is_an_error(target):
    a = sample((33,), "int32") | 1
    check(target, "Div", ON_NUMBERS["Div"], a[::-1].copy(), a)
    with pytest.raises(BevelError, match=r"node 0.*by zero"):
        run(target, "y = Div(a, b)", a=a, b=np.where(np.arange(33) == 32, 0, a))


@pytest.mark.parametrize("exponent", [2, 3, 4, 0.5, 1.5, -0.5, -1, -2, 2.5])
def test_a_constant_exponent(exponent):
    x = np.abs(sample((33,)))
    actual = run(None, f"e = Constant<value_float={float(exponent)}>() y = Pow(x, e)", x=x)
    np.testing.assert_allclose(actual, x.astype(float) ** exponent, rtol=3e-7)


def cast(target, x, dtype):
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return run(target, f"y = Cast<to={code}>(x)", x=x)


@each_target
@pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
def test_casts_of_half_floats_are_exact(target, half):
    with np.errstate(all="ignore"):
        every = np.arange(1 << 16, dtype="uint16").view(half)
        wide = every.astype("float32")
        np.testing.assert_array_equal(cast(target, every, "float32"), wide)
        ties = wide[:-1] / 2 + wide[1:] / 2
        x = np.concatenate(
            [wide, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), wide * 2]
        )
        actual, expected = cast(target, x, half), x.astype(half)
        np.testing.assert_array_equal(actual.astype("float32"), expected.astype("float32"))


@pytest.mark.parametrize("source", ["bool", "int8", "uint32", "int64", "float32", "float64"])
def test_casts(source):
    x = (np.abs(sample((33,))) * 30).astype(source)
    for dtype in ["bool", "uint8", "int32", "uint64", "float16", "float32"]:
        np.testing.assert_array_equal(cast(None, x, dtype), x.astype(dtype), strict=True)


@pytest.mark.parametrize("exponent", [0.5, 1.5, -0.5])
def test_a_power_by_a_half_keeps_the_special_cases_of_pow(exponent):
    x = np.float32([-np.inf, -4, -0.0, 0, 4, np.inf])
    y = run(None, f"e = Constant<value_float={exponent}>() y = Pow(x, e)", x=x)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(y, np.power(x, np.full_like(x, exponent)))


@each_target
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "uint32"])
def test_division_by_way_of_floats_is_exact(target, dtype):
    """The dividends lie at multiples of the divisors, and next to them."""
    limits, random = np.iinfo(dtype), np.random.default_rng(0)
    a, b = random.integers(limits.min + 2, limits.max, (2, 3000))
    b = b >> random.integers(0, limits.bits, b.size) | 1
    a = np.clip(a - np.fmod(a, b) + random.integers(-1, 2, a.size), limits.min + 1, limits.max)
    feeds, rest = {"a": a.astype(dtype), "b": b.astype(dtype)}, np.fmod(a, b)
    np.testing.assert_array_equal(run(target, "y = Div(a, b)", **feeds), (a - rest) // b)
    np.testing.assert_array_equal(run(target, "y = Mod(a, b)", **feeds), a % b)


@each_target
def test_the_remainder_of_floats_is_exact(target):
    random = np.random.default_rng(0)
    b = (random.normal(size=4000) * 10.0 ** random.integers(-42, 20, 4000)).astype("f")
    a = b * np.rint(random.normal(size=4000) * 2.0 ** np.sort(random.integers(0, 40, 4000)))
    a = np.nextafter(a.astype("f"), random.choice([-np.inf, np.inf], 4000).astype("f"))
    a[::3] = b[::3] * 4
    assert run(target, "y = Mod<fmod=1>(a, b)", a=a, b=b).tobytes() == np.fmod(a, b).tobytes()


@each_target
@pytest.mark.parametrize("channels", [3, 16])
def test_many_short_rows_with_an_operand_for_each_channel(target, channels):
    x, scale = sample((2, 7001, channels)), sample((2, 1, channels), seed=1)
    feeds = {"x": x, "scale": scale, "shift": sample((channels,), seed=2)}
    actual = run(target, "m = Mul(x, scale) y = Add(m, shift)", fixed=True, **feeds)
    np.testing.assert_array_equal(actual, x * scale + feeds["shift"])


@each_target
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_rounding_to_bytes_is_the_same_all_along_a_row(target, dtype):
    x = np.resize(np.float32([-1e9, -70.25, -0.75, 0.25, 0.75, 1.25, 63.25, 200, np.inf]), (3, 167))
    body = f"""s = Constant<value = float {{0.5}}>() z = Constant<value = {dtype} {{3}}>()
        y = QuantizeLinear(x, s, z)"""
    expected = np.clip(np.rint(2 * x) + 3, np.iinfo(dtype).min, np.iinfo(dtype).max)
    np.testing.assert_array_equal(run(target, body, x=x), expected.astype(dtype))
