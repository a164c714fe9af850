import ml_dtypes
import numpy as np
import pytest

import bevel
from tests.support import assert_close, onnx_bytes, onnx_model, random_floats
from tests.support.guarded import SIZES, each_target, guarded_session

LINEAR = "g (float[M, K] x) => (y) { y = MatMul(x, w) }"


def exact(a, b):
    return (a.astype("d") @ b.astype("d")).astype("f")


@each_target
def test_sizes_known_only_at_run_time(target):
    text = "g (float[B, M, K] x, float[B, K, N] w) => (y) { y = MatMul(x, w) }"
    session = guarded_session(onnx_model(text), target)
    sizes = [(m, k, n) for m in SIZES for k in SIZES for n in SIZES]
    for m, k, n in [*sizes, *((m, 5, 70) for m in range(2, 9)), (400, 800, 50)]:
        x, w = random_floats(2, m, k), random_floats(2, k, n, seed=1)
        assert_close(session.run({"x": x, "w": w})["y"], exact(x, w), 1e-5)


@each_target
@pytest.mark.parametrize("depth, columns", [(4, 1), (32, 17), (36, 80), (800, 129)])
def test_bias_residual_and_clamp_are_applied_once_whatever_the_depth(target, depth, columns):
    w, b = random_floats(depth, columns), random_floats(columns)
    text = f"""g (float[M, {depth}] x, float[M, {columns}] r) => (y) {{
        p = MatMul(x, w) q = Add(p, b) s = Add(r, q) y = Clip(s, low, high) }}"""
    model = onnx_model(text, w=w, b=b, low=np.float32(-3), high=np.float32(20))
    session = guarded_session(model, target)
    for rows in (*SIZES, 2, 3, 4):
        x, r = random_floats(rows, depth), random_floats(rows, columns, seed=1)
        assert_close(session.run({"x": x, "r": r})["y"], np.clip(exact(x, w) + b + r, -3, 20), 1e-5)


@pytest.mark.parametrize(
    "body, meaning",
    [
        ("s = Sigmoid(p) y = Mul(p, s)", lambda p, r: p / (1 + np.exp(-p))),
        ("s = Add(p, r) y = Mul(s, p)", lambda p, r: (p + r) * p),
        ("y = Add(p, p)", lambda p, r: p + p),
        ("s = Relu(p) y = Add(s, r)", lambda p, r: np.maximum(p, 0) + r),
        ("s = Add(p, r) y = Add(s, r)", lambda p, r: p + r + r),
        ("s = Tanh(r) t = Relu(p) y = Sub(s, t)", lambda p, r: np.tanh(r) - np.maximum(p, 0)),
        ("y = Greater(p, r)", lambda p, r: p > r),
    ],
)
@pytest.mark.parametrize("shape", [(2, 9, 20), (2, 1, 20), (9, 1)])
def test_any_chain_can_follow(body, meaning, shape):
    x, w, r = random_floats(2, 9, 8), random_floats(8, 20), random_floats(*shape)
    text = f"g (float[2, 9, 8] x, float{list(shape)} r) => (y) {{ p = MatMul(x, w) {body} }}"
    y = guarded_session(onnx_model(text, w=w)).run({"x": x, "r": r})["y"]
    assert_close(y, meaning(exact(x, w), r), 1e-5)


@each_target
def test_transposed_and_broadcast_operands(target):
    text = """g (float[3, 1, K, M] a, float[2, N, K] b) => (y) {
        x = Transpose<perm=[0, 1, 3, 2]>(a) w = Transpose<perm=[0, 2, 1]>(b) y = MatMul(x, w) }"""
    session = guarded_session(onnx_model(text), target)
    for size in SIZES:
        a, b = random_floats(3, 1, 33, size), random_floats(2, 70 - size, 33)
        assert_close(session.run({"a": a, "b": b})["y"], exact(a.mT, b.mT), 1e-5)


def test_nan_and_infinity_survive_a_relu():
    text = "g (float[3, 4] x) => (y) { p = MatMul(x, w) y = Relu(p) }"
    x, w = np.ones((3, 4), "f"), np.array([[1, -1]] * 4, "f")
    x[0, 0], x[1, 0] = np.nan, np.inf
    y = guarded_session(onnx_model(text, w=w)).run({"x": x})["y"]
    assert_close(y, np.array([[np.nan, np.nan], [np.inf, 0], [4, 0]], "f"))


def test_the_callers_subnormals_are_not_flushed_afterwards():
    session = bevel.Session(onnx_bytes(LINEAR, w=random_floats(4, 4)), backends=["cpu"])
    session.run({"x": random_floats(2, 4)})
    assert np.float32(1e-30) * np.float32(1e-10) > 0


@each_target
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_weights_that_fit_16_bits_give_float32_results(target, dtype):
    w = random_floats(400, 330).astype(dtype).astype("f")
    session = guarded_session(onnx_model(LINEAR, w=w), target)
    for rows in (1, 33):
        x = random_floats(rows, 400)
        assert_close(session.run({"x": x})["y"], exact(x, w), 2e-6)


def test_weights_are_halved_only_if_all_of_them_fit():
    w = random_floats(400, 384).astype(ml_dtypes.bfloat16).astype("f")
    sizes = []
    for last in (1.0, 1.0001):
        w[-1, -1] = last
        session = bevel.Session(onnx_bytes(LINEAR, w=w), backends=["cpu"])
        sizes.append(session.plan({"x": (1, 400)}).weight_bytes / w.nbytes)
    assert sizes == pytest.approx([0.5, 1], abs=0.01)


@pytest.mark.parametrize("threads", [2, 3, 7, 16])
def test_threads_share_out_rows_and_columns(threads):
    w = random_floats(128, 700)
    session = bevel.Session(onnx_bytes(LINEAR, w=w), backends=["cpu"], threads=threads)
    for rows in (1, 50, 1000):
        x = random_floats(rows, 128)
        assert_close(session.run({"x": x})["y"], exact(x, w), 1e-5)
