"""Element-wise operators on one symbolic element, exactly as the element type would compute them.

An integer is a dim, a boolean is a dim that is 0 or 1, and a float is a real.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from bevel import dims
from bevel.dims import Dim, Expr, Facts, real
from bevel.dims.expr import post_order
from bevel.graph import DType, Node

_COMPARISONS: dict[str, Callable[..., Any]] = {
    "Equal": lambda less, equal, a, b: equal(a, b),
    "Less": lambda less, equal, a, b: less(a, b),
    "Greater": lambda less, equal, a, b: less(b, a),
    "LessOrEqual": lambda less, equal, a, b: dims.maximum(less(a, b), equal(a, b)),
    "GreaterOrEqual": lambda less, equal, a, b: dims.maximum(less(b, a), equal(a, b)),
}
_ON_INTEGERS: dict[str, Callable[..., Dim]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": dims.trunc_div,
    "Mod": operator.mod,
    "Neg": operator.neg,
    "Abs": lambda x: dims.maximum(x, -x),
    "Relu": lambda x: dims.maximum(x, 0),
    "Sign": lambda x: dims.less(0, x) - dims.less(x, 0),
    "Equal": dims.equal,
    "Less": dims.less,
    "Greater": lambda a, b: dims.less(b, a),
    "LessOrEqual": dims.less_equal,
    "GreaterOrEqual": lambda a, b: dims.less_equal(b, a),
    "Not": lambda x: 1 - x,
    "And": dims.minimum,
    "Or": dims.maximum,
    "Xor": dims.not_equal,
}
_STEPS = {"Add", "Sub", "Mul", "Div", "Min", "Max", "Abs", "Sqrt", "Floor", "Ceil", "Round"}
# These give the same 64 bits whether their operands have wrapped around yet or not.
_WRAPPING = {"Add", "Sub", "Mul", "Neg"}
_OTHERS = {"Cast", "CastLike", "Where", "Clip", "Pow", "Reciprocal"}
OPERATORS = frozenset({*_ON_INTEGERS, *_STEPS, *_OTHERS})


class Inexact(Exception):
    """No expression gives this operator's very result."""


def is_tracked(dtype: DType) -> bool:
    return dtype.kind in "biu" or dtype in (np.float16, np.float32, np.float64)


def apply(node: Node, *args: Any) -> Any:
    """One element of an element-wise node's output. An absent input's is None."""
    facts, result = node.graph.facts, node.output.dtype
    dtype = result if node.inputs[0] is None else node.inputs[0].dtype
    if node.op in ("Cast", "CastLike"):
        return cast(args[0], dtype, result, facts)
    if node.op == "Where":
        return _where(facts.settle(args[0]), args[1], args[2], result)
    if node.op == "Clip" and node.version >= 11:
        x, low, high = (*args, None, None)[:3]
        x = x if low is None else combine("Max", dtype, facts, x, low)
        return x if high is None else combine("Min", dtype, facts, x, high)
    if node.op == "Pow" and not isinstance(args[1], Expr) and args[1] in (1, 2):
        return args[0] if args[1] == 1 else combine("Mul", dtype, facts, args[0], args[0])
    if node.op == "Mod" and node.attributes.get("fmod") and dtype.kind != "f":
        a, b = (_in_64_bits(x, facts) for x in args)
        return a - dims.trunc_div(a, b) * b
    if node.op in ("Min", "Max"):
        return reduce(lambda a, b: combine(node.op, dtype, facts, a, b), args)
    return combine(node.op, dtype, facts, *args)


def combine(op: str, dtype: DType, facts: Facts, *args: Any) -> Any:
    if dtype.kind == "f":
        return _on_floats(op, dtype, *args)
    if op not in _WRAPPING and dtype == np.int64:
        args = tuple(_in_64_bits(x, facts) for x in args)
    if op in ("Min", "Max"):
        return facts.minimum(*args) if op == "Min" else facts.maximum(*args)
    if op not in _ON_INTEGERS:
        raise Inexact(op)
    result = _ON_INTEGERS[op](*args)
    return facts.settle(result) if op in _COMPARISONS else _wrapped(result, dtype, facts)


def cast(x: Any, source: DType, target: DType, facts: Facts) -> Any:
    if source == target:
        return x
    if source == np.int64:
        x = _in_64_bits(x, facts)
    if target.kind == "f":
        return real(target.name, x)
    if target.kind == "b":
        return 1 - (real("equal", x, 0.0) if source.kind == "f" else dims.equal(x, 0))
    if source == np.uint64 and isinstance(x, Expr) and x.high > dims.INT64_MAX:
        raise Inexact("Cast")
    return _wrapped(real("trunc", x) if source.kind == "f" else x, target, facts)


def _on_floats(op: str, dtype: DType, *args: Any) -> Any:
    if op in _COMPARISONS:
        less, equal = (lambda a, b: real("less", a, b)), (lambda a, b: real("equal", a, b))
        return _COMPARISONS[op](less, equal, *args)
    if op in ("Neg", "Reciprocal"):
        op, args = ("Mul", (-1.0, *args)) if op == "Neg" else ("Div", (1.0, *args))
    if op not in _STEPS:
        raise Inexact(op)
    return real(dtype.name, real(op.lower(), *args))


def _where(condition: Dim, a: Any, b: Any, dtype: DType) -> Any:
    if dtype.kind == "f" and isinstance(condition, Expr):
        raise Inexact("Where")
    return dims.where(condition, a, b)


def _wrapped(x: Dim, dtype: DType, facts: Facts) -> Dim:
    """Two's complement overflow. A symbolic int64 waits until that matters, unless it is huge."""
    if dtype.kind == "b":
        return x
    if dtype == np.int64 and isinstance(x, Expr):
        is_huge = x.op == "product" or _largest_coefficient(x) > dims.INT64_MAX
        return _around(x, dims.INT64_MIN, dims.INT64_MAX) if is_huge else x
    least, most = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    low, high = dims.bounds(x)
    if least <= low and high <= most:
        return x
    if not isinstance(x, Expr) or dtype != np.int32:
        return _around(x, least, most)
    # Converters from TensorFlow keep every shape in int32, so plain dims are worth a guard.
    return (
        x if _stays_within(x, least, most, facts, _is_like_a_size(x)) else _around(x, least, most)
    )


def _is_like_a_size(x: Expr) -> bool:
    """Whether this is no more than a few sizes added up, as layers of a network make them."""
    return all(
        part.op in ("floordiv", "broadcast", "min", "max")
        or (part.op == "symbol" and part.low >= 0)
        or (part.op == "sum" and all(len(m) <= 1 and abs(c) <= 64 for m, c in part.args))
        for part in post_order([x])
    )


def _in_64_bits(x: Dim, facts: Facts) -> Dim:
    """An int64 as the model holds it, for an operator that can tell whether it has wrapped."""
    least, most = dims.INT64_MIN, dims.INT64_MAX
    if not isinstance(x, Expr) or (least <= x.low and x.high <= most):
        return x
    is_modest = _largest_coefficient(x) < 1 << 24
    return x if _stays_within(x, least, most, facts, is_modest) else _around(x, least, most)


def _stays_within(x: Expr, least: int, most: int, facts: Facts, unguarded: bool) -> bool:
    """Guards the range. Where there can be no guard, the answer is `unguarded`."""
    if facts.exact:
        return unguarded
    sides = dims.less_equal(least, x), dims.less_equal(x, most)
    return all(facts.decide(side, usually=True) for side in sides)


def _around(x: Dim, least: int, most: int) -> Dim:
    return (x - least) % (most - least + 1) + least


def _largest_coefficient(x: Expr) -> int:
    return max(abs(c) for _, c in x.args) if x.op == "sum" else 1
