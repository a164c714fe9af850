"""Tracking the elements of small tensors, which is how shapes flow through shape arithmetic."""

import math
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from bevel.dims import Expr, Facts
from bevel.graph import Array, DType, Node, TensorType, Value, present
from bevel.ops import scalars
from bevel.ops.reductions import reduced_axes
from bevel.ops.registry import MEANINGS, Known
from bevel.ops.traits import traits_of

MOST_ELEMENTS = 64

_REDUCERS = {"ReduceSum": "Add", "ReduceProd": "Mul", "ReduceMin": "Min", "ReduceMax": "Max"}
_COMPUTED = scalars.OPERATORS | {*_REDUCERS, "ConstantOfShape", "Range"}


def pack(items: Iterable[Any], shape: Sequence[Any], dtype: DType) -> Array:
    """Contents for a value: of its own dtype if all are numbers, which wrap as that would."""
    items = list(items)
    if any(isinstance(item, Expr) for item in items):
        array = np.empty(len(items), object)
        array[:] = items
    elif dtype.kind in "iu":
        array = np.array([int(item) % (1 << 64) for item in items], np.uint64).astype(dtype)
    else:
        array = np.array(items, dtype)
    return array.reshape(shape)


def resolved(value: Value, facts: Facts) -> Array | None:
    """A value's known elements, in their simplest spelling."""
    known = value.known
    if known is None or known.dtype == value.type.dtype:
        return known
    return pack(map(facts.resolve, known.flat), known.shape, value.dtype)


def as_results(values: Iterable[Value]) -> tuple[Known, ...]:
    return tuple(Known(value.type, value.contents) for value in values)


def is_small(type: TensorType) -> bool:
    """Whether this is a tensor of numbers with a fixed and small count."""
    if type.shape is None or type.dtype is None or type.container:
        return False
    fixed = [dim for dim in type.shape if isinstance(dim, int)]
    return (
        len(fixed) == len(type.shape)
        and math.prod(max(dim, 1) for dim in fixed) <= MOST_ELEMENTS
        and scalars.is_tracked(type.dtype)
    )


def propagate(node: Node) -> None:
    """Gives a typed node's small outputs their elements, where those of its inputs are known."""
    is_tracked = node.op in _COMPUTED or (traits_of(node.op).moves and node.op in MEANINGS)
    if not is_tracked or any(v is not None and v.known is None for v in node.inputs):
        return
    is_old_broadcast = node.op in scalars.OPERATORS and "axis" in node.attributes
    if is_old_broadcast or not all(is_small(value.type) for value in present(node.outputs)):
        return
    if not all(scalars.is_tracked(value.dtype) for value in present(node.inputs)):
        return
    try:
        results = _results(node, [v and resolved(v, node.graph.facts) for v in node.inputs])
    except scalars.Inexact:
        return
    for value, result in zip(node.outputs, results, strict=False):
        if value is not None:
            array = np.asarray(result)
            symbolic = array.dtype == object
            value.known = pack(array.flat, value.shape, value.dtype) if symbolic else array


def _results(node: Node, arrays: list[Any]) -> Sequence[Any]:
    symbolic = [array is not None and array.dtype == object for array in arrays]
    if node.op == "Concat" and any(symbolic):
        arrays = [_as_objects(array) for array in arrays]
    elif any(symbolic) and not (traits_of(node.op).moves and not any(symbolic[1:])):
        return [_computed(node, arrays)]
    with np.errstate(all="ignore"):
        results = MEANINGS[node.op](node, *arrays)
    return results if isinstance(results, list) else [results]


def _computed(node: Node, arrays: list[Any]) -> Array:
    output, facts = node.output, node.graph.facts
    shape: Any = output.shape
    if node.op in scalars.OPERATORS:
        operands = arrays[:1] if node.op == "CastLike" else arrays
        columns = [np.broadcast_to(_as_objects(array), shape).flat for array in operands]
        items = [scalars.apply(node, *row) for row in zip(*columns, strict=True)]
    elif node.op in _REDUCERS and output.dtype.kind != "f" and 0 < arrays[0].size <= MOST_ELEMENTS:
        axes, op = reduced_axes(node), _REDUCERS[node.op]
        rows = np.moveaxis(_as_objects(arrays[0]), axes, range(-len(axes), 0))
        items = [
            reduce(lambda a, b: scalars.combine(op, output.dtype, facts, a, b), row)
            for row in rows.reshape(math.prod(shape), -1)
        ]
    elif node.op == "Range" and output.dtype.kind != "f":
        items = [arrays[0].item() + i * arrays[2].item() for i in range(shape[0])]
    else:
        raise scalars.Inexact(node.op)
    return pack(items, shape, output.dtype)


def _as_objects(array: Array | None) -> Array:
    if array is None:
        return np.array(None)
    return (array.astype(np.int64) if array.dtype == bool else array).astype(object)
