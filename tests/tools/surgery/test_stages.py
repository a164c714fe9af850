"""`bevel.split` and `bevel.join`, judged by ONNX's checker, ONNX Runtime and LiteRT."""

import numpy as np
import onnx
import pytest

import bevel
from bevel import BevelError
from bevel.cli import main
from tests.support import assert_close, onnx_bytes, random_floats, run_onnxruntime
from tests.support.tflite import run_litert

MASKED = onnx_bytes(
    """g (float[N,4] x, float[N,4] mask) => (float[N,4] early, float[N,4] y) {
        early = Add(x, w) side = Neg(early) middle = Mul(early, side)
        a = Mul(middle, mask) b = Add(a, side) y = Add(b, w) }""",
    w=random_floats(4),
)


def run(model, feeds, tmp_path):
    model.save(path := tmp_path / "model.onnx")
    onnx.checker.check_model(path, full_check=True)
    return run_onnxruntime(path, feeds)


def names(values):
    return [value.name for value in values]


def test_all_that_the_second_stage_needs_comes_out_of_the_first(tmp_path):
    first, second = bevel.split(MASKED, at="middle")
    assert names(first.graph.outputs) == names(second.graph.inputs)
    assert set(names(second.graph.inputs)) == {"middle", "mask", "side", "early"}
    feeds = {"x": random_floats(3, 4), "mask": random_floats(3, 4, seed=1)}
    expected = run_onnxruntime(MASKED, feeds)
    assert_close(run(second, run(first, feeds, tmp_path), tmp_path), expected)
    assert_close(run(bevel.join(first, second), feeds, tmp_path), expected)


@pytest.mark.parametrize(("at", "complaint"), [("w", "no input's data"), ("y", "nothing is left")])
def test_a_place_that_leaves_a_stage_empty_is_refused(at, complaint):
    with pytest.raises(BevelError, match=complaint):
        bevel.split(MASKED, at=at)


def test_joining_settles_names_functions_and_opsets(tmp_path):
    def stage(opset, function, body):
        head = f'<ir_version: 8, opset_import: ["": {opset}, "my": 1]>'
        graph = (
            f"g (float[N,4] x, float[M] k) => (float[N,4] y) {{ {body} t = my.F(s) y = Add(t, k) }}"
        )
        inner = f'<domain: "my", opset_import: ["": {opset}]> F (a) => (b) {{ b = {function}(a) }}'
        return onnx_bytes(f"{head} {graph} {inner}", w=random_floats(4, seed=opset))

    first = stage(11, "Neg", "m = Mul(x, w) r = ReduceSum<axes=[1]>(m) s = Add(m, r)")
    second = stage(17, "Abs", "m = Add(x, w) s = Softmax(m)")
    model = bevel.join(first, second, connect={"y": "x"})
    assert (names(model.graph.inputs), names(model.graph.outputs)) == (["x", "k", "k_2"], ["y"])
    feeds = {"x": random_floats(3, 4), "k": random_floats(4), "k_2": random_floats(1)}
    between = run_onnxruntime(first, {"x": feeds["x"], "k": feeds["k"]})["y"]
    expected = run_onnxruntime(second, {"x": between, "k": feeds["k_2"]})
    assert_close(run(model, feeds, tmp_path), expected)


@pytest.mark.parametrize(
    ("type", "connect", "complaint"),
    [
        ("int64[N,4]", {"y": "z"}, r"cannot connect 'y', float32\[N, 4\], to 'z', int64"),
        ("float[N,5]", {"y": "z"}, "cannot connect"),
        ("float[N]", {"y": "z"}, "cannot connect"),
        ("float[N,4]", {"yy": "z"}, "first model has no output 'yy'"),
        ("float[N,4]", None, "say which outputs"),
    ],
)
def test_what_does_not_fit_is_not_joined(type, connect, complaint):
    with pytest.raises(BevelError, match=complaint):
        bevel.join(MASKED, onnx_bytes(f"g ({type} z) => ({type} n) {{ n = Neg(z) }}"), connect)


def test_a_mediapipe_model_goes_apart_as_circle_and_together_as_tflite(real_model, tmp_path):
    source = real_model("face")
    first, second, whole = (str(tmp_path / name) for name in ("a.circle", "b.tflite", "c.tflite"))
    assert main(["split", str(source), first, second, "--at", "activation_5"]) == 0
    assert main(["join", first, second, whole, "--no-check"]) == 0
    feeds = {"input": np.tanh(random_floats(1, 128, 128, 3))}
    results = (run_litert(path.read_bytes(), feeds) for path in (tmp_path / "c.tflite", source))
    assert_close(*results, tolerance=0)
