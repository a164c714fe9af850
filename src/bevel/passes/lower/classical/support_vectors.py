"""Support vector machines, laid out as LIBSVM has them."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from bevel.graph import Array, Node, Value
from bevel.ops.features import listed
from bevel.passes.lower.classical.linear import weighted
from bevel.passes.lower.classical.scores import best, both_sides, table, transform_of, transformed
from bevel.passes.lower.registry import lowering
from bevel.passes.rewrite import Patch

_LEAST_ODDS = 1e-7


def _similarities(patch: Patch, x: Value, count: int) -> Value:
    """The kernel of each row with each of the `count` support vectors."""
    attributes = patch.node.attributes
    kind, vectors = attributes.get("kernel_type", "LINEAR"), attributes["support_vectors"]
    gamma, shift, degree = attributes.get("kernel_params") or (0.0, 0.0, 0.0)
    if kind == "RBF":
        # Multiplied out, the square would lose the digits of features that are far from zero.
        points = np.array(vectors, np.float32).reshape(count, -1)
        gaps = patch.add("Sub", patch.reshape(x, (x.shape[0], 1, x.shape[1])), points)
        squares = patch.add("ReduceSum", patch.add("Mul", gaps, gaps), [2], keepdims=0)
        return patch.add("Exp", patch.add("Mul", squares, -gamma))
    dots = weighted(patch, x, vectors, count)
    if kind == "LINEAR":
        return dots
    scaled = patch.add("Add", patch.add("Mul", dots, gamma), shift)
    return patch.add("Pow", scaled, degree) if kind == "POLY" else patch.add("Tanh", scaled)


@lowering("ai.onnx.ml.SVMRegressor")
def regress(
    patch: Patch,
    x: Value,
    *,
    rho: Sequence[float],
    coefficients: Sequence[float] = (),
    n_supports: int = 0,
    one_class: int = 0,
) -> Value:
    x = table(patch, x)
    x = _similarities(patch, x, n_supports) if n_supports else x
    y = weighted(patch, x, coefficients, 1, rho[:1])
    if one_class:
        return patch.add("Where", patch.add("Greater", y, 0), np.float32(1), np.float32(-1))
    return transformed(patch, y)


def _duels(coefficients: Sequence[float], counts: Sequence[int]) -> Array:
    """For each pair of classes, the weight of every support vector."""
    against = np.array(coefficients, np.float32).reshape(len(counts) - 1, -1)
    owners = np.repeat(np.arange(len(counts)), counts)
    pairs = combinations(range(len(counts)), 2)
    return np.array([against[j - 1] * (owners == i) + against[i] * (owners == j) for i, j in pairs])


def _probabilities(patch: Patch, scores: Value, classes: int) -> Value:
    """Platt's sigmoid for each pair of classes, and then the one distribution that suits all."""
    slope, shift = (-np.float32(patch.node.attributes[name]) for name in ("prob_a", "prob_b"))
    odds = patch.add("Sigmoid", patch.add("Add", patch.add("Mul", scores, slope), shift))
    odds = patch.add("Clip", odds, _LEAST_ODDS, 1 - _LEAST_ODDS)
    upper = np.triu_indices(classes, 1)
    places = np.zeros((classes, classes), np.int64)
    places[upper] = places.T[upper] = np.arange(len(upper[0]))
    below = np.tri(classes, k=-1, dtype=np.float32)
    signed = patch.add("Mul", patch.add("Gather", odds, places, axis=1), below.T - below)
    return patch.add("bevel.Coupling", patch.add("Add", signed, below))


@lowering("ai.onnx.ml.SVMClassifier")
def classify(
    patch: Patch,
    x: Value,
    *,
    node: Node,
    rho: Sequence[float],
    coefficients: Sequence[float] = (),
    vectors_per_class: Sequence[int] = (),
    prob_a: Sequence[float] = (),
) -> list[Value]:
    x, classes = table(patch, x), len(listed(node, "classlabels")[0])
    if not sum(vectors_per_class):
        scores = weighted(patch, x, coefficients, classes, rho[:1])
        return [best(patch, scores), transformed(patch, scores)]
    similar = _similarities(patch, x, sum(vectors_per_class))
    duels = _duels(coefficients, vectors_per_class)
    scores = weighted(patch, similar, duels.ravel().tolist(), len(duels), rho)
    first, second = (
        np.eye(classes, dtype=np.float32)[side] for side in np.triu_indices(classes, 1)
    )
    won = patch.cast(patch.add("Greater", scores, 0), np.float32)
    label = best(patch, patch.add("Add", patch.add("MatMul", won, first - second), second.sum(0)))
    if prob_a:
        return [label, transformed(patch, _probabilities(patch, scores, classes))]
    if classes > 2:
        return [label, transformed(patch, scores)]
    return [label, both_sides(patch, scores, is_probability=transform_of(patch) != "NONE")]
