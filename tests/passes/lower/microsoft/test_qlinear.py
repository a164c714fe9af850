"""The operators that ONNX Runtime's quantizer writes, against ONNX Runtime."""

import numpy as np
import pytest

import bevel
from bevel import BevelError, Session
from tests.support import assert_close, onnx_bytes, random_floats, run_onnxruntime
from tests.support.tflite import steps_apart

HEAD = '<ir_version: 10, opset_import: ["": 17, "com.microsoft": 1]>'
X, Y = "x, s, z", "t, u"


def random_bytes(*shape, dtype=np.uint8):
    return np.random.default_rng(shape).integers(0, 60, shape).astype(dtype)


CONSTANTS = {
    "s": np.float32(0.05),
    "z": np.uint8(20),
    "t": np.float32(0.02),
    "u": np.uint8(90),
    "unit": np.float32(1 / 256),
    "zero": np.uint8(0),
    "c": random_bytes(4, 1, 6),
    "flags": random_floats(1, 4, 5, 6) > 0,
    "w": random_bytes(3, 6, dtype=np.int8) - 30,
    "ws": np.float32([0.01, 0.02, 0.005]),
    "wz": np.zeros(3, np.int8),
    "bias": np.int32([100, -700, 0]),
}


def both(inputs, outputs, call, feeds, **constants):
    text = f"{HEAD} g ({inputs}) => ({outputs}) {{ {outputs} = com.microsoft.{call} }}"
    model = onnx_bytes(text, **constants)
    return Session(model, backends=["cpu"], threads=1).run(feeds), run_onnxruntime(model, feeds)


@pytest.mark.parametrize(
    "call",
    [
        f"QLinearAdd({X}, c, t, z, {Y})",
        f"QLinearMul({X}, c, t, z, {Y})",
        f"QLinearSigmoid({X}, {Y})",
        f"QLinearLeakyRelu<alpha=0.3>({X}, {Y})",
        f"QLinearSoftmax<axis=1, opset=13>({X}, unit, zero)",
        f"QLinearSoftmax<axis=2, opset=11>({X}, unit, zero)",
        f"QLinearGlobalAveragePool<channels_last=1>({X}, {Y})",
        f"QLinearAveragePool<kernel_shape=[3,2], strides=[2,2], pads=[1,0,1,0]>({X}, {Y})",
        f"QLinearConcat<axis=1>({Y}, {X}, x, t, z)",
        f"QLinearWhere(flags, {X}, x, t, z, {Y})",
    ],
    ids=lambda call: call.partition("(")[0],
)
def test_quantized_operators_are_within_a_step(call):
    feeds = {"x": random_bytes(2, 4, 5, 6)}
    actual, expected = both("uint8[N,4,5,6] x", "y", call, feeds, **CONSTANTS)
    assert (actual["y"].dtype, actual["y"].shape) == (expected["y"].dtype, expected["y"].shape)
    assert steps_apart(actual["y"], expected["y"]) <= 1


def test_a_gemm_gives_bytes_or_floats():
    call, feeds = f"QGemm<transB=1, alpha=0.5>({X}, w, ws, wz, bias", {"x": random_bytes(5, 6)}
    assert_close(*both("uint8[N,6] x", "y", f"{call})", feeds, **CONSTANTS), 1e-6)
    actual, expected = both("uint8[N,6] x", "y", f"{call}, {Y})", feeds, **CONSTANTS)
    assert steps_apart(actual["y"], expected["y"]) <= 1


def test_an_lstm_with_quantized_weights_differs_only_by_the_rounding_of_its_inputs():
    call = 'DynamicQuantizeLSTM<hidden_size=4, direction="bidirectional">(x,w,r,,,,,,ws,wz,rs,rz)'
    constants = {
        "w": random_bytes(2, 3, 16, dtype=np.int8) - 30,
        "r": random_bytes(2, 4, 16, dtype=np.int8) - 30,
        "ws": np.float32([0.01, 0.02]),
        "wz": np.zeros(2, np.int8),
        "rs": np.abs(random_floats(2, 16)) / 50,
        "rz": np.zeros((2, 16), np.int8),
    }
    feeds = {"x": random_floats(5, 1, 3)}
    assert_close(*both("float[T,1,3] x", "y, h, c", call, feeds, **constants), 2e-2)


@pytest.mark.parametrize("call", ["QLinearAdd(x)", "QGemm(x, x)", "Inverse(x)"])
def test_any_other_node_is_refused_with_the_way_to_run_it(call):
    model = onnx_bytes(f"{HEAD} g (float[2] x) => (y) {{ y = com.microsoft.{call} }}")
    with pytest.raises(BevelError, match="add 'onnxruntime' to the backends"):
        Session(model)


def test_a_model_can_be_cut_after_such_a_node():
    body = f"a = com.microsoft.QLinearAdd({X}, c, t, z, {Y}) y = DequantizeLinear(a, t, u)"
    model = bevel.load(onnx_bytes(f"{HEAD} g (uint8[N,4,5,1] x) => (y) {{ {body} }}", **CONSTANTS))
    (edge,) = bevel.select(model, ids="1").graph.inputs
    assert str(edge.type) == "uint8[N, 4, 5, 6]"
