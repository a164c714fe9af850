"""Operators that make their elements: constants, ranges, diagonals and random numbers."""

import numpy as np

from bevel.graph import Node, Value
from bevel.passes.tflite.builder import Builder, lowers
from bevel.passes.tflite.movement import broadcast_to, zero_of

# ONNX's seed is a float32, which holds every whole number below this.
_SEEDS = 1 << 24


@lowers("FILL")
def fill(b: Builder, shape: Value, element: Value) -> Value:
    return broadcast_to(b, element, shape)


@lowers("ZEROS_LIKE")
def zeros_like(b: Builder, x: Value) -> Value:
    return b.add("Expand", zero_of(b, x), b.add("Shape", x))


@lowers("RANGE")
def arithmetic_range(b: Builder, start: Value, limit: Value, step: Value) -> Value:
    """LiteRT counts floats in their own type, where ONNX divides in float64."""
    start, limit, step = (b.add("Reshape", x, []) for x in (start, limit, step))
    if start.dtype.kind != "f":
        return b.add("Range", start, limit, step)
    count = b.add("Ceil", b.add("Div", b.add("Sub", limit, start), step))
    one_unless_stuck = b.cast(b.cast(step, np.bool_), np.int64)
    positions = b.cast(b.add("Range", 0, b.cast(count, np.int64), one_unless_stuck), start.dtype)
    return b.add("Add", b.add("Mul", positions, step), start)


def positions(b: Builder, x: Value, axis: int) -> Value:
    """0, 1, 2 and so on, for each index of an axis."""
    return b.add("Range", 0, b.scalar(b.length(x, axis)), 1)


@lowers("MATRIX_DIAG")
def diagonal_matrix(b: Builder, diagonal: Value) -> Value:
    columns = positions(b, diagonal, -1)
    is_diagonal = b.add("Equal", b.add("Unsqueeze", columns, [1]), columns)
    return b.add("Where", is_diagonal, b.add("Unsqueeze", diagonal, [-1]), b.like(diagonal, 0))


@lowers("MATRIX_SET_DIAG")
def with_diagonal(b: Builder, x: Value, diagonal: Value) -> Value:
    rows, columns = positions(b, x, -2), positions(b, x, -1)
    is_diagonal = b.add("Equal", b.add("Unsqueeze", rows, [1]), columns)
    places = b.add("Min", columns, b.add("Sub", b.length(diagonal, -1), 1))
    spread = b.add("Unsqueeze", b.add("Gather", diagonal, places, axis=-1), [-2])
    return b.add("Where", is_diagonal, spread, x)


@lowers("RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL")
def random(b: Builder, shape: Value, *, node: Node) -> Value:
    op = "RandomUniformLike" if node.op_type == "RANDOM_UNIFORM" else "RandomNormalLike"
    return b.add(op, broadcast_to(b, b.constant(0, np.float32), shape), **_seed(node))


@lowers("MULTINOMIAL")
def multinomial(b: Builder, logits: Value, count: Value, *, node: Node) -> Value:
    """Each sample is the number of classes whose running sum a uniform number has passed."""
    sums = b.add("CumSum", b.add("Softmax", logits, axis=-1), -1)
    shape = b.add("Concat", b.length(logits, 0), b.vector(count), [1], axis=0)
    shares = b.add("RandomUniformLike", b.add("Expand", np.float32(0), shape), **_seed(node))
    sums = b.add("Unsqueeze", b.add("Div", sums, b.add("Gather", sums, [-1], axis=1)), [1])
    passed = b.cast(b.add("LessOrEqual", sums, shares), node.output.dtype)
    return b.add("ReduceSum", passed, [2], keepdims=0)


def _seed(node: Node) -> dict[str, float]:
    first, second = (node.attributes.get(name, 0) for name in ("seed", "seed2"))
    return {"seed": float((first * 1_000_003 + second) % _SEEDS)} if first or second else {}
