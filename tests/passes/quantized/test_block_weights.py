"""DequantizeLinear of a matrix with blocks of scales, or of fewer than eight bits."""

import ml_dtypes  # noqa: F401  (gives NumPy the names of the narrow types)
import numpy as np
import pytest

import bevel
from tests.support import assert_close, onnx_model, random_floats, run_onnxruntime

X = {"x": random_floats(5, 400)}


def dequantized(reader, shape, scales, dtype, settings, *, zeros=True, inputs="float[5, 400] x"):
    random = np.random.default_rng(0)
    weights = {"w": random.integers(0, 256, shape).astype(dtype), "s": random_floats(*scales)}
    weights |= {"z": random.integers(0, 256, scales).astype(dtype)} if zeros else {}
    body = f"m = DequantizeLinear<{settings}>({', '.join(weights)})  y = {reader}"
    return onnx_model(f"g ({inputs}) => (y) {{ {body} }}", **weights)


def kernels(model, feeds):
    """Those that ran, to give what ONNX Runtime gives."""
    session = bevel.Session(model.SerializeToString(), backends=["cpu"])
    assert_close(session.run(feeds), run_onnxruntime(model, feeds), 1e-5)
    return str(session.profile(feeds))


@pytest.mark.parametrize(
    ("scales", "dtype", "settings", "zeros"),
    [
        ((13, 48), "int4", "axis = 0, block_size = 32", False),
        ((5, 48), "uint4", "axis = 0, block_size = 96", True),
        ((1, 48), "int4", "axis = -2, block_size = 500", True),
        ((7, 48), "int8", "axis = 0, block_size = 64", True),
        ((48,), "int4", "axis = 1", True),
        ((), "uint4", "axis = 1", False),
    ],
)
def test_a_product_reads_the_codes(scales, dtype, settings, zeros):
    model = dequantized("MatMul(x, m)", (400, 48), scales, dtype, settings, zeros=zeros)
    assert "block_product" in kernels(model, X)


def test_a_gemm_reads_the_codes_of_transposed_weights():
    model = dequantized("Gemm<transB = 1>(x, m)", (48, 400), (48, 13), "uint4", "block_size = 32")
    assert "block_product" in kernels(model, X)


@pytest.mark.parametrize(
    ("scales", "settings"),
    [((400, 3), "axis = 1, block_size = 16"), ((50, 48), "axis = 0, block_size = 8")],
)
def test_other_blocks_are_dequantized_once(scales, settings):
    ran = kernels(dequantized("MatMul(x, m)", (400, 48), scales, "int4", settings), X)
    assert "block_product" not in ran and "pack" not in ran


def test_a_gather_reads_the_codes_and_checks_its_indices():
    table = ("Gather(m, i)", (400, 48), (400, 2), "int4", "block_size = 32")
    model = dequantized(*table, inputs="int64[3] i")
    assert "dequantize_rows" in kernels(model, {"i": np.array([0, 399, -400])})
    with pytest.raises(bevel.BevelError, match="index 400 is out of range"):
        bevel.Session(model.SerializeToString()).run({"i": np.array([0, 400, 1])})
