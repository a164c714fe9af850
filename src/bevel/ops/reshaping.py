"""Operators that read or change a tensor's shape, and leave its elements in order."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from bevel import dims
from bevel.dims import Dim, Expr, Facts, Undecided, product, substitute
from bevel.errors import quoted
from bevel.graph import Array, Node, Shape, TensorType, Value
from bevel.ops.checks import (
    MOST_AXES,
    axes_of,
    axis_of,
    broadcast,
    check,
    check_rank,
    check_sizes,
    elements,
    numbers,
)
from bevel.ops.contents import pack
from bevel.ops.registry import Known, NoRule, meaning, rule

_INT64 = np.dtype(np.int64)
_MISFIT = "cannot reshape {} of shape {} to {}"


@rule("Shape")
def shape_of(x: Value, *, facts: Facts, start: int = 0, end: int | None = None) -> Known:
    sizes = [facts.resolve(dim) for dim in x.shape[start:end]]
    return Known(TensorType(_INT64, (len(sizes),)), pack(sizes, [len(sizes)], _INT64))


@rule("Size")
def size_of(x: Value, *, facts: Facts) -> Known:
    return Known(TensorType(_INT64, ()), pack([facts.resolve(x.size)], (), _INT64))


@rule("Identity", moves=True, reshapes=True)
def identity(x: Value) -> TensorType:
    if x.type.container:
        raise NoRule("Identity")
    return TensorType(x.dtype, x.shape, x.type.quantization)


@rule("Reshape", moves=True, reshapes=True)
def reshape(x: Value, shape: Value, *, facts: Facts, allowzero: int = 0) -> TensorType:
    check_rank(shape, 1)
    asked = elements(shape)
    check(len(asked) <= MOST_AXES, f"a tensor may have at most {MOST_AXES} axes")
    have: Shape = tuple(map(facts.resolve, x.shape))
    complaint = (_MISFIT, quoted(x.name), have, asked)
    free = [i for i, dim in enumerate(asked) if facts.decide(dims.less(dim, 0), usually=False)]
    facts.require(int(len(free) <= 1), *complaint)
    sizes = list(asked)
    for axis, dim in enumerate(asked):
        if axis in free:
            facts.same(dim, -1, *complaint)
        elif axis >= len(have) and not allowzero:
            facts.require(dims.less(0, dim), *complaint)
        elif not allowzero:
            sizes[axis] = _zero_as_copy(have, asked, axis, facts)
    stated = [dim for axis, dim in enumerate(sizes) if axis not in free]
    if not free:
        _check_same_size(have, stated, facts, complaint)
        return x.type.with_shape(sizes)
    for dim in stated:
        if not facts.exact or isinstance(dim, int):
            facts.require(dims.less(0, dim), *complaint)
    total, rest = _without_common_factors(have, stated)
    facts.require(dims.equal(total % rest, 0), *complaint)
    sizes[free[0]] = total // rest
    facts.same(sizes[free[0]] * rest, total, *complaint)
    return x.type.with_shape(sizes)


def _check_same_size(have: Shape, asked: list[Dim], facts: Facts, complaint: Any) -> None:
    """Cancels what cannot be zero, so that the sizes that are left are known to be equal."""
    total, wanted = product(have), product(asked)
    if total == wanted:
        return
    for dim in asked:
        quotients = dims.exact_quotient(total, dim), dims.exact_quotient(wanted, dim)
        if quotients[0] is not None and quotients[1] is not None:
            positive = dims.less(0, dim)
            if facts.proves(positive) if facts.exact else facts.decide(positive, usually=True):
                total, wanted = quotients[0], quotients[1]
    facts.same(total, wanted, *complaint)


def _without_common_factors(above: Sequence[Dim], below: Sequence[Dim]) -> tuple[Dim, Dim]:
    kept, rest = list(above), []
    for dim in below:
        if dim in kept:
            kept.remove(dim)
        else:
            rest.append(dim)
    return product(kept), product(rest)


def _zero_as_copy(have: Shape, asked: list[Dim], axis: int, facts: Facts) -> Dim:
    """A size of 0 stands for the input's own size at that axis, even when it is computed."""
    dim, own = asked[axis], have[axis]
    if not isinstance(dim, Expr):
        return dim or own
    if dims.exact_quotient(own * _scale(dim), dim) is not None or substitute(own, {dim: 0}) == 0:
        return dim
    try:
        return dim if facts.decide(dims.less(0, dim), usually=True) else own
    except Undecided:
        others = [other for i, other in enumerate(asked) if i != axis]
        nothing_else_empty = all(facts.proves(dims.less(0, other)) for other in others)
        if nothing_else_empty and dims.exact_quotient(product(have), dim) is not None:
            return dim
        return dims.where(dims.equal(dim, 0), own, dim)


def _scale(dim: Expr) -> int:
    return math.gcd(*(c for _, c in dim.args)) if dim.op == "sum" else 1


@rule("Flatten", moves=True, reshapes=True)
def flatten(x: Value, *, axis: int = 1) -> TensorType:
    axis = axis if axis == x.rank else axis_of(axis, x.rank)
    return x.type.with_shape((product(x.shape[:axis]), product(x.shape[axis:])))


@rule("Squeeze", moves=True, reshapes=True)
def squeeze(
    x: Value, given: Value | None = None, *, facts: Facts, axes: Sequence[int] = ()
) -> TensorType:
    dropped = {axis_of(axis, x.rank) for axis in numbers(given or axes)}
    if not dropped:
        ones = [facts.decide(dims.equal(dim, 1), usually=False) for dim in x.shape]
        dropped = {axis for axis, one in enumerate(ones) if one}
    for axis in dropped:
        facts.same(x.shape[axis], 1, "cannot squeeze axis {} of shape {}", axis, x.shape)
    return x.type.with_shape(dim for axis, dim in enumerate(x.shape) if axis not in dropped)


@rule("Unsqueeze", moves=True, reshapes=True)
def unsqueeze(x: Value, given: Value | None = None, *, axes: Sequence[int] = ()) -> TensorType:
    axes = numbers(given or axes)
    rank, rest = x.rank + len(axes), iter(x.shape)
    added = axes_of(axes, rank)
    return x.type.with_shape(1 if axis in added else next(rest) for axis in range(rank))


@rule("Expand", moves=True)
def expand(x: Value, shape: Value, *, facts: Facts) -> TensorType:
    sizes = elements(shape)
    check_sizes(facts, sizes, "the sizes")
    return x.type.with_shape(broadcast(facts, x.shape, tuple(sizes)))


@rule("Tile", moves=True)
def tile(x: Value, repeats: Value, *, facts: Facts) -> TensorType:
    counts = elements(repeats)
    check(len(counts) == x.rank, f"{len(counts)} repeats do not suit a tensor of rank {x.rank}")
    check_sizes(facts, counts, "the repeats")
    return x.type.with_shape(dim * count for dim, count in zip(x.shape, counts, strict=True))


@meaning("Reshape")
def _reshape(x: Array, shape: Array, *, allowzero: int = 0) -> Array:
    sizes = [x.shape[i] if n == 0 and not allowzero else n for i, n in enumerate(shape.tolist())]
    check(min(sizes, default=0) >= -1, f"cannot reshape to {sizes}")
    return x.reshape(sizes)


@meaning("Flatten")
def _flatten(x: Array, *, axis: int = 1) -> Array:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@meaning("Squeeze", "Unsqueeze")
def _squeeze(x: Array, given: Array | None = None, *, node: Node, axes: Any = ()) -> Array:
    axes = elements(axes if given is None else given)
    if node.op == "Unsqueeze":
        return np.expand_dims(x, tuple(axes))
    return x.squeeze(tuple({axis_of(axis, x.ndim) for axis in axes}) or None)


@meaning("Expand")
def _expand(x: Array, shape: Array) -> Array:
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(elements(shape))))


meaning("Identity")(lambda x: [x])
meaning("Tile")(lambda x, repeats: np.tile(x, elements(repeats)))
meaning("Size")(lambda x: np.array(x.size, np.int64))
meaning("Shape")(lambda x, *, start=0, end=None: np.array(x.shape[start:end], np.int64))
