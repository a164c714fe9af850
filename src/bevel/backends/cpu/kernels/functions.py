"""What each element-wise operator computes on vectors."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from bevel.backends.cpu.kernels.conversions import convert, is_convertible
from bevel.backends.cpu.registry import ARITHMETIC, FLOATS, INTEGERS, NUMBERS
from bevel.graph import DType, Node, present
from bevel.jit import arc_math, double_math, vector_math, wide_math
from bevel.jit.across import fold_lanes
from bevel.jit.commands import Command
from bevel.jit.kernel import Kernel
from bevel.jit.libm import libm, libm_where
from bevel.jit.values import (
    BOOL,
    F32,
    F64,
    I32,
    I64,
    Vec,
    at_least,
    at_most,
    clamp,
    fma,
    intrinsic,
    maximum,
    minimum,
    select,
)

F = TypeVar("F", bound=Callable[..., Vec])
Unary = Callable[[Vec], Vec]

_DIVISIONS = ("Div", "Mod")
# What a command that evaluates a formula says when its check fails.
COMPLAINT = "it divides an integer by zero"
_LARGEST_EXACT_QUOTIENT = 2.0**28

# Minimax fits, which put GELU within 2e-7 of its argument's size.
_LOG2_TAIL = (
    *(-1.0, -1.15111269, -0.459132865, -0.0527399194, 0.0074242401),
    *(-4.13769371e-4, -7.29233161e-5, 1.60696826e-5, -9.49213248e-7),
)
_LAST_TAIL = 11.236
_NEGATED_EXP2 = (-1.0, -0.693146978, -0.24022242, -0.0555073375, -0.00967151668, -0.00132647388)
# Adding this leaves the nearest integer in the low bits, as a float32's exponent.
_BIASING_ROUNDER = 1.5 * 2**23 + 127


@dataclass(frozen=True)
class Function:
    """`compute(*vectors, **attributes)`, for a first argument of one of `dtypes`."""

    compute: Callable[..., Vec]
    dtypes: Collection[DType]
    cycles: int


FUNCTIONS: dict[str, Function] = {}


def function(op: str, dtypes: Collection[DType] = FLOATS, cycles: int = 1) -> Callable[[F], F]:
    def register(compute: F) -> F:
        FUNCTIONS[op] = Function(compute, dtypes, cycles)
        return compute

    return register


def declines_step(node: Node) -> str | None:
    """Why an element-wise node cannot be a step of a formula."""
    first, *others = (value.dtype for value in present((*node.inputs, node.output)))
    if node.op == "Cast":
        refused = [dtype for dtype in (first, *others) if not is_convertible(dtype)]
    else:
        refused = [first] * (first not in FUNCTIONS[node.op].dtypes)
        refused += [dtype for dtype in others if dtype not in ARITHMETIC]
    return f"its kernel does not take {refused[0]}" if refused else None


def apply_step(
    k: Kernel, op: str, args: list[Vec], dtype: DType, attributes: dict[str, Any], live: Vec | None
) -> Vec:
    """`live` masks the lanes that hold real elements, for a function that can fail."""
    if op == "Cast":
        return FUNCTIONS[op].compute(args[0], dtype)
    if op == "Pow" and dtype in INTEGERS and args[1].dtype in INTEGERS:
        return _integer_power(k, *args)
    if op in _DIVISIONS and dtype in INTEGERS:
        assert isinstance(k, Command)
        zero = args[1] == 0 if live is None else (args[1] == 0) & live
        k.check(~fold_lanes(zero, Vec.__or__))
    return FUNCTIONS[op].compute(*args, **attributes)


def _transcendental(op: str, single: Unary, double: Unary, cycles: int) -> Unary:
    return function(op, cycles=cycles)(lambda x: single(x) if x.dtype == F32 else double(x))


def _in_float64(double: Unary, x: Vec) -> Vec:
    return double(x.to(F64)).to(x.dtype)


function("Cast", ARITHMETIC)(convert)
function("Add", NUMBERS)(Vec.__add__)
function("Sub", NUMBERS)(Vec.__sub__)
function("Mul", NUMBERS)(Vec.__mul__)
function("Neg", NUMBERS)(Vec.__neg__)
function("Abs", NUMBERS)(Vec.__abs__)
function("Max", NUMBERS)(maximum)
function("Min", NUMBERS)(minimum)
function("Clip", NUMBERS)(clamp)
function("Sign", NUMBERS)(lambda x: select(x > 0, 1, select(x < 0, -1, x)))
function("Ceil")(partial(intrinsic, "ceil"))
function("Floor")(partial(intrinsic, "floor"))
function("Round")(partial(intrinsic, "roundeven"))
function("Sqrt", cycles=6)(partial(intrinsic, "sqrt"))
function("Reciprocal", cycles=4)(lambda x: 1 / x)

function("Equal", ARITHMETIC)(Vec.__eq__)
function("Less", NUMBERS)(Vec.__lt__)
function("LessOrEqual", NUMBERS)(Vec.__le__)
function("Greater", NUMBERS)(Vec.__gt__)
function("GreaterOrEqual", NUMBERS)(Vec.__ge__)
function("IsNaN")(lambda x: x != x)
function("Where", (BOOL,))(select)
for _prefix, _dtypes in (("", frozenset({BOOL})), ("Bitwise", INTEGERS)):
    function(_prefix + "Not", _dtypes)(Vec.__invert__)
    function(_prefix + "And", _dtypes)(Vec.__and__)
    function(_prefix + "Or", _dtypes)(Vec.__or__)
    function(_prefix + "Xor", _dtypes)(Vec.__xor__)

exp = _transcendental("Exp", vector_math.exp, double_math.exp, 8)
log = _transcendental("Log", vector_math.log, double_math.log, 10)
_transcendental("Erf", vector_math.erf, double_math.erf, 10)
tanh = _transcendental("Tanh", vector_math.tanh, double_math.tanh, 9)
_transcendental("Sin", wide_math.sin, double_math.sin, 50)
_transcendental("Cos", wide_math.cos, double_math.cos, 50)
_transcendental("Tan", wide_math.tan, double_math.tan, 70)
for _op in ("Asin", "Acos", "Atan"):
    function(_op, cycles=14)(getattr(arc_math, _op.lower()))
for _op in ("Sinh", "Cosh", "Asinh", "Acosh", "Atanh"):
    function(_op, cycles=60)(partial(_in_float64, getattr(double_math, _op.lower())))

function("Relu", NUMBERS)(lambda x: at_least(x, 0))
function("PRelu", NUMBERS)(lambda x, slope: select(x < 0, x * slope, x))
function("LeakyRelu")(lambda x, *, alpha: select(x < 0, x * alpha, x))
function("HardSigmoid", cycles=2)(lambda x, *, alpha, beta: clamp(fma(x, alpha, beta), 0, 1))
function("HardSwish", cycles=2)(lambda x: x * clamp(fma(x, 1 / 6, 0.5), 0, 1))


@function("Sigmoid", cycles=10)
def sigmoid(x: Vec) -> Vec:
    return vector_math.sigmoid(x) if x.dtype == F32 else 1 / (1 + exp(-x))


@function("Gelu", cycles=12)
def gelu(x: Vec, *, approximate: str) -> Vec:
    """Neither form adds 1 to a number near -1, so small negative results keep their digits."""
    if approximate == "tanh":
        root = math.sqrt(8 / math.pi)
        return x * sigmoid(x * fma(x * x, 0.044715 * root, root))
    if x.dtype != F32:
        return x * 0.5 * double_math.erfc(x * -math.sqrt(0.5))
    # max(x, 0) - |x| Q(|x|), for the normal distribution's tail Q. At the limit, Q comes to 0.
    size = at_most(abs(x), _LAST_TAIL)
    exponent = vector_math.polynomial(size, _LOG2_TAIL)
    shifted = exponent + _BIASING_ROUNDER
    mantissa = vector_math.polynomial(exponent - (shifted - _BIASING_ROUNDER), _NEGATED_EXP2)
    return fma(size * mantissa, (shifted.bitcast(I32) << 23).bitcast(F32), at_least(x, 0))


@function("Elu", cycles=14)
def elu(x: Vec, *, alpha: float) -> Vec:
    """exp(x) - 1 is 2t / (1 - t) for t = tanh(x / 2), which does not cancel near zero."""
    t = tanh(x * 0.5)
    return select(x < 0, t * (2 * alpha) / (1 - t), x)


@function("Softplus", cycles=24)
def softplus(x: Vec) -> Vec:
    return at_least(x, 0) + log1p(exp(-abs(x)))


def log1p(x: Vec) -> Vec:
    """log(1 + x) for a finite x, adding back what rounding that sum lost."""
    rounded = 1 + x
    return log(rounded) + (x - (rounded - 1)) / rounded


@function("IsInf")
def is_inf(x: Vec, *, detect_negative: int, detect_positive: int) -> Vec:
    return (x == -math.inf) & bool(detect_negative) | (x == math.inf) & bool(detect_positive)


@function("BitShift", INTEGERS)
def bit_shift(x: Vec, count: Vec, *, direction: str) -> Vec:
    """A count outside the type's width shifts everything out."""
    last = 8 * x.dtype.itemsize - 1
    within = (count >= 0) & (count <= last)
    if direction == "LEFT":
        return select(within, x << (count & last), 0)
    return select(within, x >> (count & last), x >> last if x.is_signed else 0)


def _harmless(divisor: Vec) -> Vec:
    """The processor traps on a divisor of 0, and on -1 under the least integer."""
    trapping = (divisor == 0) | (divisor == -1) if divisor.is_signed else divisor == 0
    return select(trapping, 1, divisor)


@function("Div", NUMBERS, 4)
def divide(a: Vec, b: Vec) -> Vec:
    if a.is_float:
        return a / b
    quotient = _quotient(a, _harmless(b))
    return select(b == -1, -a, quotient) if a.is_signed else quotient


def _quotient(a: Vec, b: Vec) -> Vec:
    """Only floats divide in vectors. One of twice the width truncates to the exact quotient."""
    if a.dtype.itemsize == 8:
        return a // b
    wide = F64 if a.dtype.itemsize == 4 else F32
    return convert(a.to(wide) / b.to(wide), a.dtype)


def _float_remainder(a: Vec, b: Vec) -> Vec:
    """For float32, a small quotient and its remainder are exact in float64."""
    if a.dtype == F64:
        return libm("fmod", a, b)
    x, y = a.to(F64), b.to(F64)
    quotient = intrinsic("trunc", x / y)
    rest = intrinsic("copysign", fma(-quotient, y, x).to(F32), a)
    is_easy = (abs(quotient) < _LARGEST_EXACT_QUOTIENT) & (abs(b) < math.inf)
    return libm_where(~is_easy, "fmod", [a, b], rest)


@function("Mod", NUMBERS, 30)
def modulo(a: Vec, b: Vec, *, fmod: int) -> Vec:
    """The result has the sign of `b`, or with `fmod` that of `a`."""
    rest = _float_remainder(a, b) if a.is_float else a - _quotient(a, _harmless(b)) * _harmless(b)
    if fmod:
        return rest
    rest = select((rest != 0) & ((rest < 0) ^ (b < 0)), rest + b, rest)
    return intrinsic("copysign", rest, b) if a.is_float else rest


@function("Pow", NUMBERS, 60)
def power(x: Vec, exponent: Vec) -> Vec:
    if x.dtype == exponent.dtype == F32:
        return wide_math.power(x, exponent)
    return libm("pow", x.to(F64), exponent.to(F64)).to(x.dtype)


def _integer_power(k: Kernel, x: Vec, exponent: Vec) -> Vec:
    """By squaring. A negative exponent leaves nothing of any base but 1 and -1."""
    result, square = k.variable(x.like(1)), k.variable(x)
    left = k.variable(abs(exponent).to(I64) & (1 << 63) - 1)
    with k.repeat_while(lambda: fold_lanes(left.value != 0, Vec.__or__)):
        result.value = select((left.value & 1) != 0, result.value * square.value, result.value)
        square.value, left.value = square.value * square.value, left.value >> 1
    return select((exponent < 0) & (abs(x) != 1), 0, result.value)
