"""Tree ensembles against ONNX Runtime."""

import numpy as np
import pytest
from onnx.numpy_helper import from_array

from bevel import BevelError, Session
from tests.support import assert_close
from tests.support.classical import both, edge_rows, ml_model, random_trees

MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")
TARGETS = {"one": lambda tree: [0], "in turn": lambda tree: [tree % 3], "all": lambda _: [0, 1, 2]}


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize(
    ("targets", "aggregate", "dtype"),
    [
        ("one", "SUM", np.float32),
        ("one", "AVERAGE", np.float64),
        ("in turn", "MIN", np.float32),
        ("all", "SUM", np.float32),
        ("all", "MAX", np.float64),
    ],
)
def test_every_mode_sends_zeros_infinities_and_nan_the_right_way(
    targets, aggregate, dtype, backend
):
    count = 1 if targets == "one" else 4
    attributes = random_trees("target", TARGETS[targets], modes=MODES)
    attributes |= {"n_targets": count, "base_values": [0.5, 1.0, -1.0, 0.0][:count]}
    x = edge_rows(dtype)
    pair = both(
        "TreeEnsembleRegressor", x, 1, [backend], aggregate_function=aggregate, **attributes
    )
    assert_close(*pair, 1e-6)


@pytest.mark.parametrize(
    ("transform", "targets"),
    [("LOGISTIC", 3), ("SOFTMAX", 3), ("SOFTMAX_ZERO", 3), ("PROBIT", 2), ("PROBIT", 1)],
)
def test_a_regressor_transforms_its_sums(transform, targets):
    attributes = random_trees("target", lambda tree: [tree % 2 % targets], signed=False)
    x = edge_rows()
    pair = both(
        "TreeEnsembleRegressor", x, n_targets=targets, post_transform=transform, **attributes
    )
    assert_close(*pair, 1e-4)


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC"])
@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize(
    ("labels", "scored", "base"),
    [
        (["no", "yes"], [0], None),
        ([5, 7], [0], [0.1]),
        ([0, 1], [1], None),
        ([3, 1, 2], [0, 1, 2], [0.1, 0.0, -0.1]),
    ],
    ids=str,
)
def test_a_classifier_gives_labels_and_scores(labels, scored, base, signed, transform):
    attributes = random_trees("class", lambda _: scored, signed=signed, count=3)
    attributes[f"classlabels_{'strings' if 'no' in labels else 'int64s'}"] = labels
    attributes |= {"base_values": base, "post_transform": transform}
    assert_close(*both("TreeEnsembleClassifier", edge_rows(), 2, **attributes), 1e-5)


def test_two_classes_that_both_have_scores_give_the_label_of_the_greater():
    """ONNX Runtime gives 0 or 1 here, whatever the labels, so its scores are the judge."""
    attributes = random_trees("class", lambda _: [0, 1]) | {"classlabels_int64s": [5, 7]}
    actual, expected = both("TreeEnsembleClassifier", edge_rows(), 2, **attributes)
    assert_close(actual, expected | {"y": np.int64([5, 7])[expected["z"].argmax(1)]}, 1e-6)


def test_the_newest_operator_tests_for_sets():
    attributes = {
        "n_targets": 2,
        "tree_roots": [0, 2],
        "nodes_modes": from_array(np.uint8([6, 0, 6])),
        "nodes_featureids": [0, 1, 3],
        "nodes_splits": from_array(np.float32([0, 0.2, 0])),
        "nodes_missing_value_tracks_true": [1, 0, 0],
        "nodes_truenodeids": [1, 0, 3],
        "nodes_trueleafs": [0, 1, 1],
        "nodes_falsenodeids": [2, 1, 4],
        "nodes_falseleafs": [1, 1, 1],
        "membership_values": from_array(np.float32([1, -1, 2, np.nan, 0, np.nan])),
        "leaf_targetids": [0, 1, 0, 1, 1],
        "leaf_weights": from_array(np.float32([1, 2, 4, 8, 16])),
    }
    x = edge_rows().round()  # ONNX Runtime looks for a feature's whole part in the set.
    assert_close(*both("TreeEnsemble", x, 1, ["cpu"], version=5, **attributes), 0)


@pytest.mark.parametrize(
    ("name", "entry", "complaint"),
    [
        ("nodes_truenodeids", 0, "cycle"),
        ("nodes_truenodeids", 999, "tree 0 has no node 999"),
        ("nodes_featureids", 4, "feature 4"),
        ("nodes_featureids", -1, "negative"),
        ("nodes_modes", "BRANCH", "'BRANCH' is not a mode"),
        ("target_ids", 1, "target"),
    ],
)
def test_a_broken_tree_is_refused(name, entry, complaint):
    attributes = random_trees("target", TARGETS["one"])
    attributes[name][0] = entry
    model = ml_model("TreeEnsembleRegressor", {"x": edge_rows()}, n_targets=1, **attributes)
    with pytest.raises(BevelError, match=f"TreeEnsembleRegressor.*{complaint}"):
        Session(model).run({"x": edge_rows()})
