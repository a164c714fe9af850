"""Operators that make a tensor from attributes and sizes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bevel import dims
from bevel.dims import Dim, Facts, real
from bevel.graph import Array, DType, Node, TensorType, Value
from bevel.ops import protos
from bevel.ops.checks import (
    check,
    check_rank,
    check_shape,
    check_sizes,
    common_dtype,
    elements,
    single,
)
from bevel.ops.cost import per_output
from bevel.ops.registry import Known, NoRule, Unhandled, meaning, rule
from bevel.ops.traits import declare

_CONSTANT_DTYPES = {"float": np.float32, "int": np.int64, "string": object}


@meaning("Constant")
def _constant(*, node: Node) -> Array:
    check(len(node.attributes) == 1, "it must have exactly one attribute, its value")
    [(name, value)] = node.attributes.items()
    if isinstance(value, np.ndarray):
        return value
    dtype = _CONSTANT_DTYPES.get(name.removeprefix("value_").removesuffix("s"))
    if dtype is None:
        raise Unhandled
    return np.array(value, dtype)


@rule("Constant")
def constant(*, node: Node) -> Known:
    try:
        array = _constant(node=node)
    except Unhandled:
        raise NoRule(node.op) from None
    return Known(TensorType(array.dtype, array.shape), array)


@rule("ConstantOfShape")
def constant_of_shape(shape: Value, *, facts: Facts, value: Array | None = None) -> TensorType:
    check(value is None or value.size == 1, "its value must hold one element")
    sizes = elements(shape)
    check_sizes(facts, sizes, "the sizes")
    return TensorType(np.dtype(np.float32) if value is None else value.dtype, tuple(sizes))


@meaning("ConstantOfShape")
def _constant_of_shape(shape: Array, *, value: Array | None = None) -> Array:
    fill = np.zeros((), np.float32) if value is None else value.reshape(())
    return np.full(elements(shape), fill, fill.dtype)


@rule("Range", cost=per_output())
def range_(start: Value, limit: Value, delta: Value, *, facts: Facts) -> TensorType:
    dtype = common_dtype(start, limit, delta)
    return TensorType(dtype, (_count(single(start), single(limit), single(delta), dtype, facts),))


def _count(start: Any, limit: Any, delta: Any, dtype: DType, facts: Facts) -> Dim:
    if dtype.kind in "iu":
        facts.require(dims.not_equal(delta, 0), "delta must not be 0")
        return facts.maximum(-((start - limit) // delta), 0)
    facts.require(1 - real("equal", delta, 0.0), "delta must not be 0")
    span = real("float64" if dtype == np.float64 else "float32", real("sub", limit, start))
    return facts.maximum(real("trunc", real("ceil", real("div", span, delta))), 0)


@meaning("Range")
def _range(start: Array, limit: Array, delta: Array) -> Any:
    count: Any = _count(start.item(), limit.item(), delta.item(), start.dtype, Facts())
    wide = np.promote_types(start.dtype, np.int64 if start.dtype.kind in "iu" else np.float32)
    steps = np.arange(count).astype(wide) * delta.astype(wide).reshape(())
    return (start.astype(wide).reshape(()) + steps).astype(start.dtype)


@rule("AffineGrid", cost=per_output())
def affine_grid(theta: Value, size: Value, *, facts: Facts) -> TensorType:
    sizes = elements(size)
    check(len(sizes) in (4, 5), "its size must have 4 or 5 elements")
    check_sizes(facts, sizes, "the sizes")
    batch, _, *sides = sizes
    check_shape(theta, batch, len(sides), len(sides) + 1)
    return theta.type.with_shape((batch, *sides, len(sides)))


@rule("RandomNormal", "RandomUniform", random=True)
def random(*, facts: Facts, shape: Sequence[int], dtype: int = 1) -> TensorType:
    check_sizes(facts, shape, "the sizes")
    return TensorType(protos.dtype_from_code(dtype), tuple(shape))


@rule("RandomNormalLike", "RandomUniformLike", "Bernoulli", random=True)
@rule("EyeLike")
def like(x: Value, *, node: Node, dtype: int | None = None) -> TensorType:
    if node.op == "EyeLike":
        check_rank(x, 2)
    return TensorType(x.dtype if dtype is None else protos.dtype_from_code(dtype), x.shape)


declare("Multinomial", random=True)
declare("tflite.MULTINOMIAL", "tflite.RANDOM_STANDARD_NORMAL", "tflite.RANDOM_UNIFORM", random=True)
declare("tflite.READ_VARIABLE", "tflite.HASHTABLE_FIND", "tflite.HASHTABLE_SIZE", random=True)
