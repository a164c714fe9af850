"""Linear regressors and classifiers."""

from collections.abc import Sequence

import numpy as np

from bevel.graph import Node, Value
from bevel.ops.features import listed
from bevel.passes.lower.classical.scores import best, both_sides, labelled, table, transformed
from bevel.passes.lower.registry import lowering
from bevel.passes.rewrite import Patch


def weighted(
    patch: Patch, x: Value, weights: Sequence[float], count: int, offsets: Sequence[float] = ()
) -> Value:
    """`weights` has a row for each of the `count` scores."""
    matrix = np.array(weights, x.dtype).reshape(count, -1)
    y = patch.add("MatMul", x, np.ascontiguousarray(matrix.T))
    return patch.add("Add", y, np.array(offsets, x.dtype)) if offsets else y


@lowering("ai.onnx.ml.LinearRegressor")
def regress(
    patch: Patch,
    x: Value,
    *,
    coefficients: Sequence[float] = (),
    intercepts: Sequence[float] = (),
    targets: int = 1,
) -> Value:
    return transformed(patch, weighted(patch, table(patch, x), coefficients, targets, intercepts))


@lowering("ai.onnx.ml.LinearClassifier")
def classify(
    patch: Patch,
    x: Value,
    *,
    node: Node,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
) -> list[Value]:
    classes = len(listed(node, "classlabels")[0])
    count = len(intercepts) or classes
    scores = weighted(patch, table(patch, x), coefficients, count, intercepts)
    if count == classes:
        return [best(patch, scores), transformed(patch, scores)]
    label = labelled(patch, patch.add("Greater", scores, 0))
    return [label, both_sides(patch, scores, is_probability=True)]
