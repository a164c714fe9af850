import numpy as np
import onnx
import pytest

import bevel
from tests.passes.optimize.optimizing import floats, i64, operators, optimized, weights
from tests.support import onnx_bytes, onnx_model

X = {"x": (2, 64)}
W = floats(64, 64)
HEAD = "g (float[N, 64] x) => (float[?, ?] y)"


def stored_bytes(proto):
    return sum(array.nbytes for array in weights(proto))


def test_a_chain_of_constants_is_folded_and_what_is_dead_goes():
    text = f"{HEAD} {{ t = Transpose(w) u = Neg(t) y = MatMul(x, u) dead = MatMul(x, spare) }}"
    result = optimized(text, X, w=W, spare=W + 1)
    assert (operators(result), stored_bytes(result)) == ("MatMul", W.nbytes)


@pytest.mark.parametrize(
    ("nodes", "constants", "expected"),
    [
        ("u = ConstantOfShape(s)", {"s": i64(64, 4096)}, "ConstantOfShape"),
        ("u = Expand(w, s)", {"w": W[:, :1], "s": i64(64, 4096)}, "Expand"),
        ("u = Cast<to=1>(w)", {"w": W.astype(np.float16)}, "Cast"),
        (
            "u = DequantizeLinear(w, k)",
            {"w": W[:, :2].astype(np.int8), "k": np.float32(2)},
            "DequantizeLinear",
        ),
    ],
)
def test_what_would_swell_the_file_is_not_folded(nodes, constants, expected):
    result = optimized(f"{HEAD} {{ {nodes} y = MatMul(x, u) }}", X, **constants)
    assert operators(result) == f"{expected} MatMul"


def test_a_tied_weight_is_not_stored_a_second_time_transposed():
    text = f"{HEAD} {{ h = MatMul(x, w) t = Transpose(w) y = MatMul(h, t) }}"
    assert stored_bytes(optimized(text, X, w=W)) == W.nbytes


def test_slices_that_share_a_weight_are_folded_together():
    text = f"""{HEAD} {{ a = Slice(w, start, cut) b = Slice(w, cut, end)
        u = Concat<axis=0>(b, a) y = MatMul(x, u) }}"""
    result = optimized(text, X, w=W, start=i64(0), cut=i64(16), end=i64(64))
    assert (operators(result), stored_bytes(result)) == ("MatMul", W.nbytes)


def test_folding_stops_at_the_limit(monkeypatch):
    monkeypatch.setenv("BEVEL_MAX_FOLDED_BYTES", "1000")
    text = f"{HEAD} {{ u = Neg(w) y = MatMul(x, u) }}"
    assert operators(optimized(text, X, w=W)) == "Neg MatMul"


def test_a_huge_constant_that_is_reduced_again_is_never_made():
    text = "g () => (float y) { big = ConstantOfShape(s) y = ReduceSum<keepdims=0>(big) }"
    result = bevel.optimize(bevel.load(onnx_bytes(text, s=i64(1 << 20, 1 << 20))))
    assert [node.op for node in result.graph] == ["ConstantOfShape", "ReduceSum"]


def test_equal_weights_and_the_nodes_that_read_them_are_merged():
    text = f"{HEAD} {{ a = MatMul(x, w) b = MatMul(x, twin) y = Add(a, b) }}"
    result = optimized(text, X, w=W, twin=W.copy())
    assert (operators(result), stored_bytes(result)) == ("MatMul Add", W.nbytes)


def test_constants_that_are_equal_but_for_their_bits_or_type_stay_apart():
    optimized(
        """g (float[2] x, int32[2] k) => (float[2] a, float[2] b, int32[2] c) {
            a = Div(x, zero) b = Div(x, minus) c = Mul(k, whole) }""",
        {"x": (2,), "k": np.ones(2, np.int32)},
        zero=np.zeros(2, np.float32),
        minus=-np.zeros(2, np.float32),
        whole=np.zeros(2, np.int32),
    )


def test_nodes_that_differ_in_an_attribute_or_draw_numbers_are_not_merged():
    text = f"""{HEAD} {{ a = Softmax<axis=0>(x) b = Softmax<axis=1>(x)
        c = RandomUniform<shape=[1]>() d = RandomUniform<shape=[1]>() y = Sum(a, b, c, d) }}"""
    assert len(bevel.optimize(bevel.load(onnx_bytes(text))).graph) == 5


def test_a_default_that_a_feed_may_override_is_no_constant():
    text = "g (float[2] x, float[2] gain) => (float[2] y) { k = Neg(gain) y = Mul(x, k) }"
    feeds = {"x": (2,)}, {"x": (2,), "gain": (2,)}
    result = optimized(text, *feeds, gain=-np.ones(2, np.float32))
    assert [port.name for port in result.graph.input] == ["x", "gain"]


def test_every_output_keeps_its_name_however_it_is_made():
    optimized(
        """g (float[2] x, float[2] unused) => (float[2] x, float[2] same, float[2] a, float[2] b,
                float[2] c, float[2] a, float[K] fixed, float[2] alike) {
            same = Identity(x) a = Relu(x) b = Relu(x) c = Identity(a)
            fixed = Neg(w) alike = Neg(w) }""",
        {"x": (2,), "unused": (2,)},
        w=floats(2),
    )


def test_weights_that_an_old_file_lists_as_inputs_are_folded():
    text = """g (float[N, 64] x, float[64, 64] w) => (float[?, ?] y) {
        t = Transpose(w) y = MatMul(x, t) }"""
    original = onnx_model(text, 8, w=W)
    original.ir_version = 3
    result = optimized(original, X)
    assert (operators(result), [port.name for port in result.graph.input]) == ("MatMul", ["x"])


def test_an_unknown_operator_stays_with_its_declared_type_and_the_rest_is_optimized():
    result = optimized(
        """<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
        g (float[N, 64] x) => (float[?, ?] y) <float[N, 64] h> {
            i = Identity(x) h = com.microsoft.Gelu(i) t = Transpose(w) y = MatMul(h, t) }""",
        X,
        w=W,
    )
    assert operators(result) == "Gelu MatMul"
    assert [onnx.helper.printable_value_info(v) for v in result.graph.value_info] == [
        "%h[FLOAT, Nx64]"
    ]


def test_the_model_that_is_given_stays_as_it_was():
    model = bevel.load(onnx_bytes(f"{HEAD} {{ t = Transpose(w) y = MatMul(x, t) }}", w=W))
    before = str(model)
    result = bevel.optimize(model, {"x": (3, 64)})
    assert (str(model), len(result.graph)) == (before, 1)
    np.testing.assert_allclose(
        bevel.Session(result, backends=["reference"]).run({"x": W[:3]})["y"], W[:3] @ W.T, atol=1e-4
    )


def test_a_model_may_be_given_as_it_is_to_load():
    source = onnx_bytes(f"{HEAD} {{ t = Neg(w) y = MatMul(x, t) }}", w=W)
    assert [node.op for node in bevel.optimize(source).graph] == ["MatMul"]
    with pytest.raises(bevel.BevelError, match="shapes must map"):
        bevel.optimize(source, [(2, 64)])
