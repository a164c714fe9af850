"""Linear models and support vector machines against ONNX Runtime."""

import pytest

from tests.support import assert_close, random_floats
from tests.support.classical import both

X = random_floats(9, 4)
LABELS = {2: {"classlabels_strings": ["no", "yes"]}, 3: {"classlabels_ints": [4, 0, 2]}}


def numbers(count, seed=0):
    return (random_floats(count, seed=seed) / 2).tolist()


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX"])
@pytest.mark.parametrize(("classes", "scores"), [(2, 1), (2, 2), (3, 3)])
def test_a_linear_classifier(classes, scores, transform):
    weights = {"coefficients": numbers(4 * scores), "intercepts": numbers(scores)}
    pair = both("LinearClassifier", X, 2, post_transform=transform, **weights, **LABELS[classes])
    assert_close(*pair, 1e-5)


@pytest.mark.parametrize("intercepts", [None, [1.0, 2.0]])
def test_a_linear_regressor_runs_natively(intercepts):
    weights = {"coefficients": numbers(8), "intercepts": intercepts}
    assert_close(*both("LinearRegressor", X, 1, ["cpu"], targets=2, **weights), 1e-5)


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@pytest.mark.parametrize("one_class", [0, 1])
def test_a_support_vector_regressor(kernel, one_class):
    attributes = {"kernel_type": kernel, "kernel_params": [0.3, 0.1, 3.0], "rho": [0.1]}
    attributes |= {"coefficients": numbers(5), "support_vectors": numbers(20), "n_supports": 5}
    assert_close(*both("SVMRegressor", X, one_class=one_class, **attributes), 1e-5)


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC"])
@pytest.mark.parametrize("has_probabilities", [False, True])
@pytest.mark.parametrize(("classes", "pairs"), [(2, 1), (3, 3)])
def test_a_support_vector_classifier(classes, pairs, has_probabilities, transform):
    counts = [2, 3, 1][:classes]
    attributes = {
        "kernel_type": "RBF",
        "kernel_params": [0.3, 0.0, 3.0],
        "vectors_per_class": counts,
        "support_vectors": numbers(4 * sum(counts)),
        "coefficients": numbers((classes - 1) * sum(counts)),
        "rho": [rho / 20 for rho in numbers(pairs)],
        "post_transform": transform,
    }
    if has_probabilities:
        attributes |= {"prob_a": [-4.0] * pairs, "prob_b": numbers(pairs, seed=2)}
    assert_close(*both("SVMClassifier", X, 2, **attributes, **LABELS[classes]), 1e-5)


def test_a_classifier_without_support_vectors_is_linear():
    attributes = {"coefficients": numbers(12), "rho": [0.2], "kernel_params": [0.0] * 3}
    assert_close(*both("SVMClassifier", X, 2, **attributes, **LABELS[3]), 1e-5)
