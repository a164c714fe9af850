"""Operators that pick or place elements by index."""

from typing import Any

import numpy as np

from bevel import dims
from bevel.dims import Dim, Facts
from bevel.errors import BevelError, quoted
from bevel.graph import Array, TensorType, Value
from bevel.ops.checks import (
    MOST_AXES,
    axis_of,
    check,
    check_rank,
    check_shape,
    common_dtype,
    one_of,
    replaced,
    single,
)
from bevel.ops.cost import per_input
from bevel.ops.registry import Unhandled, meaning, rule

_REDUCTIONS = ("none", "add", "mul", "max", "min", "mean")
_COMBINED = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
_OUT_OF_RANGE = "index {} is out of range for an axis of size {}"


@rule("Gather", moves=True)
def gather(x: Value, indices: Value, *, axis: int = 0) -> TensorType:
    axis = axis_of(axis, x.rank)
    _check_known_indices(indices, x.shape[axis])
    return x.type.with_shape(replaced(x.shape, axis, *indices.shape))


@rule("GatherElements", moves=True)
def gather_elements(x: Value, indices: Value, *, facts: Facts, axis: int = 0) -> TensorType:
    axis = axis_of(axis, x.rank)
    check_rank(indices, x.rank)
    for i in range(x.rank):
        fits = 1 if i == axis else dims.less_equal(indices.shape[i], x.shape[i])
        facts.require(fits, "indices of shape {} exceed data of shape {}", indices.shape, x.shape)
    _check_known_indices(indices, x.shape[axis])
    return x.type.with_shape(indices.shape)


@rule("GatherND", moves=True)
def gather_nd(x: Value, indices: Value, *, facts: Facts, batch_dims: int = 0) -> TensorType:
    check(0 <= batch_dims < min(x.rank, indices.rank), f"batch_dims {batch_dims} is out of range")
    depth = _index_depth(indices, x.rank - batch_dims)
    for a, b in zip(x.shape[:batch_dims], indices.shape, strict=False):
        facts.same(a, b, "data {} and indices {} differ in a batch dim", x.shape, indices.shape)
    return x.type.with_shape((*indices.shape[:-1], *x.shape[batch_dims + depth :]))


@rule("ScatterElements", "Scatter", cost=per_input(2))
def scatter_elements(
    x: Value,
    indices: Value,
    updates: Value,
    *,
    facts: Facts,
    axis: int = 0,
    reduction: str = "none",
) -> TensorType:
    one_of("reduction", reduction, *_REDUCTIONS)
    common_dtype(x, updates)
    gather_elements(x, indices, facts=facts, axis=axis)
    check_shape(updates, *indices.shape)
    return x.type


@rule("ScatterND", cost=per_input(2))
def scatter_nd(x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> TensorType:
    one_of("reduction", reduction, *_REDUCTIONS)
    common_dtype(x, updates)
    depth = _index_depth(indices, x.rank)
    check_shape(updates, *indices.shape[:-1], *x.shape[depth:])
    return x.type


@rule("OneHot")
def one_hot(
    indices: Value, depth: Value, values: Value, *, facts: Facts, axis: int = -1
) -> TensorType:
    check_shape(values, 2)
    count = dims.real("trunc", single(depth)) if depth.dtype.kind == "f" else single(depth)
    facts.require(dims.less(0, count), "depth is {}, but must be positive", count)
    axis = axis_of(axis, indices.rank + 1)
    return values.type.with_shape((*indices.shape[:axis], count, *indices.shape[axis:]))


def _index_depth(indices: Value, most: int) -> int:
    check_rank(indices, 1, MOST_AXES)
    depth: int = indices.graph.facts.concrete(indices.shape[-1])
    check(depth <= most, f"{quoted(indices.name)} indexes {depth} axes, but the data has {most}")
    return depth


def _check_known_indices(indices: Value, size: Dim) -> None:
    known = indices.known
    if known is None or not known.size:
        return
    for index in known.flat if known.dtype == object else {int(known.min()), int(known.max())}:
        for side in (dims.less(index, size), dims.less_equal(-size, index)):
            indices.graph.facts.require(side, _OUT_OF_RANGE, index, size)


def _in_range(indices: Array, size: int) -> Array:
    for index in (indices.min(), indices.max()) if indices.size else ():
        if not -size <= int(index) < size:
            raise BevelError(_OUT_OF_RANGE.format(index, size))
    return indices


@meaning("Gather")
def _gather(x: Array, indices: Array, *, axis: int = 0) -> Array:
    axis = axis_of(axis, x.ndim)
    if x.size and x.flags.c_contiguous:  # `take` is quick, but it would copy any other array.
        try:
            return np.asarray(x.take(indices, axis), x.dtype)
        except IndexError:
            pass
    places: Any = (*[slice(None)] * axis, _in_range(indices, x.shape[axis]), ...)
    return np.asarray(x[places], x.dtype)


def _element_places(x: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    places: list[Array] = list(np.indices(indices.shape, sparse=True))
    places[axis] = _in_range(indices, x.shape[axis])
    return tuple(places)


@meaning("GatherElements")
def _gather_elements(x: Array, indices: Array, *, axis: int = 0) -> Any:
    return x[_element_places(x, indices, axis)]


def _scattered(x: Array, places: tuple[Array, ...], updates: Array, reduction: str) -> Array:
    y = x.copy()
    if reduction == "none":
        y[places] = updates
    elif reduction in _COMBINED:
        _COMBINED[reduction].at(y, places, updates)
    else:
        raise Unhandled
    return y


@meaning("ScatterElements")
def _scatter_elements(
    x: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: str = "none"
) -> Array:
    return _scattered(x, _element_places(x, indices, axis), updates, reduction)


@meaning("ScatterND")
def _scatter_nd(x: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Array:
    if not indices.shape[-1]:
        raise Unhandled
    places = tuple(map(_in_range, np.moveaxis(indices, -1, 0), x.shape))
    return _scattered(x, places, updates, reduction)
