"""Each rewrite, beside the attribute, rank, value or second reader that must stop it."""

import numpy as np
import pytest

from tests.passes.optimize.optimizing import floats, i64, operators, optimized, weights

CONSTANTS = {
    "w": floats(4, 4, 3, 3),
    "grouped": floats(4, 2, 3, 3),
    "wide": floats(4, 4, 9, 9),
    "b": floats(4),
    "variance": floats(4) ** 2 + 0.1,
    "channels": floats(4, 1, 1),
    "columns": floats(6),
    "matrix": floats(6, 6),
    "around": i64(0, 0, 1, 2, 0, 0, 2, 1),
    "crop": i64(0, 0, 1, -1, 0, 0, 1, 1),
    "deeper": i64(1, 0, 1, 1, 0, 0, 1, 1),
    "rows": i64(-1, 6),
    "zero": np.float32(0),
    "one": np.float32(1),
    "two": np.float32(2),
    "half": np.float32(0.5),
    "root": np.float32(2**0.5),
    "tiny": np.float32(1e-5),
    "ones": np.ones((3, 1, 1, 1, 1), np.float32),
    "training": np.array(False),
    **{f"i{n}": i64(n) for n in range(5)},
    "back": i64(-1),
    "end": i64(1 << 62),
}
NORM = "y = BatchNormalization<epsilon=0.1>(c, b, b, b, variance)"
GELU = "d = Div(x, root) e = Erf(d) p = Add(e, one) m = Mul(x, p) y = Mul(m, half)"
LAYER = """m = ReduceMean<axes=[{0}]>(x) d = Sub(x, m) p = Pow(d, two) v = ReduceMean<axes=[{0}]>(p)
    e = Add(v, tiny) s = Sqrt(e) n = Div(d, s) k = Mul(n, columns) y = Add(k, columns)"""
SPELLED = "ReduceMean Sub Pow ReduceMean Add Sqrt Div Mul Add"

CASES = [
    (f"c = Conv(x, w) {NORM}", "Conv"),
    (f"c = Conv<group=2>(x, grouped, b) {NORM}", "Conv"),
    (f"c = ConvTranspose(x, w, b) {NORM}", "ConvTranspose"),
    (f"c = Conv(x, w) n{NORM[1:]} y = Add(n, c)", "Conv BatchNormalization Add"),
    ("c = Conv(x, w) m = Mul(c, channels) y = Add(m, channels)", "Conv"),
    ("c = Conv<pads=[1,1,1,1]>(x, w) y = Mul(c, columns)", "Conv Mul"),
    ("c = Conv(x, w) y = Div(channels, c)", "Conv Div"),
    ("p = Pad(x, around) y = Conv<pads=[1,0,0,1]>(p, w)", "Conv"),
    ("p = Pad(x, crop) y = Conv(p, w)", "Pad Conv"),
    ("p = Pad(x, deeper) y = Conv(p, w)", "Pad Conv"),
    ("p = Pad(x, around, one) y = Conv(p, w)", "Pad Conv"),
    ('p = Pad<mode="reflect">(x, around) y = Conv(p, w)', "Pad Conv"),
    ("p = Pad(x, around) y = MaxPool<kernel_shape=[2,2]>(p)", "Pad MaxPool"),
    ("r = Reshape(x, rows) m = MatMul(r, matrix) y = Add(columns, m)", "Reshape Gemm"),
    ("m = MatMul(x, matrix) y = Add(m, columns)", "MatMul Add"),
    ("r = Reshape(x, rows) m = MatMul(r, matrix) y = Add(m, channels)", "Reshape MatMul Add"),
    ("t = Transpose<perm=[0,2,3,1]>(x) u = Transpose<perm=[0,3,1,2]>(t) y = Neg(u)", "Neg"),
    ("t = Transpose<perm=[0,2,3,1]>(x) y = Transpose(t)", "Transpose"),
    ("u = Unsqueeze(x, i0) y = Unsqueeze(u, back)", "Unsqueeze"),
    ("u = Unsqueeze(x, i1) s = Squeeze(u, i1) y = Neg(s)", "Neg"),
    ("u = Unsqueeze(x, i1) s = Squeeze(u) y = Neg(s)", "Unsqueeze Squeeze Neg"),
    ("s = Slice(x, i1, i4, i2) y = Slice(s, back, i0, back, back)", "Slice"),
    ("s = Slice(x, i1, i4, i3) y = Slice(s, i1, i2, back)", "Slice Slice"),
    ("s = Slice(x, i0, end, i0) y = Neg(s)", "Neg"),
    ("s = Slice(x, i0, i1, i0) y = Neg(s)", "Slice Neg"),
    ("s = Slice(x, i0, end, i0, i2) y = Neg(s)", "Slice Neg"),
    ("c = Concat<axis=3>(x, x) y = Concat<axis=-1>(c, x)", "Concat"),
    ("c = Concat<axis=2>(x, x) y = Concat<axis=3>(c, c)", "Concat Concat"),
    ("d = Cast<to=11>(x) f = Cast<to=1>(d) y = Neg(f)", "Neg"),
    ("d = Cast<to=6>(x) y = Cast<to=1>(d)", "Cast Cast"),
    ("d = Cast<to=10>(x) y = Cast<to=1>(d)", "Cast Cast"),
    ("m = Mul(x, one) s = Sub(m, zero) y = Neg(s)", "Neg"),
    ("m = Mul(x, ones) y = Neg(m)", "Mul Neg"),
    ("s = Sub(zero, x) y = Neg(s)", "Sub Neg"),
    ("m = Mul(x, zero) a = Add(m, zero) y = Reciprocal(a)", "Mul Add Reciprocal"),
    ("c = Conv(x, w) s = Shape(c) z = ConstantOfShape(s) a = Add(c, z) y = Neg(a)", "Conv Neg"),
    ("d = Dropout(x, half, training) y = Neg(d)", "Neg"),
    ("d, mask = Dropout(x) y = Where(mask, d, one)", "Dropout Where"),
    (LAYER.format(-1), "LayerNormalization"),
    (LAYER.format(2), SPELLED),
]


def result_of(nodes, opset):
    text = f"g (float[N, 4, 5, 6] x) => (float[] y) {{ {nodes} }}"
    feeds = [{"x": (n, 4, 5, 6)} for n in (1, 3)]
    return optimized(text, *feeds, opset=opset, **CONSTANTS)


@pytest.mark.parametrize(("nodes", "expected"), CASES)
def test_a_rewrite_applies_only_where_it_is_right(nodes, expected):
    assert operators(result_of(nodes, 17)) == expected


@pytest.mark.parametrize(
    ("nodes", "opset", "expected"),
    [
        (GELU, 19, "Div Erf Add Mul Mul"),
        (GELU, 20, "Gelu"),
        (LAYER.format(-1), 16, SPELLED),
        ("u = Unsqueeze<axes=[0]>(x) y = Unsqueeze<axes=[2]>(u)", 11, "Unsqueeze"),
        (f"c = Conv(x, w) {NORM}", 9, "Conv"),
    ],
)
def test_only_operators_of_the_models_own_opset_are_written(nodes, opset, expected):
    assert operators(result_of(nodes, opset)) == expected


def test_a_weight_that_two_convolutions_share_is_not_scaled_into_a_copy():
    pads = "<pads=[4,4,4,4]>"
    result = result_of(f"h = Conv{pads}(x, wide) c = Conv{pads}(h, wide) {NORM}", 17)
    assert [array.shape for array in weights(result)].count((4, 4, 9, 9)) == 1
