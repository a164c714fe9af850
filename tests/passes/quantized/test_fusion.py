"""ONNX's quantized operators stay integer on the cpu backend, and compute what their spec says."""

import numpy as np
import pytest

import bevel
from benchmarks import feeds as made_up
from bevel.passes.fuse import fuse
from tests.passes.rewriting import lowered_graph
from tests.support import assert_close, onnx_model, random_floats, run_onnxruntime
from tests.support.guarded import each_target, guarded_session
from tests.support.tflite import random_array, steps_apart

CONSTANTS = {
    "s": np.float32(0.04),
    "z": np.uint8(121),
    "t": np.float32(0.03),
    "u": np.uint8(100),
    "w": random_array((6, 4, 3, 3), np.int8),
    "m": random_array((6, 9), np.int8),
    "ws": np.linspace(0.0005, 0.001, 6, dtype=np.float32),
    "wz": np.zeros(6, np.int8),
    "b": np.arange(6, dtype=np.int32) * 900,
}
CONSTANTS["bs"] = CONSTANTS["s"] * CONSTANTS["ws"]
FEEDS = {"x": random_array((2, 4, 7, 9), np.uint8)}
REQUANTIZE = "Add+Cast+Mul+Round+Add+Clip+Cast"


def between_conversions(body):
    return f"r = DequantizeLinear(x, s, z) {body} y = QuantizeLinear(f, t, u)"


def model_of(body, x="uint8[N, 4, 7, 9]", **more):
    return onnx_model(f"g ({x} x) => (y) {{ {body} }}", **CONSTANTS, **more)


def fused_operators(model, feeds):
    graph = lowered_graph(model.SerializeToString(), feeds)
    fuse(graph)
    working = [node for node in graph if node.output.known is None]
    return [str(node.attributes.get("formula", node.op_type)) for node in working]


@pytest.mark.parametrize(
    ("body", "operators"),
    [
        (
            between_conversions(
                """k = DequantizeLinear<axis=0>(w, ws, wz) c = DequantizeLinear<axis=0>(b, bs)
                p = Conv<pads=[1, 1, 1, 1]>(r, k, c) f = Relu(p)"""
            ),
            ["ConvInteger", REQUANTIZE],
        ),
        ("y = QLinearConv(x, s, z, w, ws, wz, t, u, b)", ["ConvInteger", REQUANTIZE]),
        (
            between_conversions(
                "k = DequantizeLinear<axis=0>(m, ws, wz) j = Transpose(k) f = MatMul(r, j)"
            ),
            ["MatMulInteger", REQUANTIZE.removeprefix("Add+")],
        ),
        (
            "j = Transpose(m) y = QLinearMatMul(x, s, z, j, ws, wz, t, u)",
            ["MatMulInteger", REQUANTIZE.removeprefix("Add+")],
        ),
        (between_conversions("g = Sigmoid(r) f = Mul(r, g)"), ["Lookup"]),
        (between_conversions("f = MaxPool<kernel_shape=[2, 2]>(r)"), ["MaxPool", "Lookup"]),
        (
            between_conversions("f = AveragePool<kernel_shape=[3, 2], pads=[1, 0, 2, 1]>(r)"),
            ["ConvInteger", "Cast+Div+Mul+Div+Round+Add+Clip+Cast"],
        ),
        (
            between_conversions("f = GlobalAveragePool(r)"),
            ["ChannelSums", "Sub+Cast+Div+Mul+Div+Round+Add+Clip+Cast"],
        ),
    ],
    ids=["conv", "QLinearConv", "matmul", "QLinearMatMul", "silu", "max", "average", "global"],
)
def test_a_quantized_layer_is_an_integer_kernel_and_its_scaling(body, operators):
    model = model_of(body)
    assert fused_operators(model, FEEDS) == operators
    # Without VNNI, ONNX Runtime's own int8 products saturate.
    expected = bevel.Session(model.SerializeToString(), backends=["reference"]).run(FEEDS)["y"]
    assert len(np.unique(expected)) > 3
    assert steps_apart(guarded_session(model).run(FEEDS)["y"], expected) <= 1


@each_target
def test_a_table_gives_every_byte_its_result(target):
    model = model_of(between_conversions("f = Sin(r)"), "uint8[N]")
    session = guarded_session(model, target)
    for size in (0, 3, 4100):
        feeds = {"x": (np.arange(size) * 37).astype(np.uint8)}
        assert_close(session.run(feeds), run_onnxruntime(model, feeds))


def test_quantizing_rounds_ties_to_even_and_saturates():
    model = model_of("y = QuantizeLinear(x, half, z)", "float[N]", half=np.float32(0.5))
    x = np.float32([0.25, 0.75, -0.25, -0.75, 1e9, -1e9, np.inf, -np.inf])
    assert guarded_session(model).run({"x": x})["y"].tolist() == [
        121,
        123,
        121,
        119,
        255,
        0,
        255,
        0,
    ]


def test_dynamic_quantization_matches_onnxruntime_on_any_range():
    model = onnx_model("g (float[N] x) => (y, s, z) { y, s, z = DynamicQuantizeLinear(x) }")
    session, x = guarded_session(model), random_floats(70)
    for feeds in ({"x": x}, {"x": np.abs(x) + 1}, {"x": -np.abs(x)}, {"x": 0 * x}):
        assert_close(session.run(feeds), run_onnxruntime(model, feeds), tolerance=1e-7)


def test_integer_products_of_two_feeds_are_exact():
    model = onnx_model("g (uint8[2, 3, 600] a, int8[600, 4] b) => (y) { y = MatMulInteger(a, b) }")
    a, b = np.full((2, 3, 600), 255, np.uint8), random_array((600, 4), np.int8) | 0x70
    assert_close(guarded_session(model).run({"a": a, "b": b})["y"], a.astype(np.int32) @ b)


def test_int8_minilm_is_about_as_close_to_float_as_in_onnxruntime(real_model):
    feeds, name = made_up.minilm(2, 48), "last_hidden_state"
    exact, peer = (run_onnxruntime(real_model(m), feeds)[name] for m in ("minilm", "minilm-int8"))
    ours = bevel.Session(real_model("minilm-int8"), backends=["cpu"]).run(feeds)[name]
    assert np.linalg.norm(ours - exact) <= 1.25 * np.linalg.norm(peer - exact)
