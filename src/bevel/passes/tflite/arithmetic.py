"""Element-wise operators."""

from functools import reduce

import numpy as np

from bevel.graph import DType, Node, Quantization, Value
from bevel.passes.tflite.builder import CLIPS, Builder, lowers
from bevel.passes.tflite.tensors import narrow_range, plain_type, quantization_of

_SATURATING = (np.uint8, np.int16, np.int32)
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


@lowers("SELECT", on_reals=True)
def select(b: Builder, condition: Value, x: Value, y: Value) -> Value:
    """Unlike SELECT_V2's, a vector condition chooses along the first axis."""
    if condition.rank == 1 and x.rank > 1:
        condition = b.add("Unsqueeze", condition, list(range(1, x.rank)))
    return b.add("Where", condition, x, y)


@lowers("CAST")
def cast(b: Builder, x: Value, *, node: Node) -> Value:
    """Floats saturate in the types for which LiteRT defines it. Integers wrap."""
    dtype = node.output.dtype
    if x.dtype.kind == "f" and (dtype in _SATURATING or narrow_range(dtype)):
        return saturated(b, b.cast(x, np.float32), dtype)
    return b.cast(x, plain_type(node.output.type).dtype)


def saturated(b: Builder, x: Value, dtype: DType) -> Value:
    """Floats as integers, rounded towards zero."""
    narrow = narrow_range(dtype)
    low, high = narrow or (np.iinfo(dtype).min, np.iinfo(dtype).max)
    top = x.dtype.type(high)
    top = np.nextafter(top, x.dtype.type(0)) if int(top) > high else top
    y = b.cast(b.add("Clip", x, b.like(x, low), top), np.int8 if narrow else dtype)
    if int(top) == high:
        return y
    return b.add("Where", b.add("LessOrEqual", x, top), y, b.constant(high, dtype))


@lowers("QUANTIZE", "DEQUANTIZE")
def convert(b: Builder, x: Value, *, node: Node) -> Value:
    output = node.output
    if np.int32 in (x.dtype, output.dtype):
        return _converted_exactly(b, x, b.sources[x].type.quantization, output)
    y = b.cast(b.real(x), np.float32)
    return b.result(y) if quantization_of(output) else b.cast(y, output.dtype)


def _converted_exactly(b: Builder, x: Value, ours: Quantization | None, output: Value) -> Value:
    """Through float64, which holds every int32."""
    y, theirs = b.cast(x, np.float64), output.type.quantization
    if ours and any(ours.scales):
        y = b.add("Mul", b.add("Sub", y, b.like(y, ours.zero_points[0])), b.like(y, ours.scales[0]))
    if theirs is None or not any(theirs.scales):
        return b.cast(y, output.dtype)
    steps = b.add("Round", b.add("Div", y, b.like(y, theirs.scales[0])))
    return saturated(b, b.add("Add", steps, b.like(y, theirs.zero_points[0])), output.dtype)


@lowers("DENSIFY")
def densify(b: Builder, x: Value) -> Value:
    """Sparse tensors are dense from the moment that they are read."""
    return x
