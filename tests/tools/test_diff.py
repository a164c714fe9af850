import math

import numpy as np
import pytest

import bevel
from bevel.tools.diff import diff, signal_to_noise
from bevel.tools.reduce import disagrees, reduce
from bevel.tools.tracing import Subject
from tests.support import onnx_bytes, random_floats
from tests.tools.quantized import convolutions_by_onnxruntime

X, W = random_floats(3, 4), random_floats(4, 4)
CHAIN = "g (float[N,4] x) => (float[N,4] y) { a = MatMul(x, u) b = MatMul(a, v) y = Relu(b) }"


def subject(text, **weights):
    return Subject(bevel.load(onnx_bytes(text, **weights)), ["reference"], threads=1)


def layers(baseline, candidate, **feeds):
    return {layer.value: layer for layer in diff(baseline, candidate, feeds).layers}


def test_added_error_is_told_from_inherited():
    found = layers(subject(CHAIN, u=W, v=W), subject(CHAIN, u=W * 1.001, v=W * 1.1), x=X)
    assert list(found) == ["b", "a", "y"]
    assert (found["a"].added, found["b"].added) == pytest.approx((60, 20), abs=0.01)
    assert found["b"].inherited == pytest.approx(60, abs=0.01)
    assert found["a"].inherited == found["y"].added == math.inf
    assert found["y"].total == pytest.approx(-20 * math.log10(1.001 * 1.1 - 1), abs=0.01)


def test_a_layer_is_all_the_nodes_between_shared_values():
    rounded = CHAIN.replace("b = MatMul(a, v)", "r = Round(a) b = MatMul(r, v)")
    worst = diff(subject(CHAIN, u=W, v=W), subject(rounded, u=W, v=W), {"x": X}).layers[0]
    assert (worst.value, [node.op for node in worst.nodes]) == ("b", ["MatMul", "Round"])


def test_a_name_that_means_something_else_is_not_compared():
    text = "g (float[3,4] x) => (float[3,4] y) {{ t = {0}(x) y = {0}(t) }}"
    assert list(layers(subject(text.format("Neg")), subject(text.format("Transpose")), x=X)) == [
        "y"
    ]


def test_the_branch_that_is_taken_is_opened():
    text = """g (float[3,4] x, bool c) => (float[3,4] y) { y = If(c) <
        then_branch = t () => (p) { p = Neg(x) },
        else_branch = e () => (q) { m = Mul(x, k) q = Relu(m) } > }"""
    pair = subject(text, k=np.float32(1)), subject(text, k=np.float32(2))
    assert next(iter(layers(*pair, x=X, c=np.array(False)))) == "m"
    assert diff(*pair, {"x": X, "c": np.array(True)}).agrees


def test_models_with_other_inputs_are_refused():
    other = subject("g (float[N,4] p, float[N,4] q) => (float[N,4] y) { y = Add(p, q) }")
    with pytest.raises(bevel.BevelError, match="inputs do not match"):
        diff(subject(CHAIN, u=W, v=W), other, {"x": X})


def test_masks_do_not_hide_errors_and_nan_is_the_worst():
    expected = np.float32([1, -3e38, -np.inf])
    assert signal_to_noise(expected + np.float32([0.1, 0, 0]), expected) == pytest.approx(20)
    assert signal_to_noise(np.float32([np.nan, -3e38, -np.inf]), expected) == -math.inf


def test_layers_are_ranked_by_what_the_outputs_gain():
    text = "g (float[N,4] x) => (float[N,4] y) { a = MatMul(x, u) b = MatMul(x, v) y = Add(a, b) }"
    good, bad = subject(text, u=W, v=W / 1000), subject(text, u=W * 1.01, v=W / 1000 * 2)
    found = layers(good, bad, x=X)
    assert list(found) == ["a", "b", "y"]
    assert found["b"].added < found["a"].added
    assert found["a"].gain == pytest.approx(20 * math.log10(0.011 / 0.001), abs=0.01)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_healthy_quantized_model_has_healthy_layers(form, tmp_path):
    original, quantized, feeds = convolutions_by_onnxruntime(tmp_path, form)
    found = layers(Subject(original, threads=1), Subject(quantized, threads=1), **feeds)
    assert {"r1", "r2", "r3", "y"} <= found.keys()
    assert all(layer.added > 30 for layer in found.values())
    assert found["pool"].added == math.inf


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
@pytest.mark.parametrize("number", [1, 2])
def test_a_scale_that_is_too_small_is_blamed_on_its_layer(form, number, tmp_path):
    original, quantized, feeds = convolutions_by_onnxruntime(tmp_path, form)
    scale = quantized.graph.values[f"{'r' if form == 'QDQ' else 'c'}{number}_scale"]
    scale.data = scale.known = scale.data / np.float32(10)
    good, bad = Subject(original, threads=1), Subject(quantized, threads=1)
    first, *others = diff(good, bad, feeds).layers
    assert (first.value, first.gain > 10) == (f"r{number}", True)
    assert all(layer.added > 25 for layer in others)
    part, _ = reduce(good, bad, feeds, disagrees(bad, 0.1))
    assert [node.name[:5] for node in part.nodes if "Conv" in node.op] == [f"conv{number}"]


def test_positions_that_a_mask_leaves_out_do_not_count():
    text = """g (float[B,L,4] x, int64[B,L] m) => (float[B,L,4] y) {
        f = Cast<to = 1>(m) u = Unsqueeze(f, one) g = Log(u) t = Transpose<perm = [0, 2, 1]>(x)
        s = MatMul(x, t) z = Add(s, g) p = Softmax(z) h = MatMul(p, x) y = Add(h, k)
    }"""
    wrong = np.zeros((2, 4, 1), np.float32)
    wrong[1, 3] = 5
    pair = [subject(text, one=np.int64([1]), k=k) for k in (0 * wrong, wrong)]
    x, mask = random_floats(2, 4, 4), np.int64([[1, 1, 1, 1], [1, 1, 1, 0]])
    left_out = diff(*pair, {"x": x, "m": mask})
    assert left_out.agrees and all(layer.added == math.inf for layer in left_out.layers)
    assert not diff(*pair, {"x": x, "m": mask[::-1].copy()}).agrees
