"""`python train_trees.py NAME.onnx OUT` trains 1,000 trees and converts them. It needs no Bevel."""

import sys
from pathlib import Path

import lightgbm
import numpy as np
import onnxmltools
import skl2onnx
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn.ensemble import RandomForestClassifier

TREES = 1000
X = np.random.default_rng(0).random((2000, 30), np.float32)
Y = np.sin(9 * X[:, :8]).sum(axis=1) > X[:, 8:12].sum(axis=1) - 1
INPUTS = [("X", FloatTensorType([None, 30]))]


def forest():
    model = RandomForestClassifier(TREES, max_depth=8, random_state=0).fit(X, Y.astype(int))
    return skl2onnx.to_onnx(model, X[:1], options={"zipmap": False})


def xgboost_trees():
    model = xgboost.XGBClassifier(n_estimators=TREES, learning_rate=0.02).fit(X, Y.astype(int))
    return onnxmltools.convert_xgboost(model, initial_types=INPUTS)


def lightgbm_trees():
    model = lightgbm.LGBMClassifier(n_estimators=TREES, learning_rate=0.02, verbose=-1)
    return onnxmltools.convert_lightgbm(
        model.fit(X, Y.astype(int)), initial_types=INPUTS, zipmap=False
    )


TRAINERS = {"forest": forest, "xgboost": xgboost_trees, "lightgbm": lightgbm_trees}

if __name__ == "__main__":
    name, destination = sys.argv[1:]
    Path(destination).write_bytes(TRAINERS[Path(name).stem]().SerializeToString())
