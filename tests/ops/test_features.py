"""The operators of `ai.onnx.ml` that prepare features, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from bevel import BevelError, Session
from tests.support import assert_close, random_floats, run_onnxruntime
from tests.support.classical import both, ml_model

REALS = np.float32([[1, -3, 2], [0, 0, 0], [-1, -2, -4], [np.nan, 2.5, 1]])
WHOLE = np.int64([[1, 7, 2], [0, -1, 2]])
WORDS = np.array([["a", "é"], ["b", ""]], object)
CASES = [
    ("Scaler", REALS, {"scale": [2.0, 3.0, 4.0], "offset": [1.0, 0.0, -1.0]}),
    ("Scaler", WHOLE, {"scale": [0.5], "offset": [1.0]}),
    ("Imputer", REALS, {"imputed_value_floats": [5.0, 6, 7], "replaced_value_float": np.nan}),
    ("Imputer", WHOLE, {"imputed_value_int64s": [9], "replaced_value_int64": 2}),
    ("Binarizer", REALS[:3], {"threshold": 1.0}),
    *[("Normalizer", REALS[:3], {"norm": norm}) for norm in ("MAX", "L1", "L2")],
    ("Normalizer", WHOLE[0], {"norm": "L1"}),
    ("ArrayFeatureExtractor", {"x": REALS, "i": np.int64([[2], [0]])}, {}),
    ("ArrayFeatureExtractor", {"x": WORDS[0], "i": np.int64([1, 1, 0])}, {}),
    ("FeatureVectorizer", {"x": REALS, "w": random_floats(4, 2)}, {"inputdimensions": [2, 3]}),
    ("OneHotEncoder", WORDS, {"cats_strings": ["b", "é", "c"]}),
    ("OneHotEncoder", REALS[:3], {"cats_int64s": [2, -1, 0]}),
    ("OneHotEncoder", WHOLE, {"cats_int64s": [2, -1, 0, 7, 1], "zeros": 0}),
    ("CategoryMapper", WORDS, {"cats_strings": ["a", "b"], "cats_int64s": [7, 2]}),
    ("CategoryMapper", WHOLE, {"cats_strings": ["a", "b"], "cats_int64s": [7, 2]}),
    ("LabelEncoder", WORDS, {"version": 1, "classes_strings": ["b", "a"], "default_int64": 9}),
    ("LabelEncoder", REALS, {"version": 4, "keys_floats": [np.nan, 2.0], "values_int64s": [3, 4]}),
    ("LabelEncoder", WHOLE, {"keys_int64s": [7, 2], "values_floats": [0.5, 1.5]}),
]


@pytest.mark.parametrize(("op", "x", "attributes"), CASES, ids=[case[0] for case in CASES])
def test_tensors_are_prepared_as_in_onnx_runtime(op, x, attributes):
    assert_close(*both(op, x, **attributes), 1e-6)


@pytest.mark.parametrize(
    "labels", [{"classlabels_strings": [*"xyz"]}, {"classlabels_int64s": [4, 2, 9]}]
)
def test_scores_become_maps_run_after_run(labels):
    model = ml_model("ZipMap", {"x": REALS}, **labels)
    session = Session(model)
    for x in (REALS[:3], REALS[:3] + 1, REALS[:3] + 2, REALS[:1], REALS[:0]):
        assert session.run({"x": x}) == run_onnxruntime(model, {"x": x})


def map_of(key, value):
    return helper.make_map_type_proto(key, helper.make_tensor_type_proto(value, []))


STRING, INT64, FLOAT = TensorProto.STRING, TensorProto.INT64, TensorProto.FLOAT


@pytest.mark.parametrize(
    ("op", "type", "given", "attributes"),
    [
        ("DictVectorizer", (STRING, FLOAT), {"b": 1.5, "q": 2.0}, {"string_vocabulary": [*"abc"]}),
        ("DictVectorizer", (INT64, FLOAT), {7: 1.5, 1: 2.0}, {"int64_vocabulary": [1, 5, 7]}),
        ("CastMap", (INT64, FLOAT), {7: 1.5, 1: -2.7}, {"cast_to": "TO_INT64"}),
        ("CastMap", (INT64, FLOAT), {2: 1.5}, {"map_form": "SPARSE", "max_map": 4}),
        (
            "CastMap",
            (INT64, FLOAT),
            {1: 1.5},
            {"map_form": "SPARSE", "max_map": 2, "cast_to": "TO_STRING"},
        ),
    ],
)
def test_maps_become_tensors(op, type, given, attributes):
    model = ml_model(op, {"x": map_of(*type)}, **attributes)
    assert_close(Session(model).run({"x": given}), run_onnxruntime(model, {"x": given}), 0)


def test_what_cannot_be_encoded_is_named():
    model = ml_model("OneHotEncoder", {"x": WORDS}, cats_strings=["a", "b", ""], zeros=0)
    with pytest.raises(BevelError, match="'é' is not a known category"):
        Session(model).run({"x": WORDS})
    model = ml_model("DictVectorizer", {"x": map_of(INT64, FLOAT)}, int64_vocabulary=[1])
    with pytest.raises(BevelError, match="has the key '1', but takes integers"):
        Session(model).run({"x": {"1": 2.0}})
    with pytest.raises(BevelError, match="input 'x' must be a dict"):
        Session(model).run({"x": [2.0]})
