"""Operators on sparse data: segments, indices of a few elements, and distinct values."""

import numpy as np

from bevel.graph import Node, Value
from bevel.passes.tflite.builder import Builder, lowers

_REDUCTIONS = {"SUM": "add", "PROD": "mul", "MAX": "max", "MIN": "min"}


@lowers("SEGMENT_SUM")
def sorted_segments(b: Builder, x: Value, ids: Value) -> Value:
    last = b.add("ReduceMax", b.add("Concat", [-1], b.vector(ids), axis=0))
    return _reduced(b, x, ids, b.add("Add", last, 1), "add")


@lowers(*(f"UNSORTED_SEGMENT_{name}" for name in _REDUCTIONS))
def segments(b: Builder, x: Value, ids: Value, count: Value, *, node: Node) -> Value:
    """What has a negative id goes to a row before the first, which is then dropped."""
    rows = b.add("Max", b.add("Add", b.cast(ids, np.int64), 1), 0)
    count = b.add("Add", b.vector(count), 1)
    y = _reduced(b, x, rows, count, _REDUCTIONS[node.op_type.rpartition("_")[2]])
    return b.add("Slice", y, [1], count)


def _reduced(b: Builder, x: Value, ids: Value, count: Value, reduction: str) -> Value:
    ends = np.finfo(x.dtype) if x.dtype.kind == "f" else np.iinfo(x.dtype)
    neutral = {"add": 0, "mul": 1, "max": ends.min, "min": ends.max}[reduction]
    shape = b.add("Concat", count, b.add("Shape", x, start=ids.rank), axis=0)
    rows = b.add("Unsqueeze", b.cast(ids, np.int64), [-1])
    empty = b.add("Expand", b.constant(neutral, x.dtype), shape)
    return b.add("ScatterND", empty, rows, x, reduction=reduction)


@lowers("SPARSE_TO_DENSE")
def densified(b: Builder, indices: Value, shape: Value, values: Value, default: Value) -> Value:
    indices = b.cast(indices, np.int64)
    indices = indices if indices.rank == 2 else b.add("Reshape", indices, [-1, 1])
    values = b.add("Expand", values, b.length(indices, 0))
    return b.add("ScatterND", b.add("Expand", b.scalar(default), b.vector(shape)), indices, values)


@lowers("EMBEDDING_LOOKUP_SPARSE")
def bags(
    b: Builder,
    ids: Value,
    indices: Value,
    shape: Value,
    weights: Value,
    table: Value,
    *,
    combiner: str = "SUM",
) -> Value:
    """The rows whose indices differ only in the last are weighed and combined."""
    places = b.add("Slice", b.cast(indices, np.int64), [0], [-1], [1])
    bag_shape = b.add("Slice", b.vector(shape), [0], [-1])
    weights = b.add("Reshape", weights, [-1, *[1] * (table.rank - 1)])

    def summed(x: Value) -> Value:
        whole = b.add("Concat", bag_shape, b.add("Shape", x, start=1), axis=0)
        return b.add("ScatterND", b.add("Expand", b.like(x, 0), whole), places, x, reduction="add")

    y = summed(b.add("Mul", b.add("Gather", table, ids), weights))
    if combiner == "SUM":
        return y
    if combiner == "MEAN":
        totals = summed(weights)
    else:
        totals = b.add("Sqrt", summed(b.add("Mul", weights, weights)))
    is_empty = b.add("Equal", summed(b.add("Abs", weights)), b.like(y, 0))
    return b.add("Where", is_empty, y, b.add("Div", y, totals))


@lowers("UNIQUE")
def unique(b: Builder, x: Value, *, node: Node) -> list[Value]:
    """In the order of their first appearance."""
    values, _, places = b.add_many("Unique", 3, x, sorted=0)
    declared = node.outputs[1]
    return [values, b.cast(places, declared.dtype) if declared else places]
