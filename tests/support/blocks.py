"""Models with block-quantized weights, from random codes."""

import numpy as np

from tests.support import onnx_model

HEADER = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>'


def nbits_weights(depth, columns, bits=4, block_size=32, zeros=None, dtype="float32", seed=0):
    """MatMulNBits's constant inputs. `zeros` is None, "packed" or "float"."""
    random, blocks = np.random.default_rng(seed), -(-depth // block_size)
    weights = {
        "w": random.integers(0, 256, (columns, blocks, block_size * bits // 8), np.uint8),
        "s": (random.standard_normal((columns, blocks)) / 2**bits).astype(dtype),
    }
    if zeros == "packed":
        weights["z"] = random.integers(0, 256, (columns, -(-blocks * bits // 8)), np.uint8)
    elif zeros == "float":
        weights["z"] = random.uniform(0, 2**bits, (columns, blocks)).astype(dtype)
    return weights


def nbits_node(operands, depth, columns, bits=4, block_size=32, level=0):
    sizes = f"K = {depth}, N = {columns}, bits = {bits}, block_size = {block_size}"
    return f"com.microsoft.MatMulNBits<{sizes}, accuracy_level = {level}>({operands})"


def microsoft_model(inputs, body, outputs="y", **initializers):
    return onnx_model(f"{HEADER} g ({inputs}) => ({outputs}) {{ {body} }}", **initializers)
