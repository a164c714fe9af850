"""Element-wise operators."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from bevel.graph import Node, Value
from bevel.passes.tflite.builder import CLIPS, Builder, lowers

_RENAMED = {
    **{op.upper(): op for op in ("Abs", "Neg", "Exp", "Log", "Sqrt", "Sin", "Cos", "Tanh", "Elu")},
    **{op.upper(): op for op in ("Floor", "Ceil", "Round", "Sign", "Relu", "Equal", "Less")},
    **{op.upper(): op for op in ("Add", "Sub", "Mul", "Div", "Pow", "Greater")},
    "LOGISTIC": "Sigmoid",
    "HARD_SWISH": "HardSwish",
    "MAXIMUM": "Max",
    "MINIMUM": "Min",
    "LESS_EQUAL": "LessOrEqual",
    "GREATER_EQUAL": "GreaterOrEqual",
    "LOGICAL_AND": "And",
    "LOGICAL_OR": "Or",
    "LOGICAL_NOT": "Not",
    "BITWISE_XOR": "BitwiseXor",
    "SELECT_V2": "Where",
    "STABLEHLO_ADD": "Add",
    "STABLEHLO_MULTIPLY": "Mul",
    "STABLEHLO_MAXIMUM": "Max",
    "STABLEHLO_MINIMUM": "Min",
    "STABLEHLO_AND": "BitwiseAnd",
}
_ON_BOOLEANS = {"Add": "Or", "Max": "Or", "Mul": "And", "Min": "And", "BitwiseAnd": "And"}


@lowers(*_RENAMED, on_reals=True)
def renamed(b: Builder, *operands: Value, node: Node) -> Value:
    op = _RENAMED[node.op_type]
    return b.add(_ON_BOOLEANS.get(op, op) if operands[0].dtype == bool else op, *operands)


@lowers(*CLIPS, on_reals=True)
def clip(b: Builder, x: Value, *, node: Node) -> Value:
    return b.activated(x, node.op_type, x.dtype)


@lowers("LEAKY_RELU", on_reals=True)
def leaky_relu(b: Builder, x: Value, *, alpha: float = 0.0) -> Value:
    return b.add("LeakyRelu", x, alpha=alpha)


@lowers("PRELU", on_reals=True)
def prelu(b: Builder, x: Value, slope: Value) -> Value:
    """The slope may be the larger of the two, which ONNX does not allow."""
    pairs = zip(x.shape[::-1], slope.shape[::-1], strict=False)
    if slope.rank <= x.rank and all(theirs in (1, ours) for ours, theirs in pairs):
        return b.add("PRelu", x, slope)
    return b.add("Where", b.add("Less", x, b.like(x, 0)), b.add("Mul", x, slope), x)


@lowers("GELU", on_reals=True)
def gelu(b: Builder, x: Value, *, approximate: bool = False) -> Value:
    return b.add("Gelu", x, approximate="tanh" if approximate else "none")


@lowers("RSQRT", on_reals=True)
def reciprocal_root(b: Builder, x: Value) -> Value:
    return b.add("Reciprocal", b.add("Sqrt", x))


@lowers("SQUARE", on_reals=True)
def square(b: Builder, x: Value) -> Value:
    return b.add("Mul", x, x)


@lowers("SQUARED_DIFFERENCE", on_reals=True)
def squared_difference(b: Builder, x: Value, y: Value) -> Value:
    return square(b, b.add("Sub", x, y))


@lowers("NOT_EQUAL", on_reals=True)
def not_equal(b: Builder, x: Value, y: Value) -> Value:
    return b.add("Not", b.add("Equal", x, y))


@lowers("ADD_N", on_reals=True)
def add_all(b: Builder, first: Value, *rest: Value) -> Value:
    return reduce(lambda x, y: b.add("Add", x, y), rest, first)


@lowers("FLOOR_DIV", on_reals=True)
def floor_div(b: Builder, x: Value, y: Value) -> Value:
    """LiteRT divides in float64, so 1 // 0.1 is 9."""
    if x.dtype.kind == "f":
        quotient = b.add("Div", b.cast(x, np.float64), b.cast(y, np.float64))
        return b.cast(b.add("Floor", quotient), x.dtype)
    # The two remainders differ just where rounding towards zero rounded up.
    is_floor = b.add("Equal", b.add("Mod", x, y), b.add("Mod", x, y, fmod=1))
    return b.add("Sub", b.add("Div", x, y), b.cast(b.add("Not", is_floor), x.dtype))


@lowers("FLOOR_MOD", on_reals=True)
def floor_mod(b: Builder, x: Value, y: Value) -> Value:
    if x.dtype.kind != "f":
        return b.add("Mod", x, y)
    rest = b.add("Mod", x, y, fmod=1)
    signs_differ = b.add("Less", b.add("Mul", rest, b.add("Sign", y)), b.like(x, 0))
    return b.add("Where", signs_differ, b.add("Add", rest, y), rest)


@lowers("ATAN2")
def angle(b: Builder, y: Value, x: Value) -> Value:
    """As C's: a zero has a sign, which its reciprocal shows."""

    def is_negative(v: Value) -> Value:
        return b.add("Less", b.add("Add", v, b.add("Reciprocal", v)), b.like(x, 0))

    height, width = b.add("Abs", y), b.add("Abs", x)
    # Two zeros have the slope 0, and two infinities 1.
    alike = b.add("Equal", height, width)
    turn = b.add("Atan", b.add("Where", alike, b.add("Sign", height), b.add("Div", height, width)))
    turn = b.add("Where", is_negative(x), b.add("Sub", b.like(x, np.pi), turn), turn)
    return b.add("Where", is_negative(y), b.add("Neg", turn), turn)


@lowers("RIGHT_SHIFT")
def shift_right(b: Builder, x: Value, count: Value) -> Value:
    """The sign is kept, and the count is clamped to the type's width."""
    count = b.add("Clip", count, b.like(x, 0), b.like(x, 8 * x.dtype.itemsize - 1))
    flip = b.cast(b.add("Neg", b.cast(b.add("Less", x, b.like(x, 0)), np.int32)), x.dtype)
    return b.add("BitwiseXor", _shifted(b, b.add("BitwiseXor", x, flip), count, "RIGHT"), flip)


@lowers("STABLEHLO_SHIFT_LEFT")
def shift_left(b: Builder, x: Value, count: Value) -> Value:
    return _shifted(b, x, count, "LEFT")


def _shifted(b: Builder, x: Value, count: Value, direction: str) -> Value:
    pair = (b.cast(v, f"u{x.dtype.itemsize}") for v in (x, count))
    return b.cast(b.add("BitShift", *pair, direction=direction), x.dtype)


@lowers("BUCKETIZE")
def bucketize(b: Builder, x: Value, *, boundaries: Sequence[float] = ()) -> Value:
    """The number of boundaries that do not lie above each element."""
    x = b.add("Unsqueeze", x if x.dtype == np.float64 else b.cast(x, np.float32), [-1])
    is_past = b.add("Not", b.add("Less", x, np.array(boundaries, x.dtype)))
    return b.add("ReduceSum", b.cast(is_past, np.int32), [-1], keepdims=0)


@lowers("SELECT", on_reals=True)
def select(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    """Unlike SELECT_V2's, a vector condition chooses along the first axis."""
    if condition.rank == 1 and x.rank > 1:
        condition = b.add("Unsqueeze", condition, list(range(1, x.rank)))
    return b.add("Where", condition, x, y)
