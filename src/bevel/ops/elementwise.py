"""Operators that compute each element from the elements at the same place."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from bevel.dims import Facts, not_equal
from bevel.graph import Array, Node, Shape, TensorType, Value, present
from bevel.ops import protos, strings
from bevel.ops.checks import (
    axis_of,
    broadcast,
    check,
    check_single,
    check_stretches,
    common_dtype,
    one_of,
)
from bevel.ops.cost import per_output
from bevel.ops.registry import Unhandled, meaning, rule

_BOOL = np.dtype(bool)
_step = partial(rule, elementwise=True, cost=per_output())


@_step("Abs", "Neg", "Sign", "Ceil", "Floor", "Round", "Not", "BitwiseNot")
@_step("Sqrt", "Reciprocal", "Exp", "Log", "Erf", "Sigmoid", "Softplus", "Relu", "HardSwish")
@_step("Sin", "Cos", "Tan", "Asin", "Acos", "Atan")
@_step("Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh")
@_step("Elu", carries={"alpha": 1.0})
@_step("Gelu", carries={"approximate": "none"})
@_step("HardSigmoid", carries={"alpha": 0.2, "beta": 0.5})
@_step("LeakyRelu", carries={"alpha": 0.01})
@rule("Celu", "Mish", "Selu", "Shrink", "Softsign", "Swish", "ThresholdedRelu", cost=per_output())
@rule("Expm1", "Log1p", cost=per_output())
def unary(x: Value, *, approximate: str = "none") -> TensorType:
    one_of("approximate", approximate, "none", "tanh")
    return TensorType(x.dtype, x.shape)


@_step("IsNaN")
@_step("IsInf", carries={"detect_negative": 1, "detect_positive": 1})
def classify(x: Value) -> TensorType:
    return TensorType(_BOOL, x.shape)


def _joint_shape(node: Node, *xs: Value) -> Shape:
    """Before opset 7, an attribute said at which axis of the first operand the second began."""
    shapes = [x.shape for x in xs]
    if "axis" in node.attributes:
        spare = xs[0].rank - axis_of(node.attributes["axis"], xs[0].rank) - xs[1].rank
        check(spare >= 0, "its second input has too many axes")
        shapes[1] += (1,) * spare
    return broadcast(node.graph.facts, *shapes)


@_step("Add", "Mul", "Max", "Min", "And", "Or", "Xor", commutative=True)
@_step("BitwiseAnd", "BitwiseOr", "BitwiseXor", commutative=True)
@_step("Sub", "Div")
@_step("BitShift", carries={"direction": "LEFT"})
@_step("Mod", carries={"fmod": 0})
@rule("Mean", "Sum", cost=per_output())
def arithmetic(*xs: Value, node: Node, facts: Facts, direction: str = "LEFT") -> TensorType:
    one_of("direction", direction, "LEFT", "RIGHT")
    result = TensorType(common_dtype(*xs), _joint_shape(node, *xs))
    divisor = xs[-1].known
    if node.op in ("Div", "Mod") and xs[0].dtype.kind in "iu" and divisor is not None:
        suspects = divisor.flat if divisor.dtype == object else [int(divisor.all())]
        for element in () if 0 in (result.shape or ()) else suspects:
            facts.require(not_equal(element, 0), "integer division by zero")
    return result


@_step("Equal", commutative=True)
@_step("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
def compare(a: Value, b: Value, *, node: Node) -> TensorType:
    common_dtype(a, b)
    return TensorType(_BOOL, _joint_shape(node, a, b))


@_step("Pow")
def power(x: Value, exponent: Value, *, node: Node) -> TensorType:
    return TensorType(x.dtype, _joint_shape(node, x, exponent))


@_step("PRelu")
def prelu(x: Value, slope: Value, *, facts: Facts) -> TensorType:
    if facts.exact:
        return TensorType(common_dtype(x, slope), broadcast(facts, x.shape, slope.shape))
    check_stretches(slope, x.shape)
    return TensorType(common_dtype(x, slope), x.shape)


@_step("Where")
def where(condition: Value, a: Value, b: Value, *, facts: Facts) -> TensorType:
    return TensorType(common_dtype(a, b), broadcast(facts, condition.shape, a.shape, b.shape))


@_step("Clip")
def clip(x: Value, low: Value | None = None, high: Value | None = None) -> TensorType:
    check_single(low)
    check_single(high)
    for limit in present([low, high]):
        check(limit.rank <= max(x.rank, 1), "min and max must be scalars")
    return TensorType(common_dtype(x, low, high), x.shape)


@rule("Cast", elementwise=True)
def cast(x: Value, *, to: int) -> TensorType:
    return TensorType(protos.dtype_from_code(to), x.shape)


@rule("CastLike")
def cast_like(x: Value, like: Value) -> TensorType:
    return TensorType(like.dtype, x.shape)


@rule("Dropout")
def dropout(x: Value, *_: Value | None, node: Node) -> list[TensorType]:
    return [x.type, TensorType(_BOOL if node.version >= 10 else x.dtype, x.shape)]


def _divide(a: Array, b: Array) -> Any:
    if a.dtype.kind not in "iu":
        return a / b
    return (a - _remainder(a, b, fmod=1)) // b


def _remainder(a: Array, b: Array, *, fmod: int = 0) -> Any:
    if a.dtype.kind in "iu" and a.size:
        check(bool(b.all()), "integer division by zero")
    return np.fmod(a, b) if fmod else np.mod(a, b)


def _power(x: Array, exponent: Array) -> Any:
    if x.dtype.kind in "iu" and exponent.dtype.kind in "iu":
        # Unsigned words wrap as any narrower type would, and take any exponent.
        y = np.power(x.astype(np.uint64), np.abs(exponent).astype(np.uint64)).astype(x.dtype)
        return np.where((exponent < 0) & (np.abs(x) != 1), x.dtype.type(0), y)
    wide = np.float64 if x.dtype != exponent.dtype or x.dtype.kind in "iu" else x.dtype
    return np.power(x.astype(wide), exponent.astype(wide)).astype(x.dtype)


def _clip(x: Array, low: Array | None = None, high: Array | None = None, *, node: Node) -> Any:
    limits: list[Any] = [low, high]
    if node.version < 11:
        most = float(np.finfo(np.float32).max)
        limits = [node.attributes.get("min", -most), node.attributes.get("max", most)]
    for limit, extreme in zip(limits, (np.maximum, np.minimum), strict=True):
        if limit is not None:
            x = extreme(x, np.asarray(limit, x.dtype).reshape(()))
    return x


def _cast(x: Array, dtype: Any) -> Array:
    """Like the kernels, it goes to float16 through float32, and wraps through a wider integer."""
    if dtype.kind == "O":
        return x if x.dtype == object else strings.spelled(x)
    if x.dtype == object:
        x = strings.parsed(x, dtype)
    if not all(
        d.kind in "biu" or d.name in ("float16", "float32", "float64") for d in (x.dtype, dtype)
    ):
        raise Unhandled
    if dtype == np.float16:
        x = x.astype(np.float32)
    elif x.dtype.kind == "f" and dtype.kind in "iu" and dtype.itemsize < 4:
        x = x.astype(np.int32)
    elif x.dtype.kind == "f" and dtype == np.uint32:
        x = x.astype(np.int64)
    return x.astype(dtype)


_UFUNCS: dict[str, Callable[..., Any]] = {
    "Abs": np.abs, "Ceil": np.ceil, "Cos": np.cos, "Exp": np.exp, "Floor": np.floor, "Log": np.log,
    "Neg": np.negative, "Not": np.logical_not, "Reciprocal": np.reciprocal, "Round": np.rint,
    "Sign": np.sign, "Sin": np.sin, "Sqrt": np.sqrt, "Tanh": np.tanh, "Equal": np.equal,
    "Greater": np.greater, "GreaterOrEqual": np.greater_equal, "Less": np.less,
    "LessOrEqual": np.less_equal, "Add": np.add, "Sub": np.subtract, "Mul": np.multiply,
    "And": np.logical_and, "Or": np.logical_or, "Xor": np.logical_xor, "Where": np.where,
}  # fmt: skip


@meaning(*_UFUNCS)
def _ufunc(*xs: Array, node: Node) -> Any:
    return _UFUNCS[node.op](*xs)


meaning("Div")(_divide)
meaning("Mod")(_remainder)
meaning("Pow")(_power)
meaning("Clip")(_clip)
meaning("Max")(lambda *xs: reduce(np.maximum, xs))
meaning("Min")(lambda *xs: reduce(np.minimum, xs))
meaning("Sum")(lambda *xs: reduce(np.add, xs))
meaning("Cast")(lambda x, *, to: _cast(x, protos.dtype_from_code(to)))
meaning("CastLike")(lambda x, like: _cast(x, like.dtype))
