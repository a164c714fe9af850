"""A product's results are rounded to bytes as QuantizeLinear says."""

import numpy as np
import pytest

from tests.backends.cpu.int8.test_products import I8, U8, VNNI, run
from tests.support import assert_close, onnx_bytes
from tests.support.guarded import TARGETS

CASES = [
    *((target, 70, U8) for target in (*TARGETS.values(), VNNI)),
    *((None, columns, I8) for columns in (1, 5, 8, 17, 33)),
]


@pytest.mark.parametrize(("target", "columns", "dtype"), CASES)
def test_ties_go_to_even_and_all_else_saturates(target, columns, dtype):
    name, zero = dtype.__name__, dtype(7)
    model = onnx_bytes(
        f"""g (uint8[N, 4] x, float[N, {columns}] extra) => ({name}[N, {columns}] y)
        {{
            sums = MatMulInteger(x, w)
            floats = Cast<to = 1>(sums)
            real = Add(floats, extra)
            clipped = Clip(real, low, high)
            y = QuantizeLinear(clipped, one, zero)
        }}""",
        w=np.eye(4, columns, dtype=I8),
        low=np.float32(-100),
        high=np.float32(110),
        one=np.float32(1),
        zero=zero,
    )
    hard = [0.5, 1.5, -0.5, -2.5, 109.5, 111, -101, 4e4, -4e4, 3e9, -3e9, np.inf, -np.inf]
    extra = np.resize(np.float32(hard), (14, columns))
    x = np.arange(56, dtype=U8).reshape(14, 4)
    steps = np.rint((x @ np.eye(4, columns) + extra).clip(-100, 110)) + zero
    expected = steps.clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
    assert_close(run(model, {"x": x, "extra": extra}, target), expected)
