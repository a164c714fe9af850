"""The classifiers and regressors of `ai.onnx.ml`: linear ones, support vectors and trees."""

from collections.abc import Sequence

import numpy as np

from bevel.dims import Dim, Facts, less
from bevel.graph import Array, Node, TensorType, Value
from bevel.ops.checks import check, check_rank, one_of
from bevel.ops.features import as_table, listed
from bevel.ops.registry import meaning, rule

_FLOAT = np.dtype(np.float32)
# In the order of the numbers that TreeEnsemble gives them.
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")


def named(node: Node, attribute: str, names: Sequence[str], default: str) -> str:
    """An attribute that older operators spell and TreeEnsemble numbers."""
    given = node.attributes.get(attribute, default)
    one_of(attribute, given, *(range(len(names)) if isinstance(given, int) else names))
    return names[given] if isinstance(given, int) else str(given)


def _rows(node: Node, x: Value, weights: Sequence[float] = (), groups: int = 0) -> Dim:
    """Checks too that `weights` has, for each of `groups`, a number for each feature."""
    named(node, "post_transform", TRANSFORMS, "NONE")
    check_rank(x, 1, 2)
    rows, features = as_table(x)
    if groups:
        check(len(weights) % groups == 0, f"{len(weights)} weights are not {groups} equal rows")
        width = len(weights) // groups
        node.graph.facts.same(features, width, "it takes {} features, not {}", width, features)
    return rows


def _classified(node: Node, rows: Dim, columns: int) -> list[TensorType]:
    return [
        TensorType(listed(node, "classlabels")[1], (rows,)),
        TensorType(_FLOAT, (rows, columns)),
    ]


@rule("ai.onnx.ml.LinearRegressor")
def linear_regressor(
    x: Value,
    *,
    node: Node,
    coefficients: Sequence[float] = (),
    intercepts: Sequence[float] = (),
    targets: int = 1,
) -> TensorType:
    check(targets > 0, "targets must be positive")
    check(len(intercepts) in (0, targets), f"it needs {targets} intercepts, or none")
    return TensorType(_FLOAT, (_rows(node, x, coefficients, targets), targets))


@rule("ai.onnx.ml.LinearClassifier")
def linear_classifier(
    x: Value, *, node: Node, coefficients: Sequence[float], intercepts: Sequence[float] = ()
) -> list[TensorType]:
    labels = len(listed(node, "classlabels")[0])
    scores = len(intercepts) or labels
    check(scores == labels or (scores, labels) == (1, 2), f"{scores} scores do not suit its labels")
    return _classified(node, _rows(node, x, coefficients, scores), labels)


def _check_kernel(node: Node) -> None:
    named(node, "kernel_type", ("LINEAR", "POLY", "RBF", "SIGMOID"), "LINEAR")
    check(len(node.attributes.get("kernel_params", ())) in (0, 3), "it needs 3 kernel_params")
    check(bool(node.attributes.get("rho")), "it needs rho")


@rule("ai.onnx.ml.SVMRegressor")
def svm_regressor(
    x: Value,
    *,
    node: Node,
    coefficients: Sequence[float] = (),
    support_vectors: Sequence[float] = (),
    n_supports: int = 0,
) -> TensorType:
    _check_kernel(node)
    check(n_supports in (0, len(coefficients)), "it needs a coefficient for each support vector")
    weights = support_vectors if n_supports else coefficients
    return TensorType(_FLOAT, (_rows(node, x, weights, n_supports or 1), 1))


@rule("ai.onnx.ml.SVMClassifier")
def svm_classifier(
    x: Value,
    *,
    node: Node,
    coefficients: Sequence[float] = (),
    support_vectors: Sequence[float] = (),
    vectors_per_class: Sequence[int] = (),
    rho: Sequence[float] = (),
    prob_a: Sequence[float] = (),
    prob_b: Sequence[float] = (),
) -> list[TensorType]:
    _check_kernel(node)
    classes, vectors = len(listed(node, "classlabels")[0]), sum(vectors_per_class)
    if not vectors:
        return _classified(node, _rows(node, x, coefficients, classes), classes)
    pairs = classes * (classes - 1) // 2
    check(len(vectors_per_class) == classes > 1, "vectors_per_class does not suit its labels")
    check(min(vectors_per_class) >= 0, "vectors_per_class must not be negative")
    check(len(coefficients) == (classes - 1) * vectors, "it has the wrong number of coefficients")
    check(len(rho) == pairs, "it needs a rho for each pair of classes")
    check(len(prob_a) == len(prob_b) in (0, pairs), "prob_a and prob_b do not suit its classes")
    rows = _rows(node, x, support_vectors, vectors)
    return _classified(node, rows, classes if prob_a else max(pairs, 2))


@rule("bevel.Coupling")
def coupling(odds: Value) -> TensorType:
    return odds.type.with_shape(odds.shape[:2])


@meaning("bevel.Coupling")
def coupling_meaning(odds: Array) -> Array:
    """Each class's probability, from `odds[row, i, j]`, that of i against j alone.

    This is the second method of Wu, Lin and Weng (2004). It stops where LIBSVM does, which is early
    enough to show in the result.
    """
    rows, classes, _ = odds.shape
    form = -odds * odds.swapaxes(1, 2)
    form[:, range(classes), range(classes)] = (odds * odds).sum(axis=1)
    p = np.full((rows, classes), 1 / classes, odds.dtype)

    def excess() -> Array:
        slope = np.einsum("rij,rj->ri", form, p)
        above: Array = slope - (p * slope).sum(axis=1, keepdims=True)
        return above

    for _ in range(100):
        is_moving = np.abs(excess()).max(axis=1) >= 0.005 / classes
        if not is_moving.any():
            break
        for i in range(classes):
            step = np.where(is_moving, -excess()[:, i] / form[:, i, i], 0)
            p[:, i] += step
            p /= 1 + step[:, None]
    return p


def _tree_rows(node: Node, x: Value, facts: Facts) -> Dim:
    rows, last = _rows(node, x), max(node.attributes.get("nodes_featureids", ()), default=0)
    features = as_table(x)[1]
    facts.require(less(last, features), "it reads feature {}, but gets only {}", last, features)
    return rows


@rule("ai.onnx.ml.TreeEnsembleClassifier")
def tree_classifier(x: Value, *, node: Node, facts: Facts) -> list[TensorType]:
    return _classified(node, _tree_rows(node, x, facts), len(listed(node, "classlabels")[0]))


@rule("ai.onnx.ml.TreeEnsembleRegressor", "ai.onnx.ml.TreeEnsemble")
def tree_regressor(x: Value, *, node: Node, facts: Facts, n_targets: int = 1) -> TensorType:
    check(n_targets > 0, "n_targets must be positive")
    named(node, "aggregate_function", AGGREGATES, "SUM")
    dtype = x.dtype if node.op_type == "TreeEnsemble" else _FLOAT
    return TensorType(dtype, (_tree_rows(node, x, facts), n_targets))
