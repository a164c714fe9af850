"""Sessions that the first release pickled. Each computes x @ WEIGHTS, unless it says otherwise."""

import pickle
from pathlib import Path

import numpy as np
import pytest

from tests.support import assert_close, onnx_bytes, random_floats

WEIGHTS = (np.arange(512, dtype=np.float32).reshape(16, 32) % 7 - 3) / 4
BRANCHING = """g (float[n, 16] x, bool c) => (float[n, 32] y) {
    p = MatMul(x, w)
    y = If(c) <then_branch = a () => (float[n, 32] r) { r = Relu(p) },
               else_branch = b () => (float[n, 32] s) { s = Neg(p) }> }"""
X = random_floats(5, 16)


def stored(name):
    return pickle.loads((Path(__file__).parent / f"stored/{name}.pickle").read_bytes())


@pytest.mark.parametrize("name", ["path", "onnx", "backends"])
def test_an_onnx_session_opens_with_both_branches(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("model.onnx").write_bytes(onnx_bytes(BRANCHING, w=WEIGHTS))
    session = stored(name)
    assert_close(session.run({"x": X, "c": True})["y"], np.maximum(X @ WEIGHTS, 0))
    assert_close(session.run({"x": X, "c": False})["y"], -(X @ WEIGHTS))


def test_a_session_keeps_its_options():
    session = stored("onnx")
    plan = session.plan({"x": X, "c": np.array(False)})
    assert session.threads == 2
    assert [partition.backend for partition in plan.partitions] == ["cpu", "reference"]


@pytest.mark.parametrize("name", ["tflite", "circle"])
def test_a_flatbuffer_session_opens(name):
    (y,) = stored(name).run({"x0": X}).values()
    assert_close(y, X @ WEIGHTS)


def test_a_quantized_session_keeps_its_scale_and_zero_point():
    x = np.arange(-16, 16, dtype=np.int8).reshape(2, 16)
    (y,) = stored("quantized").run({"x0": x}).values()
    assert np.array_equal(y, (x - 3.0) * 0.5)


def test_an_inference_session_opens():
    session = stored("compat")
    (y,) = session.run(None, {"x": X, "c": np.array(False)})
    assert_close(y, -(X @ WEIGHTS))
    assert session.get_modelmeta().graph_name == "g"
