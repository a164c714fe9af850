"""MatMulNBits gives what ONNX Runtime gives, in every layout that a processor may call for."""

import numpy as np
import pytest

import bevel
from bevel.jit.target import host_target
from tests.support import assert_close, random_floats, run_onnxruntime
from tests.support.blocks import microsoft_model, nbits_node, nbits_weights
from tests.support.guarded import TARGETS, guarded_session

OTHER_TARGETS = {name: target for name, target in TARGETS.items() if target != host_target()}


def product_model(depth, columns, bits=4, block_size=32, zeros=None, level=0, **changes):
    weights = nbits_weights(depth, columns, bits, block_size, zeros) | changes
    node = nbits_node(", ".join(["x", *weights]), depth, columns, bits, block_size, level)
    return microsoft_model(f"float[M, {depth}] x", f"y = {node}", **weights)


def check(model, session, *shapes):
    for shape in shapes:
        feeds = {"x": random_floats(*shape)}
        assert_close(session.run(feeds), run_onnxruntime(model, feeds), 1e-5)


@pytest.mark.parametrize(
    ("bits", "block_size", "zeros", "level"),
    [
        (4, 32, None, 4),
        (4, 256, None, 4),
        (4, 16, "packed", 4),
        (8, 64, "packed", 4),
        (4, 32, None, 0),
        (4, 128, None, 1),
        (4, 64, None, 2),
        (4, 256, None, 3),
        (2, 16, "float", 0),
        (8, 64, "packed", 0),
    ],
)
def test_one_row_and_many_with_a_ragged_block_and_panel(bits, block_size, zeros, level):
    model = product_model(450, 53, bits, block_size, zeros, level)
    check(model, guarded_session(model), *((rows, 450) for rows in (1, 0, 2, 11)))


@pytest.mark.parametrize("target", OTHER_TARGETS.values(), ids=OTHER_TARGETS)
def test_other_targets(target):
    model = product_model(70, 19, zeros="packed", level=4)
    check(model, guarded_session(model, target), (5, 70))


@pytest.mark.parametrize("level", [0, 4])
def test_threads_give_the_same_bits(level):
    model = product_model(64, 213, level=level)
    one, three = (guarded_session(model, threads=threads) for threads in (1, 3))
    for rows in (1, 23, 401):
        feeds = {"x": random_floats(rows, 64)}
        np.testing.assert_array_equal(three.run(feeds)["y"], one.run(feeds)["y"])
    check(model, three, (401, 64))


@pytest.mark.parametrize(("bits", "zeros"), [(4, None), (8, "packed")])
def test_the_largest_products_do_not_overflow(bits, zeros):
    codes = np.zeros((16, 1, 8 * bits), np.uint8)
    codes[::2] = 255
    given = {"w": codes, "s": np.full((16, 1), 1.1, "f")}
    given |= {"z": np.ones((16, 1), np.uint8)} if zeros else {}
    session = guarded_session(product_model(64, 16, bits, 64, zeros, 4, **given))
    x = np.repeat(np.float32([1, -1, 1, -1, 1]), 64).reshape(5, 64)
    weights = (np.tile([2**bits - 1, 0], 8) - (1 if zeros else 8)) * 1.1
    assert_close(session.run({"x": x})["y"], np.outer(x.sum(1), weights).astype("f"), 1e-6)


def test_rounding_keeps_nan_and_takes_zeros_and_tiny_numbers():
    session = guarded_session(product_model(450, 53, level=4))
    x = random_floats(5, 450)
    x[0, 7], x[1], x[2], x[4, 449] = np.nan, 0, 1e-42, np.inf
    y = session.run({"x": x})["y"]
    assert np.isnan(y[0]).all() and not np.isfinite(y[4]).any()
    assert (abs(y[1:3]) < 1e-36).all() and np.isfinite(y[3]).all()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_scales_of_16_bits_are_widened_exactly(dtype):
    scales = nbits_weights(64, 16)["s"].astype(dtype).astype("f")
    model = product_model(64, 16, level=4, s=scales)
    check(model, guarded_session(model), (5, 64))


@pytest.mark.parametrize("level", [0, 4])
def test_a_gated_layer_with_a_bias_and_a_residual_that_broadcasts(level):
    up = {f"{name}2": array for name, array in nbits_weights(64, 40, seed=1).items()}
    model = microsoft_model(
        "float[B, S, 64] x, float[S, 40] r",
        f"""gate = {nbits_node('x, w, s, "", "", b', 64, 40, level=level)}
        up = {nbits_node("x, w2, s2", 64, 40, level=level)}
        shifted = Add(up, r)  positive = Relu(shifted)
        sigmoid = Sigmoid(gate)  silu = Mul(gate, sigmoid)  y = Mul(silu, positive)""",
        b=random_floats(40),
        **nbits_weights(64, 40),
        **up,
    )
    feeds = {"x": random_floats(2, 3, 64), "r": random_floats(3, 40)}
    assert_close(guarded_session(model).run(feeds), run_onnxruntime(model, feeds), 1e-5)
    profile = str(bevel.Session(model.SerializeToString(), backends=["cpu"]).profile(feeds))
    assert profile.count("round_to_bytes") == (level == 4) and "elementwise" not in profile
