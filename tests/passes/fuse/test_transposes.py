import numpy as np
import pytest

from tests.passes.rewriting import fused, i64
from tests.support import random_floats


def between(body):
    """Equal sizes, so that a wrong axis gives wrong values rather than an error."""
    return f"""g (float[4,4,4,4] x, float[4,4,4,4] z) => (y) {{
        a = Transpose<perm=[0,2,3,1]>(x)  b = Transpose<perm=[0,2,3,1]>(z)
        {body}  y = Transpose<perm=[0,3,1,2]>(c) }}"""


CASES = {
    "unary": ("c = Relu(a)", {}),
    "binary": ("c = Sub(a, b)", {}),
    "vector": ("c = PRelu(a, k)", {"k": random_floats(4)}),
    "matrix": ("c = Add(k, a)", {"k": random_floats(4, 4)}),
    "clip": ("c = Clip(a, , k)", {"k": np.float32(0.5)}),
    "concat": ("c = Concat<axis=-1>(a, b)", {}),
    "split": ("p, q = Split<axis=1, num_outputs=2>(a) c = Sub(p, q)", {}),
    "slice": ("c = Slice(a, s, e)", {"s": i64(0, 1), "e": i64(3, 3)}),
    "slice on axes": ("c = Slice(a, s, e, k)", {"s": i64(1), "e": i64(3), "k": i64(-1)}),
    "pad": ('c = Pad<mode="reflect">(a, p)', {"p": i64(0, 1, 2, 0, 0, 3, 0, 1)}),
    "pad on axes": ("c = Pad(a, p, k, s)", {"p": i64(1, 2), "k": np.float32(3), "s": i64(1)}),
    "mean": ("m = ReduceMean(a, k) c = Mul(a, m)", {"k": i64(1, 2)}),
    "resize by scales": ('c = Resize<mode="linear">(a, , s)', {"s": np.float32([1, 2, 1.5, 1])}),
    "resize to sizes": ("c = Resize(a, , , s)", {"s": i64(4, 7, 3, 4)}),
    "resize on axes": ("c = Resize<axes=[1,2]>(a, , , s)", {"s": i64(7, 3)}),
    "quantize": (
        "q = QuantizeLinear<axis=3>(a, s) c = DequantizeLinear<axis=3>(q, s)",
        {"s": np.float32([0.1, 0.2, 0.3, 0.05])},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_transposes_meet_and_cancel(name):
    body, constants = CASES[name]
    assert "Transpose" not in fused(between(body), **constants)


@pytest.mark.parametrize("axes", [(0,), (1,), (3,), (1, 3)])
def test_a_reduction_that_drops_axes_renumbers_the_rest(axes):
    text = """g (float[4,4,4,4] x) => (y) {
        a = Transpose<perm=[2,0,3,1]>(x)  y = ReduceMax<keepdims=0>(a, k) }"""
    assert fused(text, k=i64(*axes))[0] == "ReduceMax"


@pytest.mark.parametrize("body", ["c = Add(a, z)", "d = Transpose(z) c = Add(a, d)"])
def test_operands_in_different_orders_keep_their_transposes(body):
    assert fused(between(body))[0] == "Transpose"
