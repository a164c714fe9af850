"""GatherBlockQuantized gives what ONNX Runtime gives."""

import numpy as np
import pytest

import bevel
from tests.support import assert_close, run_onnxruntime
from tests.support.blocks import microsoft_model, nbits_node, nbits_weights
from tests.support.guarded import guarded_session

INDICES = {"i": np.array([[0, 20, -1, 7], [-21, 21, -22, 1 << 40]])}


@pytest.mark.parametrize(("bits", "zeros"), [(2, "packed"), (4, None), (8, "packed")])
def test_rows_of_bytes_and_zeros_for_an_index_out_of_range(bits, zeros):
    weights = nbits_weights(96, 21, bits, 32, zeros)
    weights["w"] = weights["w"].reshape(21, -1)[:, : 10 * bits]
    operands = "w, i, s, z" if zeros else "w, i, s"
    body = f"y = com.microsoft.GatherBlockQuantized<bits = {bits}, block_size = 32>({operands})"
    model = microsoft_model("int64[B, S] i", body, **weights)
    assert_close(guarded_session(model).run(INDICES), run_onnxruntime(model, INDICES), 1e-6)


def test_a_table_tied_to_the_output_layer_is_stored_once():
    """As in onnxruntime-genai's files, where the padding of a ragged block is sliced off."""
    weights = nbits_weights(288, 8192, block_size=64)
    model = microsoft_model(
        "int64[1, 2] i",
        f"""table = Reshape(w, shape)
        padded = com.microsoft.GatherBlockQuantized<block_size = 64>(table, i, s)
        x = Slice(padded, start, end, axis)
        y = {nbits_node("x, w, s", 288, 8192, block_size=64)}""",
        shape=np.array([8192, 160]),
        start=np.array([0]),
        end=np.array([288]),
        axis=np.array([-1]),
        **weights,
    )
    session, feeds = bevel.Session(model.SerializeToString()), {"i": np.array([[5, 8191]])}
    assert_close(session.run(feeds), run_onnxruntime(model, feeds), 1e-5)
    stored = sum(block.memory.size for block in session._model.context.weights.blocks)
    assert weights["w"].nbytes < stored < 1.1 * (weights["w"].nbytes + weights["s"].nbytes)
