import numpy as np
import pytest

import bevel
from tests.support import assert_close, onnx_bytes, random_floats, run_onnxruntime


@pytest.mark.parametrize(("size", "align"), [((1, 3, 4, 9), 0), ((2, 1, 3, 2, 5), 1)])
def test_an_affine_grid_of_any_batch(size, align):
    model = onnx_bytes(f"""g (float[N, R, C] theta, int64[K] size) => (y) {{
        y = AffineGrid<align_corners = {align}>(theta, size)
    }}""")
    feeds = {"theta": random_floats(size[0], len(size) - 2, len(size) - 1), "size": np.array(size)}
    assert_close(bevel.Session(model, backends=["cpu"]).run(feeds), run_onnxruntime(model, feeds))
