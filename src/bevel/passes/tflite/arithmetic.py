"""Element-wise operators."""

from functools import reduce

import numpy as np

from bevel.graph import Node, Value
from bevel.passes.tflite.builder import CLIPS, Builder, lowers
from bevel.passes.tflite.tensors import quantization_of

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
}


@lowers(*_RENAMED, on_reals=True)
def renamed(b: Builder, *operands: Value, node: Node) -> Value:
    return b.add(_RENAMED[node.op_type], *operands)


@lowers(*CLIPS, on_reals=True)
def clip(b: Builder, x: Value, *, node: Node) -> Value:
    return b.activated(x, node.op_type, x.dtype)


@lowers("LEAKY_RELU", on_reals=True)
def leaky_relu(b: Builder, x: Value, *, alpha: float = 0.0) -> Value:
    return b.add("LeakyRelu", x, alpha=alpha)


@lowers("PRELU", on_reals=True)
def prelu(b: Builder, x: Value, slope: Value) -> Value:
    return b.add("PRelu", x, slope)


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
    if x.dtype.kind == "f":
        return b.add("Floor", b.add("Div", x, y))
    return b.add("Div", b.add("Sub", x, b.add("Mod", x, y)), y)


@lowers("FLOOR_MOD", on_reals=True)
def floor_mod(b: Builder, x: Value, y: Value) -> Value:
    if x.dtype.kind != "f":
        return b.add("Mod", x, y)
    rest = b.add("Mod", x, y, fmod=1)
    signs_differ = b.add("Less", b.add("Mul", rest, b.add("Sign", y)), b.like(x, 0))
    return b.add("Where", signs_differ, b.add("Add", rest, y), rest)


@lowers("SELECT", on_reals=True)
def select(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    """Unlike SELECT_V2's, a vector condition chooses along the first axis."""
    if condition.rank == 1 and x.rank > 1:
        condition = b.add("Unsqueeze", condition, list(range(1, x.rank)))
    return b.add("Where", condition, x, y)


@lowers("CAST")
def cast(b: Builder, x: Value, *, node: Node) -> Value:
    return b.cast(x, node.output.dtype)


@lowers("QUANTIZE", "DEQUANTIZE")
def convert(b: Builder, x: Value, *, node: Node) -> Value:
    y = b.cast(b.real(x), np.float32)
    return b.result(y) if quantization_of(node.output) else b.cast(y, node.output.dtype)


@lowers("DENSIFY")
def densify(b: Builder, x: Value) -> Value:
    """Sparse tensors are dense from the moment that they are read."""
    return x
