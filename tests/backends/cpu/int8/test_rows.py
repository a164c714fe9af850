import numpy as np
import pytest

from tests.support import onnx_bytes, random_floats, run_onnxruntime
from tests.support.guarded import TARGETS, guarded_session

TEXT = """g (float[N,{0}] x) => (uint8[N,{0}] codes, float[N,1] low, float[N,1] step) {{
    m = Mul(x, a) r = Add(m, b) low = ReduceMin<axes = [-1]>(r) high = ReduceMax<axes = [-1]>(r)
    span = Sub(high, low) raw = Div(span, most) step = Max(raw, least)
    above = Sub(r, low) steps = Div(above, step) codes = QuantizeLinear(steps, one, zero)
}}"""
NUMBERS = {"most": np.float32(255), "least": np.float32(2**-100), "one": np.float32(1)}


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
@pytest.mark.parametrize("width", [3, 83])
def test_rows_are_rounded_as_their_nine_nodes_would(width, target):
    a, b = random_floats(width, seed=1), np.full(width, 3, np.float32)
    model = onnx_bytes(TEXT.format(width), 13, a=a, b=b, zero=np.uint8(0), **NUMBERS)
    x = random_floats(9, width)
    x[0], x[-1, -1] = 0, np.nan
    session = guarded_session(model, target, 1)
    found, expected = session.run({"x": x}), run_onnxruntime(model, {"x": x[:-1]})
    np.testing.assert_array_equal(found["codes"][:-1], expected["codes"])
    for name in ("low", "step"):
        np.testing.assert_allclose(found[name][:-1], expected[name], rtol=1e-5, atol=1e-6)
    assert np.isnan(found["step"][-1, 0])
    assert "quantize_rows" in [timing.name for timing in session.profile({"x": x}, runs=1).timings]
