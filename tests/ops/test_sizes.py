"""Sizes that overflow, and the refusals of rules that ONNX's node tests do not reach."""

import numpy as np
import pytest

import bevel
from bevel import BevelError, Graph, Quantization
from tests.support import assert_close, onnx_bytes

HUGE = 1 << 40


def i64(*numbers):
    return np.array(numbers, np.int64)


def run(text, feeds, opset=21, **constants):
    return bevel.Session(onnx_bytes(text, opset, **constants), backends=["cpu"]).run(feeds)


@pytest.mark.parametrize(
    ("node", "sizes"),
    [
        ("Expand(x, s)", i64(HUGE, HUGE)),
        ("Tile(x, s)", i64(1 << 62, 4)),
        ("ConstantOfShape(s)", i64(1 << 32, 1 << 32)),
        ("ConstantOfShape(s)", i64(0, 1 << 32, 1 << 32)),
        ("Pad(x, s)", i64(0, (1 << 63) - 1, 0, (1 << 63) - 1)),
        ('Resize(x, "", "", s)', i64(HUGE, HUGE)),
    ],
)
@pytest.mark.parametrize("is_fed", [False, True])
def test_a_tensor_too_large_to_index_is_refused_even_as_a_view(node, sizes, is_fed):
    port = f", int64[{sizes.size}] s" * is_fed
    text = f"g (float[1, 1] x{port}) => (y) {{ big = {node} y = ReduceMax(big) }}"
    feeds = {"x": np.ones((1, 1), np.float32)} | ({"s": sizes} if is_fed else {})
    with pytest.raises(BevelError, match="too large to index"):
        run(text, feeds, **{} if is_fed else {"s": sizes})


def test_a_size_is_checked_again_for_each_feed():
    text = """g (float[N, 0] x) => (y) {
        s = Shape<end=1>(x) t = Concat<axis=0>(s, s, zero) z = Expand(one, t) y = Shape(z) }"""
    session = bevel.Session(onnx_bytes(text, zero=i64(0), one=np.float32(1)), backends=["cpu"])
    assert session.run({"x": np.empty((3, 0), np.float32)})["y"].tolist() == [3, 3, 0]
    with pytest.raises(BevelError, match="too large to index"):
        session.run({"x": np.empty((HUGE, 0), np.float32)})


def test_shape_arithmetic_wraps_around_as_int64_does():
    text = """g (float[N, 0] x) => (half, least) {
        n = Shape<end=1>(x) square = Mul(n, n) half = Div(square, two) least = Min(square, two) }"""
    session = bevel.Session(onnx_bytes(text, two=i64(2)), backends=["cpu"])
    for n in (6, 3 << 30, (1 << 32) + 2, 4):
        square = i64(n) * i64(n)
        expected = {"half": square // 2, "least": np.minimum(square, 2)}
        assert_close(session.run({"x": np.empty((n, 0), np.float32)}), expected)


def test_squaring_a_size_again_and_again_stays_within_64_bits():
    steps = " ".join(f"n{i + 1} = Mul(n{i}, n{i})" for i in range(80))
    text = f"g (float[N] x) => (n80) {{ n0 = Shape(x) {steps} }}"
    wrapped = np.array([pow(3, 1 << 80, 1 << 64)], np.uint64).astype(np.int64)
    assert_close(run(text, {"x": np.ones(3, np.float32)})["n80"], wrapped)


def test_dividing_by_a_size_of_zero_is_an_error():
    text = "g (float[N] x) => (y) { n = Shape(x) y = Div(six, n) }"
    session = bevel.Session(onnx_bytes(text, six=i64(6)), backends=["cpu"])
    assert session.run({"x": np.ones(4, np.float32)})["y"].tolist() == [1]
    with pytest.raises(BevelError, match="division by zero"):
        session.run({"x": np.ones(0, np.float32)})


def test_a_pad_that_crops_what_it_adds_makes_nothing_large():
    text = "g () => (y) { y = Pad(x, pads, fill) }"
    result = run(text, {}, x=i64(1, 2, 3), pads=i64(HUGE, -HUGE), fill=np.array(7))
    assert result["y"].tolist() == [7, 7, 7]


def test_a_constant_over_the_folding_limit_is_computed_by_the_run(monkeypatch):
    monkeypatch.setenv("BEVEL_MAX_FOLDED_BYTES", "100")
    w = np.arange(100, dtype=np.float32)
    text = "g (float[100] x) => (y) { n = Neg(w) y = Add(x, n) }"
    session = bevel.Session(onnx_bytes(text, w=w), backends=["reference"])
    (partition,) = session.plan().segments[0].steps
    assert "Neg" in [origin.op for origin in partition.origins]
    assert not session.run({"x": w})["y"].any()


def test_the_old_way_to_broadcast_lines_up_at_its_axis():
    text = "g (float[2, 3, 4] x) => (y) { y = Add<broadcast=1, axis=1>(x, b) }"
    x, b = np.ones((2, 3, 4), np.float32), np.arange(3, dtype=np.float32)
    assert_close(run(text, {"x": x}, opset=6, b=b)["y"], x + b[:, None])


@pytest.mark.parametrize(
    ("opset", "inputs", "attributes", "complaint"),
    [
        (13, [], {}, "does not divide into 3 equal pieces"),
        (18, [], {"num_outputs": 2}, "num_outputs is 2, but it has 3 outputs"),
        (18, [i64(2, 2, 2)], {}, "do not add up"),
        (18, [i64(4, 3)], {}, "2 split sizes but 3 outputs"),
        (18, [i64(8, -1, 0)], {}, "must not be negative"),
        (18, [i64(3, 2, 2)], {"num_outputs": 3}, "not both"),
        (18, [], {"num_outputs": 3, "axis": 2}, "out of range"),
    ],
)
def test_a_split_that_does_not_fit_its_axis_is_refused(opset, inputs, attributes, complaint):
    graph = Graph(opsets={"": opset})
    x = graph.add_input("x", np.float32, [7, 6])
    with pytest.raises(BevelError, match=complaint):
        graph.add("Split", x, *inputs, outputs=3, **attributes)


def test_the_pieces_of_a_split_keep_the_inputs_type_and_quantization():
    graph = Graph()
    x = graph.add_input("x", np.int8, [4], quantization=Quantization((0.5,), (1,)))
    first, second = graph.add("Split", x, outputs=2, num_outputs=2).outputs
    graph.add_output(second)
    assert first.type == second.type == x.type.with_shape([2])
    for wrong in (np.uint8, x.type.quantization), (np.int8, Quantization((0.25,), (1,))):
        second.type = bevel.TensorType(np.dtype(wrong[0]), (2,), wrong[1])
        with pytest.raises(BevelError, match="differs from the input"):
            graph.verify()
