"""The rarer forms of MatMulNBits and GatherBlockQuantized, on `cpu` and by their meanings."""

import ml_dtypes
import numpy as np
import pytest

import bevel
from tests.support import assert_close, random_floats, run_onnxruntime
from tests.support.blocks import microsoft_model, nbits_node, nbits_weights

X = {"x": random_floats(2, 3, 80)}


def check(model, feeds, tolerance=1e-5, expected=None):
    expected = expected or run_onnxruntime(model, feeds)
    for backend in ("cpu", "reference"):
        session = bevel.Session(model.SerializeToString(), backends=[backend])
        assert_close(session.run(feeds), expected, tolerance)


def product(operands, inputs="float[2, 3, 80] x", level=0, **weights):
    return microsoft_model(inputs, f"y = {nbits_node(operands, 80, 6, level=level)}", **weights)


@pytest.mark.parametrize("level", [0, 4])
def test_flat_scales_and_zero_points_with_a_bias(level):
    weights = nbits_weights(80, 6, zeros="packed")
    weights |= {"s": weights["s"].ravel(), "z": weights["z"].ravel(), "b": random_floats(6)}
    check(product('x, w, s, z, "", b', level=level, **weights), X)


def test_float16_and_a_vector():
    weights = nbits_weights(80, 6, zeros="float", dtype="float16")
    model = product("x, w, s, z", "float16[80] x", **weights)
    check(model, {"x": random_floats(80).astype(np.float16)}, 2e-3)


def test_weights_that_are_fed():
    inputs = "float[2, 3, 80] x, uint8[6, 3, 16] w, float[6, 3] s, uint8[6, 2] z"
    check(product("x, w, s, z", inputs), X | nbits_weights(80, 6, zeros="packed"))


@pytest.mark.parametrize("kind", ["reordered", "uneven"])
def test_a_block_for_each_depth(kind):
    random = np.random.default_rng(0)
    groups = random.permutation(80) // 32 if kind == "reordered" else random.integers(0, 3, 80)
    weights = nbits_weights(80, 6, zeros="packed")
    codes = np.stack([weights["w"] & 15, weights["w"] >> 4], -1).reshape(6, -1)[:, :80]
    zeros = np.stack([weights["z"] & 15, weights["z"] >> 4], -1).reshape(6, -1)
    matrix = (codes.astype("f") - zeros[:, groups]) * weights["s"][:, groups]
    model = product("x, w, s, z, g", g=groups.astype(np.int32), **weights)
    check(model, X, expected={"y": X["x"] @ matrix.T})


def test_omitted_weights_leave_the_bias():
    empty = {"w": np.zeros((0, 3, 16), np.uint8), "s": np.zeros(0, "f"), "b": random_floats(6)}
    check(product('x, w, s, "", "", b', **empty), X)


@pytest.mark.parametrize(
    ("node", "complaint"),
    [
        (nbits_node("x, w, s", 80, 6, bits=3), "bits is '3'"),
        (nbits_node("x, w, s", 80, 6, block_size=24), "block_size is 24"),
        (nbits_node("x, w, s", 96, 6), "but K is 96"),
        (nbits_node("x, w, s", 80, 7), "'w' has shape"),
        (nbits_node("x, w, s, z", 80, 6), "'z' has shape"),
        (nbits_node("x, s, s", 80, 6), "'s' is float32"),
        (nbits_node("x, w", 80, 6), "3 to 6 inputs"),
        (nbits_node('x, w, s, "", g', 80, 6), "out of range"),
        ("com.microsoft.MatMulNBits<K = 80, N = 6>(x, w, s)", "attribute 'block_size'"),
        ("com.microsoft.GatherBlockQuantized<quantize_axis = 2>(w, g, s)", "'s' has shape"),
    ],
)
def test_a_malformed_node_is_refused(node, complaint):
    others = {"z": np.zeros((6, 3), np.uint8), "g": np.full(80, 3, np.int32)}
    model = microsoft_model("float[2, 3, 80] x", f"y = {node}", **nbits_weights(80, 6), **others)
    with pytest.raises(bevel.BevelError, match=complaint):
        bevel.Session(model.SerializeToString(), backends=["cpu"]).run(X)


@pytest.mark.parametrize(
    ("dtype", "gather_axis", "quantize_axis", "has_zeros"),
    [
        ("int4", 0, 1, True),
        ("uint4", 0, 1, False),
        ("int4", 1, 1, False),
        ("uint4", 0, 0, True),
        ("float8_e4m3fn", 0, 1, False),
    ],
)
def test_tables_of_other_types_and_axes(dtype, gather_axis, quantize_axis, has_zeros):
    random, dtype = np.random.default_rng(0), getattr(ml_dtypes, dtype)
    shape = (2, 40) if quantize_axis == 0 else (20, 3)
    table = {"w": random.integers(-8, 8, (20, 40)).astype(dtype), "s": random_floats(*shape)}
    table |= {"z": random.integers(-8, 8, shape).astype(dtype)} if has_zeros else {}
    settings = f"gather_axis = {gather_axis}, quantize_axis = {quantize_axis}, block_size = 16"
    operands = "w, i, s, z" if has_zeros else "w, i, s"
    body = f"y = com.microsoft.GatherBlockQuantized<{settings}>({operands})"
    model = microsoft_model("int32[2, 2] i", body, **table)
    check(model, {"i": np.int32([[19, -3], [0, 40]])})
