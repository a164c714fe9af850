import numpy as np
import pytest

import bevel
from tests.passes.rewriting import fused, i64
from tests.support import assert_close, onnx_bytes, random_floats, run_onnxruntime


def image(body, outputs="y"):
    return f"g (float[N,4,4,4] x) => ({outputs}) {{ {body} }}"


def rows(body, outputs="y"):
    return f"g (float[N,4,4] x) => ({outputs}) {{ {body} }}"


def positive(*shape, seed=0):
    return np.abs(random_floats(*shape, seed=seed)) + 0.5


W, CHANNELS = random_floats(4, 4, 3, 3), positive(4, 1, 1, seed=1)
CONV = "c = Conv<pads=[1,1,1,1]>(x, w)"


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("group", [1, 2, 4])
def test_scales_and_shifts_on_both_sides_join_the_weights(op, group):
    body = f"""a = Div(x, k) c = {op}<group={group}, pads=[1,1,1,1]>(a, w, b)
        n = BatchNormalization(c, b, m, m, v) d = Sub(n, k) e = Div(d, k) y = Mul(two, e)"""
    vectors = {"b": random_floats(4), "m": random_floats(4, seed=2), "v": positive(4, seed=3)}
    weights = random_floats(4, 4 // group, 3, 3)
    constants = {"w": weights, "k": CHANNELS, "two": np.float32(2), **vectors}
    assert fused(image(body), **constants) == [op]


@pytest.mark.parametrize(
    ("step", "constant"),
    [
        ("Mul(c, k)", positive(4)),
        ("Add(c, k)", positive(4, 1)),
        ("Add(c, k)", positive(1, 4, 1, 1, 1)),
        ("Sub(k, c)", CHANNELS),
        ("Div(k, c)", CHANNELS),
        ("Div(c, k)", CHANNELS * 0),
    ],
)
def test_what_is_not_per_channel_or_not_linear_stays(step, constant):
    text = f"g (float[1,4,4,4] x) => (y) {{ {CONV} y = {step} }}"
    assert fused(text, w=W, k=constant, tolerance=1e-3) == ["Conv", step[:3]]


def test_a_result_with_a_second_reader_is_not_changed():
    assert fused(image(f"{CONV} y = Mul(c, k)", "y, c"), w=W, k=CHANNELS) == ["Conv", "Mul"]


def test_shared_weights_are_not_changed_for_their_other_reader():
    body = f"{CONV} d = Mul(c, k) y = Conv(d, w)"
    assert fused(image(body), w=W, k=CHANNELS) == ["Conv", "Conv"]


def test_a_scale_that_widens_the_input_stays():
    text = "g (float[N,1,4,4] x) => (y) { a = Mul(x, k) y = Conv(a, w) }"
    assert fused(text, w=W, k=CHANNELS) == ["Mul", "Conv"]


@pytest.mark.parametrize("own", ["pads=[0,1,0,0]", 'auto_pad="SAME_LOWER", strides=[2,2]'])
def test_zero_padding_joins_the_conv(own):
    text = image(f"a = Pad(x, p) y = Conv<{own}>(a, w)")
    assert fused(text, w=W, p=i64(0, 0, 1, 2, 0, 0, 3, 0)) == ["Conv"]


@pytest.mark.parametrize(
    ("pad", "amounts"),
    [
        ("Pad(x, p, one)", (0, 0, 1, 1, 0, 0, 1, 1)),
        ('Pad<mode="edge">(x, p)', (0, 0, 1, 1, 0, 0, 1, 1)),
        ("Pad(x, p)", (0, 0, -1, 1, 0, 0, 1, 1)),
        ("Pad(x, p)", (1, 0, 1, 1, 0, 0, 1, 1)),
    ],
)
def test_other_padding_stays(pad, amounts):
    text = image(f"a = {pad} y = Conv<pads=[1,1,1,1]>(a, w)")
    assert fused(text, w=W, p=i64(*amounts), one=np.float32(1)) == ["Pad", "Conv"]


MATRICES = {name: random_floats(4, 3 + seed, seed=seed) for seed, name in enumerate("uvw")}


def test_scales_and_shifts_after_matmul_leave_one_bias():
    body = "m = MatMul(x, v) a = Add(b, m) s = Div(a, k) y = Sub(s, b)"
    assert fused(rows(body), b=random_floats(4), k=positive(4), **MATRICES) == ["MatMul", "Add"]


@pytest.mark.parametrize("weights", [random_floats(4, 4), random_floats(4)])
def test_a_scale_on_the_rows_stays(weights):
    text = "g (float[4,4,4] x) => (y) { m = MatMul(x, w) y = Mul(m, k) }"
    assert "Mul" in fused(text, w=weights, k=positive(4, 1))


def test_projections_of_one_input_become_one_matmul():
    body = "p = MatMul(x, u) q = Add(p, b) k = MatMul(x, v) r = MatMul(x, w) y = Add(r, c)"
    ops = fused(rows(body, "q, k, y"), b=random_floats(3), c=random_floats(4, 1), **MATRICES)
    assert ops == ["MatMul", "Add", "Split", "Add"]


def test_a_projection_read_before_its_bias_keeps_both_values():
    body = "p = MatMul(x, u) q = Add(p, b) y = MatMul(x, v)"
    assert fused(rows(body, "p, q, y"), b=random_floats(3), **MATRICES).count("MatMul") == 1


def test_an_activation_reaches_a_gemm_through_its_reshapes():
    body = "f = Reshape(x, s) m = Gemm<transB=1>(f, v, b) r = Reshape(m, t) y = Relu(r)"
    ops = fused(rows(body), s=i64(-1, 4), t=i64(-1, 4, 4), b=random_floats(4), **MATRICES)
    assert ops == ["MatMul", "Add+Relu"]


@pytest.mark.filterwarnings("error")
def test_a_factor_that_would_make_the_weights_infinite_stays_apart():
    text = "g (float[N,4] x) => (float[N,4] y) { p = MatMul(x, w) y = Mul(p, k) }"
    model = onnx_bytes(text, w=np.eye(4, dtype=np.float32) * 1e30, k=np.float32(1e10))
    x = np.full((1, 4), 1e-30, np.float32)
    np.testing.assert_allclose(bevel.Session(model).run({"x": x})["y"], 1e10, rtol=1e-6)


@pytest.mark.parametrize(
    ("body", "weights"),
    [
        ("p = MatMul(x, w) y = Mul(p, small)", (4, 4)),
        ("p = MatMul(x, w) y = Div(p, large)", (4, 4)),
        ("p = Conv(x, w) y = Mul(p, small)", (4, 4, 1, 1)),
        ("p = Mul(x, small) y = ConvTranspose(p, w)", (4, 4, 1, 1)),
    ],
)
def test_a_factor_that_would_make_the_weights_subnormal_stays_apart(body, weights):
    constants = {"small": np.float32(1e-37), "large": np.float32(1e37)}
    model = onnx_bytes(image(body), w=random_floats(*weights) / 100, **constants)
    feeds = {"x": random_floats(1, 4, 4, 4) * 1e37}
    assert_close(bevel.Session(model).run(feeds), run_onnxruntime(model, feeds), 1e-5)


@pytest.mark.parametrize("product", ["MatMul(x, v)", "Conv(x, w)"])
def test_shifts_that_round_do_not_cancel(product):
    body = f"p = {product} a = Add(p, k) y = Sub(a, k)"
    fused(image(body), v=MATRICES["v"], w=W, k=np.float32(1.5 * 2**23))
