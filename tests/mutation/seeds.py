"""Small valid models that, between them, reach each family of kernels and each kind of body."""

import numpy as np

from tests.support import onnx_bytes, random_floats
from tests.support.tflite import Spec, floats, ints, one_operator, to_bytes, weights

# The weights that a model's text may name.
_WEIGHTS = {
    "w": random_floats(4, 4),
    "b": random_floats(4),
    "filters": random_floats(4, 2, 3, 3),
    "gates": random_floats(1, 8, 4),
    "recurrent": random_floats(1, 8, 2),
    "bytes": np.arange(16, dtype=np.int8).reshape(4, 4),
    "half": np.float32(0.5),
    "origin": np.int8(1),
    "three": np.int64(3),
    "first": np.int64(0),
    **{name: np.array([n]) for name, n in {"zero": 0, "one": 1, "two": 2, "last": -1}.items()},
    "pads": np.array([0, 1, 2, 1]),
    "repeats": np.array([2, 3]),
    "scales": np.float32([1, 1, 2, 1.5]),
}
_ROWS, _IMAGE = "float[N, 4] x", "float[N, 2, H, W] x"
_ONNX = {
    "arithmetic": (_ROWS, "t = Mul(x, b) y = Erf(t)"),
    "integers": ("int64[N] x, int64[N] d", "t = Div(x, d) m = Mod(t, d) y = Cast<to = 1>(m)"),
    "gemm": (_ROWS, "y = Gemm<transB = 1, alpha = 2.0>(x, w, b)"),
    "matmul": ("float[N, M, K] x, float[K, 3] z", "y = MatMul(x, z)"),
    "einsum": (_ROWS, 'y = Einsum<equation = "ij,kj->ik">(x, x)'),
    "conv": (_IMAGE, "y = Conv<pads = [1, 1, 0, 1], strides = [2, 1], group = 1>(x, filters, b)"),
    "deconv": ("float[N, 4, H, W] x", "y = ConvTranspose<strides = [2, 2]>(x, filters)"),
    "pool": (_IMAGE, "y = MaxPool<kernel_shape = [2, 3], pads = [1, 1, 0, 0], ceil_mode = 1>(x)"),
    "resize": (_IMAGE, 'y = Resize<mode = "linear">(x, , scales)'),
    "softmax": (_ROWS, "y = Softmax<axis = -1>(x)"),
    "norm": (_ROWS, "y = LayerNormalization<axis = 1>(x, b, b)"),
    "reduce": (_ROWS, "t = ReduceSum<keepdims = 0>(x, zero) y = CumSum(t, first)"),
    "topk": (_ROWS, "y, i = TopK<axis = 1>(x, two)"),
    "gather": ("int64[N, M] x", "y = Gather<axis = 0>(w, x)"),
    "elements": (
        f"{_ROWS}, int64[N, 4] i",
        "t = GatherElements(x, i) y = ScatterElements(x, i, t)",
    ),
    "nd": (f"{_ROWS}, int64[M, 1] i", "t = GatherND(x, i) y = ScatterND(x, i, t)"),
    "slice": (f"{_ROWS}, int64[1] end", "y = Slice(x, last, end, one, last)"),
    "pad": (_ROWS, 't = Pad<mode = "reflect">(x, pads) y = Tile(t, repeats)'),
    "split": (_ROWS, "l, r = Split<axis = 1, num_outputs = 2>(x) y = Concat<axis = 0>(r, l)"),
    "shapes": (
        _ROWS,
        """s = Shape(x) n = Gather(s, zero) m = Mul(n, two) to = Concat<axis = 0>(m, last)
           t = Reshape(x, to) y = Transpose<perm = [1, 0]>(t)""",
    ),
    "sizes": ("int64[2] x, int64 n", "t = Expand(half, x) r = Range(n, three, n) y = Neg(t)"),
    "nonzero": (_ROWS, "c = Less(x, half) i = NonZero(c) y = Cast<to = 1>(i)"),
    "quantized": (
        _ROWS,
        """q = QuantizeLinear(x, half, origin) p = MatMulInteger(q, bytes, origin)
           y = DequantizeLinear(p, half)""",
    ),
    "lstm": ("float[T, N, 4] x", "y = LSTM<hidden_size = 2>(x, gates, recurrent)"),
    "sequence": (f"{_ROWS}, int64 i", "s = SplitToSequence(x) y = SequenceAt(s, i)"),
    "if": (
        f"{_ROWS}, bool c",
        """y = If(c) <then_branch = t () => (float[N, 4] p) { p = Add(x, b) },
                      else_branch = e () => (float[N] q) { q = Gather<axis = 1>(x, three) }>""",
    ),
    "loop": (
        _ROWS,
        """v, y = Loop(three, , x) <body = trip (int64 i, bool go, float[N, 4] u)
            => (bool on, float[N, 4] next, float row)
            { on = Identity(go) next = Neg(u) row = Gather(b, i) }>""",
    ),
    "scan": (
        _ROWS,
        """v, y = Scan(b, x) <num_scan_inputs = 1, body = step (float[4] sum, float[4] row)
            => (float[4] next, float[4] out) { next = Add(sum, row) out = Neg(next) }>""",
    ),
}
_FUNCTION = """<ir_version: 10, opset_import: ["": 21, "local": 1]>
    g (float[N, 4] x) => (float[N, 4] y) { y = local.Leak<slope = 0.1>(x) }
    <domain: "local", opset_import: ["": 21]>
    Leak <slope> (a) => (r) { r = LeakyRelu<alpha: float = @slope>(a) }"""


def onnx_seeds():
    seeds = {"function": onnx_bytes(_FUNCTION)}
    for name, (inputs, nodes) in _ONNX.items():
        words = set(nodes.replace("(", " ").replace(",", " ").replace(")", " ").split())
        used = {key: array for key, array in _WEIGHTS.items() if key in words}
        seeds[name] = onnx_bytes(f"g ({inputs}) => (float[] y) {{ {nodes} }}", **used)
    return seeds


def tflite_seeds():
    window = {"stride_h": 2, "stride_w": 1, "padding": "SAME"}
    image, bytes_image = floats(1, 4, 4, 2), Spec((1, 4, 4, 2), np.int8, 0.1, 3)
    graphs = {
        "int8 conv": one_operator(
            "CONV_2D",
            [
                bytes_image,
                weights(2, 3, 3, 2, dtype=np.int8, scale=[0.1, 0.2], axis=0),
                weights(2, dtype=np.int32, scale=[0.01, 0.02], axis=0),
            ],
            Spec((1, 2, 4, 2), np.int8, 20, -1),
            **window,
        ),
        "depthwise": one_operator(
            "DEPTHWISE_CONV_2D", [image, weights(1, 3, 3, 2)], floats(1, 2, 4, 2), **window
        ),
        "strided slice": one_operator(
            "STRIDED_SLICE", [floats(3, 4), ints(0, 3), ints(2, 0), ints(1, -1)], floats(2, 3)
        ),
    }
    seeds = {name: to_bytes(graph) for name, graph in graphs.items()}
    return seeds | {"circle": to_bytes(one_operator("ADD", [image, weights(2)], image), "circle")}
