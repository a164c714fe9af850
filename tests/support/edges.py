"""Models and feeds at the edges of arithmetic, which every backend with kernels must get right."""

from itertools import product

import numpy as np

from tests.support import onnx_model, random_floats

FILLED_ATTENTION = onnx_model(
    """g (float[B, 2, S, 8] q, float[B, 2, T, 8] k, float[B, 2, T, 8] v, bool[B, 1, S, T] keep,
          float fill) => (y) {
        t = Transpose<perm=[0, 1, 3, 2]>(k) s = MatMul(q, t) m = Where(keep, s, fill)
        p = Softmax(m) y = MatMul(p, v) }"""
)


def filled_attention_feeds():
    """Padded keys that are not finite, kept scores below the fill, and rows that keep nothing."""
    for queries, fill, poison in product(
        (1, 30), (-np.inf, -3e38, -2e30, -65504, 0), (np.nan, np.inf, 1e36, None)
    ):
        q, k, v = (random_floats(2, 2, n, 8, seed=i) for i, n in enumerate((queries, 37, 37)))
        keep = np.ones((2, 1, queries, 37), bool)
        keep[0, ..., 20:] = keep[1, ..., :3] = False
        keep[1, :, 5:6] = not np.isfinite(fill)
        if poison is None:
            q[..., 0], k[..., 0] = 2.0**54, -(2.0**54)
        else:
            k[0, :, 20:, 1] = k[1, :, 0, 1] = poison
            keep[1, ..., 0] = False
        yield {"q": q, "k": k, "v": v, "keep": keep, "fill": np.array(fill, "f")}
