"""From an estimator's input to a table, and from its raw scores to labels and probabilities."""

import math
from typing import Any

import numpy as np

from bevel.graph import Value
from bevel.ops.estimators import TRANSFORMS, named
from bevel.ops.features import as_table, listed
from bevel.passes.rewrite import Patch

# Of Winitzki's approximation to the inverse of erf, which ONNX's reference uses too.
_WINITZKI = 0.147


def table(patch: Patch, x: Value, dtype: Any = np.float32) -> Value:
    return patch.reshape(patch.cast(x, dtype), as_table(x))


def transform_of(patch: Patch) -> str:
    return named(patch.node, "post_transform", TRANSFORMS, "NONE")


def transformed(patch: Patch, scores: Value) -> Value:
    transform = transform_of(patch)
    if transform == "LOGISTIC":
        return patch.add("Sigmoid", scores)
    if transform == "PROBIT":
        return _probit(patch, scores)
    if transform == "NONE" or scores.shape[1] == 1:
        return scores
    if transform == "SOFTMAX_ZERO":
        is_zero = patch.add("LessOrEqual", patch.add("Abs", scores), 1e-7)
        scores = patch.add("Where", is_zero, patch.constant(-np.inf, scores.dtype), scores)
    return patch.add("Softmax", scores, axis=1)


def _probit(patch: Patch, p: Value) -> Value:
    x = patch.add("Sub", patch.add("Mul", p, 2), 1)
    log = patch.add("Log", patch.add("Mul", patch.add("Sub", 1, x), patch.add("Add", x, 1)))
    v = patch.add("Add", patch.add("Mul", log, 0.5), 2 / (math.pi * _WINITZKI))
    root = patch.add(
        "Sqrt", patch.add("Sub", patch.add("Mul", v, v), patch.add("Div", log, _WINITZKI))
    )
    size = patch.add("Sqrt", patch.add("Mul", patch.add("Sub", root, v), 2))
    return patch.add("Mul", patch.add("Sign", x), size)


def both_sides(patch: Patch, score: Value, *, is_probability: bool) -> Value:
    """The scores of two classes, from the one column that holds the second's."""
    transform = transform_of(patch)
    pair = patch.add("Mul", score, patch.constant([-1, 1], score.dtype))
    if is_probability and transform != "LOGISTIC":
        pair = patch.add("Add", pair, patch.constant([1, 0], score.dtype))
    return transformed(patch, pair) if transform in ("LOGISTIC", "PROBIT") else pair


def labelled(patch: Patch, index: Value) -> Value:
    labels, dtype = listed(patch.node, "classlabels")
    index = patch.reshape(patch.cast(index, np.int64), index.shape[:1])
    if tuple(labels) == tuple(range(len(labels))):
        return index
    return patch.add("Gather", patch.constant(labels, dtype), index)


def best(patch: Patch, scores: Value) -> Value:
    return labelled(patch, patch.add("ArgMax", scores, axis=1, keepdims=0))
