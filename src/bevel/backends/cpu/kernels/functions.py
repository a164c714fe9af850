"""What each element-wise operator computes on vectors."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, TypeVar

from bevel.backends.cpu.registry import ARITHMETIC, FLOATS, NUMBERS
from bevel.graph import DType
from bevel.jit import vector_math
from bevel.jit.values import (
    BOOL,
    F32,
    Vec,
    at_least,
    clamp,
    fma,
    intrinsic,
    maximum,
    minimum,
    select,
)

F = TypeVar("F", bound=Callable[..., Vec])


@dataclass(frozen=True)
class Function:
    """`compute(*vectors, **attributes)`, for a first argument of one of `dtypes`."""

    compute: Callable[..., Vec]
    dtypes: Collection[DType]
    cycles: int


FUNCTIONS: dict[str, Function] = {}


def function(op: str, dtypes: Collection[DType] = (F32,), cycles: int = 1) -> Callable[[F], F]:
    def register(compute: F) -> F:
        FUNCTIONS[op] = Function(compute, dtypes, cycles)
        return compute

    return register


def apply_step(
    k: Any, op: str, args: list[Vec], dtype: DType, attributes: dict[str, Any], live: Vec | None
) -> Vec:
    """`live` masks the lanes that hold real elements, for a function that can fail."""
    return args[0].to(dtype) if op == "Cast" else FUNCTIONS[op].compute(*args, **attributes)


function("Cast", ARITHMETIC)(lambda x: x)
function("Add", NUMBERS)(Vec.__add__)
function("Sub", NUMBERS)(Vec.__sub__)
function("Mul", NUMBERS)(Vec.__mul__)
function("Div", FLOATS, 4)(Vec.__truediv__)
function("Neg", NUMBERS)(Vec.__neg__)
function("Abs", NUMBERS)(Vec.__abs__)
function("Max", NUMBERS)(maximum)
function("Min", NUMBERS)(minimum)
function("Clip", NUMBERS)(clamp)
function("Equal", ARITHMETIC)(Vec.__eq__)
function("Less", NUMBERS)(Vec.__lt__)
function("Greater", NUMBERS)(Vec.__gt__)
function("Not", (BOOL,))(Vec.__invert__)
function("Where", (BOOL,))(select)
function("Relu", NUMBERS)(lambda x: at_least(x, 0))
function("Sqrt", FLOATS, 6)(lambda x: intrinsic("sqrt", x))
function("Exp", cycles=8)(vector_math.exp)
function("Log", cycles=10)(vector_math.log)
function("Erf", cycles=10)(vector_math.erf)
function("Tanh", cycles=9)(vector_math.tanh)
function("Sigmoid", cycles=10)(vector_math.sigmoid)
function("PRelu", NUMBERS)(lambda x, slope: select(x < 0, x * slope, x))
function("LeakyRelu", FLOATS)(lambda x, *, alpha: select(x < 0, x * alpha, x))
function("HardSigmoid", FLOATS, 2)(lambda x, *, alpha, beta: clamp(fma(x, alpha, beta), 0, 1))
function("HardSwish", FLOATS, 2)(lambda x: x * clamp(fma(x, 1 / 6, 0.5), 0, 1))


@function("Gelu", cycles=12)
def gelu(x: Vec, *, approximate: str) -> Vec:
    half = x * 0.5
    if approximate == "tanh":
        root = math.sqrt(2 / math.pi)
        return fma(half, vector_math.tanh(x * fma(x * x, 0.044715 * root, root)), half)
    return fma(half, vector_math.erf(x * math.sqrt(0.5)), half)
