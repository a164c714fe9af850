import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test import BackendTest
from onnx.backend.test.loader import load_model_tests

from bevel import BevelError
from bevel.compat import onnx_backend
from tests.support import onnx_model

FAILURES = Path(__file__).with_name("node_test_failures.txt")
MANUAL = Path(__file__).parents[2] / "docs" / "operators.md"
# ONNX Runtime fails this one in the same way.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def as_array(x):
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x


def fault_in(case, **options):
    """As ONNX's runner judges a case: None, the refusal, or the mismatch."""
    try:
        prepared = onnx_backend.prepare(case.model, threads=1, **options)
        results = [prepared.run(list(map(as_array, inputs))) for inputs, _ in case.data_sets]
    except BevelError as refusal:
        return refusal
    try:
        for actual, (_, expected) in zip(results, case.data_sets, strict=True):
            expected = list(map(as_array, expected))
            BackendTest.assert_similar_outputs(expected, actual, case.rtol, case.atol)
    except (AssertionError, AttributeError, TypeError) as mismatch:
        return mismatch
    return None


@pytest.fixture(scope="module")
def faults():
    """By name: on the cpu backend alone, and then, for those that fail there, with fallback."""
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    native = {case.name: fault_in(case, backends=["cpu"]) for case in cases}
    return native, {case.name: native[case.name] and fault_in(case) for case in cases}


def passes(name, faults):
    """A draw that matches by luck is no pass."""
    return faults[name] is None and not is_random(name)


def is_random(name):
    """Bernoulli's tests expect one particular draw, which ONNX says that no backend need give."""
    return name.startswith("test_bernoulli")


def test_node_tests_give_no_wrong_value_natively(faults):
    wrong = {n: f for n, f in faults[0].items() if f and not isinstance(f, BevelError)}
    assert [name for name in wrong if not is_random(name)] == [DISPUTED], wrong


def test_node_tests_fail_only_as_listed(faults):
    """A test that has come to pass must leave the list."""
    listed = set(re.findall(r"^test_\w+", FAILURES.read_text(), re.MULTILINE))
    assert {name for name in faults[1] if not passes(name, faults[1])} == listed


def test_node_tests_pass_as_the_manual_says(faults):
    native, overall = (sum(passes(name, found) for name in found) for found in faults)
    assert native >= 1250
    assert overall >= 0.97 * len(faults[1])
    stated = re.findall(r"\| ([\d,]+) of ([\d,]+) \|", MANUAL.read_text().replace(",", ""))
    assert stated == [(str(count), str(len(faults[1]))) for count in (overall, native)]


def test_inputs_and_outputs_go_by_position_or_name():
    model = onnx_model("g (float[N] a, float[N] b) => (y, z) { y = Sub(a, b) z = Neg(a) }")
    a, b = np.float32([3, 5]), np.float32([1, 1])
    for inputs in ([a, b], {"b": b, "a": a}):
        outputs = onnx_backend.run_model(model, inputs)
        assert (outputs["y"].tolist(), outputs[1].tolist()) == ([2, 4], [-3, -5])
    with pytest.raises(BevelError, match="3 inputs"):
        onnx_backend.prepare(model).run([a, b, a])


def test_one_node_runs_in_the_opset_asked_for():
    x = np.float32([-2, 0, 2])
    old = onnx.helper.make_node("Clip", ["x"], ["y"], max=1.0)
    assert onnx_backend.run_node(old, [x], opset_version=7).y.tolist() == [-2, 0, 1]
    new = onnx.helper.make_node("Clip", ["x", "", "high"], ["y"])
    assert onnx_backend.run_node(new, [x, np.float32(1)]).y.tolist() == [-2, 0, 1]


def test_only_the_processor_is_a_device():
    assert onnx_backend.supports_device("CPU")
    assert not onnx_backend.supports_device("CUDA:0")
    with pytest.raises(BevelError, match="CUDA"):
        onnx_backend.prepare(onnx_model("g (float x) => (y) { y = Neg(x) }"), "CUDA")
