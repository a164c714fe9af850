"""Ensembles of trees: a `bevel.Forest`, and what becomes of its sums."""

import numpy as np

from bevel.errors import BevelError
from bevel.graph import Array, Node, Value
from bevel.ops.estimators import AGGREGATES, named
from bevel.ops.features import listed
from bevel.ops.forest import COMBINE
from bevel.passes.lower.classical.scores import best, both_sides, labelled, table, transformed
from bevel.passes.lower.classical.tree_reading import Trees, numbers, read_by_ids, read_by_places
from bevel.passes.lower.classical.tree_tables import forest_tables
from bevel.passes.lower.registry import lowering
from bevel.passes.rewrite import Patch


def _walked(patch: Patch, x: Value, count: int) -> tuple[Value, Trees, Array]:
    """The trees' joint result for each target, and the base values, which are not yet added."""
    node, attributes = patch.node, patch.node.attributes
    x = table(patch, x, np.float64 if x.dtype == np.float64 else np.float32)
    aggregate = named(node, "aggregate_function", AGGREGATES, "SUM")
    combine = "SUM" if aggregate == "AVERAGE" else aggregate
    try:
        if node.op_type == "TreeEnsemble":
            trees = read_by_places(attributes, x.dtype)
        else:
            prefix = "class" if node.op_type.endswith("Classifier") else "target"
            trees = read_by_ids(attributes, prefix, x.dtype)
        base = numbers(attributes, "base_values", x.dtype)
        if len(base) not in (0, 1, count):
            raise BevelError(f"{len(base)} base values do not suit {count} targets")
        tables = forest_tables(trees, count, combine)
    except BevelError as error:
        raise BevelError(f"{node}: {error}") from None
    y = patch.add("bevel.Forest", x, *tables, targets=count, combine=combine)
    if aggregate == "AVERAGE":
        y = patch.add("Div", y, len(trees.roots))
    elif combine != "SUM":
        y = patch.add("Where", patch.add("Equal", y, COMBINE[combine][1]), 0, y)
    return y, trees, base


def _raised(patch: Patch, y: Value, base: Array) -> Value:
    return patch.add("Add", y, base) if base.any() else y


@lowering("ai.onnx.ml.TreeEnsembleRegressor", "ai.onnx.ml.TreeEnsemble")
def regress(patch: Patch, x: Value, *, node: Node, n_targets: int = 1) -> Value:
    y, _, base = _walked(patch, x, n_targets)
    return patch.cast(transformed(patch, _raised(patch, y, base)), node.output.dtype)


@lowering("ai.onnx.ml.TreeEnsembleClassifier")
def classify(patch: Patch, x: Value, *, node: Node) -> list[Value]:
    """With two classes, the leaves may all name the first and yet score the second.

    That score is a probability if no weight is negative, and a margin otherwise.
    """
    count = len(listed(node, "classlabels")[0])
    y, trees, base = _walked(patch, x, count)
    y, scored = _raised(patch, y, base), np.unique(trees.targets).tolist()
    if count != 2 or len(scored) != 1:
        return [best(patch, y), patch.cast(transformed(patch, y), np.float32)]
    score = patch.add("Slice", y, scored, [scored[0] + 1], [1])
    is_probability = bool((trees.weights >= 0).all())
    label = labelled(patch, patch.add("Greater", score, 0.5 if is_probability else 0))
    if scored == [0]:
        y = both_sides(patch, score, is_probability=is_probability)
    return [label, patch.cast(y if scored == [0] else transformed(patch, y), np.float32)]
