"""What ONNX Runtime's optimizers write, against ONNX Runtime."""

import numpy as np
import onnx.helper
import pytest

from bevel import BevelError, Session
from tests.support import assert_close, onnx_bytes, random_floats, run_onnxruntime

HEAD = '<ir_version: 10, opset_import: ["": 17, "com.microsoft": 1]>'
B, S, P, HEADS, WIDTH = 2, 5, 3, 2, 8


def integers(*shape, low=0, high=2, dtype=np.int32):
    return np.random.default_rng([high, *shape]).integers(low, high, shape).astype(dtype)


FED = {
    "x": random_floats(B, S, WIDTH),
    "other": random_floats(B, S, WIDTH, seed=1),
    "token": random_floats(B, 1, WIDTH),
    "keys": random_floats(B, S + P, WIDTH),
    "values": random_floats(B, S + P, 6),
    "headed": random_floats(B, HEADS, S + P, 4),
    "past": random_floats(2, B, HEADS, P, 4),
    "past_k": random_floats(B, HEADS, P, 4),
    "past_v": random_floats(B, HEADS, P, 4, seed=1),
    "ends": np.int32([3, 0]),
    "spans": np.int32([4, 9, 1, 2]),
    "packed": np.int32([3, 4, 0, 3, 7, 0, 3, 7]),
    "flags": integers(B, S),
    "long_flags": integers(B, S + P),
    "column": np.zeros((B, 1), np.int32),
    "square": integers(B, S, S),
    "nudge": random_floats(1, HEADS, S, S),
    "long_nudge": random_floats(B, 1, S, S + P),
    "filled": np.int32([P]),
    "beams": integers(1, B, S + P),
    "ids": integers(B, S, high=7),
    "places": integers(1, S, high=6),
    "bytes": integers(B, S, WIDTH, high=200, dtype=np.uint8),
    "signed": integers(B, WIDTH, S, low=-60, high=60, dtype=np.int8),
    "image": random_floats(B, 3, 5, 4),
    "pixels": integers(B, 5, 4, 3, high=99, dtype=np.uint8),
    "grid": random_floats(B, 2, 3, 2) / 2,
}
CONSTANTS = {
    "w": random_floats(WIDTH, 3 * WIDTH) / 3,
    "b": random_floats(3 * WIDTH),
    "w22": random_floats(WIDTH, 22) / 3,
    "b22": random_floats(22),
    "wq": integers(WIDTH, 3 * WIDTH, low=-60, high=60, dtype=np.int8),
    "wu": integers(WIDTH, 3 * WIDTH, high=120, dtype=np.uint8),
    "scales": np.abs(random_floats(3 * WIDTH)) / 99,
    "zeros": integers(3 * WIDTH, low=50, high=70, dtype=np.uint8),
    "s": np.float32(0.01),
    "z": np.uint8(90),
    "table": random_floats(7, WIDTH),
    "table2": random_floats(6, WIDTH),
    "tq": integers(7, WIDTH, high=255, dtype=np.uint8),
    "gq": integers(WIDTH, high=255, dtype=np.uint8),
    "gamma": random_floats(WIDTH),
    "beta": random_floats(WIDTH, seed=1),
    "filters": random_floats(3, 3, 3, 3),
    "fq": integers(4, 3, 2, 2, high=120, dtype=np.uint8),
    "three": random_floats(3),
    "matrix": random_floats(4, WIDTH),
    "pairs": np.int32([[1, 2], [0, 4]]),
    "one": np.int64(1),
    "nine": np.int64(9),
}


def model_and_feeds(line, dtype=np.float32):
    """`line` is "outputs = Call(...)". A fed input's batch is left free."""
    outputs, call = line.split(" = ")
    used = set(call.rpartition("(")[2].strip(")").replace(" ", "").split(","))
    feeds, constants = (
        {n: a.astype(dtype) if a.dtype == np.float32 else a for n, a in arrays.items() if n in used}
        for arrays in (FED, CONSTANTS)
    )

    def declared(name, array):
        shape = [f"{name}_0" if array.shape[0] == B else array.shape[0], *array.shape[1:]]
        code = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        return f"{onnx.TensorProto.DataType.Name(code).lower()}[{','.join(map(str, shape))}] {name}"

    inputs = ", ".join(declared(*item) for item in feeds.items())
    results = ", ".join(outputs.replace(",", " ").split()).replace("qk", "float[] qk")
    text = f"{HEAD} g ({inputs}) => ({results}) {{ {outputs} = com.microsoft.{call} }}"
    return onnx_bytes(text, **constants), feeds


H = "num_heads=2"
# The lowered graphs are of operators whose kernels have tests of their own, so most run in NumPy.
LINES = [
    f"y = Attention<{H}>(x, w, b)",
    f"y = Attention<{H}, scale=0.7>(x, w, b, ends)",
    f"y = Attention<{H}, mask_filter_value=-2.0>(x, w, b, spans)",
    f"y = Attention<{H}>(x, w, b, packed)",
    f"y = Attention<{H}>(x, w, b, column)",
    f"y = Attention<{H}, unidirectional=1, mask_filter_value=-5.0>(x, w, b, square, , nudge)",
    f"y = Attention<{H}, qkv_hidden_sizes=[8, 8, 6]>(x, w22, b22, flags)",
    f"y, p = Attention<{H}, unidirectional=1>(x, w, b, long_flags, past)",
    f"y, p = Attention<{H}>(x, w, b)",
    f"y = QAttention<{H}>(bytes, wq, b, s, s, flags, z)",
    f"y, p = QAttention<{H}, unidirectional=1>(bytes, wu, b, s, scales, , z, zeros, past)",
    f"y = MultiHeadAttention<{H}>(x, keys, values, b22, long_flags, long_nudge)",
    f"y = MultiHeadAttention<{H}, unidirectional=1>(x, keys, keys)",
    f"y = MultiHeadAttention<{H}>(x, headed, headed, b, ends)",
    f"y = MultiHeadAttention<{H}>(x, other, x, , square)",
    f"y, k, v, qk = MultiHeadAttention<{H}, unidirectional=1>(x, other, x, b, , , past_k, past_v)",
    f"y, k, v = MultiHeadAttention<{H}>(token, token, token, , , , headed, headed, filled, beams)",
    "y, n, t = EmbedLayerNormalization(ids, flags, table, table2, table, gamma, beta, flags)",
    "y, n = EmbedLayerNormalization<epsilon=0.1>(ids, , table, table2, , gamma, beta, , places)",
    "y, n = QEmbedLayerNormalization(ids, flags, tq, tq, tq, gq, gq, flags, s,s,s,s,s, z,z,z,z,z)",
    "y, , , t = SkipLayerNormalization<epsilon=0.01>(x, other, gamma, beta, gamma)",
    "y = SkipLayerNormalization(x, other, gamma)",
    "y = Gelu(x)",
    "y = BiasGelu(x, beta)",
    "y = FastGelu(x, beta)",
    "y = QuickGelu(x)",
    "y = FusedMatMul<transB=1, alpha=0.5>(x, other)",
    "y = FusedMatMul<transA=1, transBatchA=1, transBatchB=1>(x, other)",
    "y = FusedMatMul<transB=1>(x, gamma)",
    'y = FusedConv<pads=[1,1,1,1], activation="Relu">(image, filters, three, image)',
    'y = FusedConv<activation="Clip", activation_params=[-1.0, 2.0]>(image, filters)',
    'y = FusedConv<activation="HardSigmoid", activation_params=[0.1, 0.3]>(image, filters)',
    'y = FusedGemm<activation="LeakyRelu", activation_alpha=0.3, beta=2.0>(matrix, w, b)',
    'y = FusedGemm<activation="Selu", activation_alpha=1.5, activation_gamma=2.0>(matrix, w)',
    'y = FusedGemm<activation="ScaledTanh", activation_alpha=1.5, activation_beta=0.2>(matrix, w)',
    "y = DynamicQuantizeMatMul(x, wu, scales, zeros, b)",
    "y = MatMulIntegerToFloat(bytes, wq, s, scales, z, , b)",
    "y = MatMulIntegerToFloat(bytes, signed, s, s)",
    "y = QLinearConv<channels_last=1, strides=[2, 1]>(pixels, s, z, fq, s, z, s, z)",
    "y = NhwcMaxPool<kernel_shape=[2, 3], pads=[1, 0, 0, 1]>(pixels)",
    "y = GatherND(x, pairs)",
    "y = Trilu<upper=0>(x, one)",
    "y = Range(one, nine)",
    'y = GridSample<mode="bicubic">(image, grid)',
]


@pytest.mark.parametrize("line", LINES)
def test_each_form_gives_what_onnx_runtime_does(line):
    model, feeds = model_and_feeds(line)
    actual = Session(model, backends=["reference"]).run(feeds)
    assert_close(actual, run_onnxruntime(model, feeds), 1e-5)


@pytest.mark.parametrize("line", [LINES[2], LINES[7], LINES[17]])
def test_float16_is_computed_natively_in_float32(line):
    model, feeds = model_and_feeds(line, np.float16)
    actual = Session(model, backends=["cpu"], threads=1).run(feeds)
    expected = run_onnxruntime(*model_and_feeds(line))
    narrowed = {n: a.astype(np.float16) if a.dtype.kind == "f" else a for n, a in expected.items()}
    assert_close(actual, narrowed, 4e-3)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("y = Attention<num_heads=3>(x, w, b)", "8 features are not 3 heads"),
        (f"y = Attention<{H}>(x, w, b, long_flags)", "'long_flags' has shape"),
        (f"y = Attention<{H}>(x, w, b, filled)", "does not suit a batch"),
        (f"y = MultiHeadAttention<{H}>(x, x, x, , , , past_k, past_v, filled)", "do not fit"),
        ("y = EmbedLayerNormalization(ids, , table, matrix, , gamma, beta)", "exceed its 4"),
        ("y = SkipLayerNormalization(x)", "SkipLayerNormalization"),
        ("y = FusedMatMul(x)", "FusedMatMul"),
        (f"y = Attention<{H}, do_rotary=1>(x, w, b)", "no listed backend can run"),
    ],
)
def test_a_node_that_does_not_fit_is_refused_with_the_cause(line, complaint):
    model, feeds = model_and_feeds(line)
    with pytest.raises(BevelError, match=complaint):
        Session(model).run(feeds)
