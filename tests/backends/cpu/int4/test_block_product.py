"""MatMulNBits gives what ONNX Runtime gives, in every layout that a processor may call for."""

import pytest

from tests.support import assert_close, random_floats, run_onnxruntime
from tests.support.blocks import microsoft_model, nbits_node, nbits_weights
from tests.support.guarded import guarded_session


def product_model(depth, columns, bits=4, block_size=32, zeros=None, level=0):
    weights = nbits_weights(depth, columns, bits, block_size, zeros)
    node = nbits_node(", ".join(["x", *weights]), depth, columns, bits, block_size, level)
    return microsoft_model(f"float[M, {depth}] x", f"y = {node}", **weights)


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize(("bits", "zeros"), [(4, None), (8, "packed")])
def test_products(level, bits, zeros):
    model = product_model(450, 53, bits, 64, zeros, level)
    session = guarded_session(model)
    for rows in (1, 0, 2, 11):
        feeds = {"x": random_floats(rows, 450)}
        assert_close(session.run(feeds), run_onnxruntime(model, feeds), 1e-5)
