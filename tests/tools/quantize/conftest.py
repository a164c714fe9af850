"""Small models with the faults of real ones: channels that stand out, and that are correlated."""

import numpy as np
import pytest

from tests.support import onnx_bytes


def weights(seed, *shape, depth):
    return np.random.default_rng(seed).standard_normal(shape, np.float32) / np.float32(depth**0.5)


@pytest.fixture(scope="session")
def perceptron():
    """At opset 9, with a table, a product and its bias, and a Gemm."""
    text = """g (float[N,64] x, int64[N] ids) => (float[N,64] y) {
        [table] e = Gather(t, ids) s = Add(x, e)
        [up] h = MatMul(s, u) a = Add(b, h) r = Relu(a)
        [down] y = Gemm<transB = 1, alpha = 0.5, beta = 2.0>(r, d, c)
    }"""
    up = weights(1, 64, 128, depth=64)
    up[:2] /= 50
    arrays = {"u": up, "b": weights(2, 128, depth=9), "c": weights(4, 64, depth=9)}
    arrays |= {"d": weights(3, 64, 128, depth=128), "t": weights(5, 100, 64, depth=9)}
    return onnx_bytes(text, 9, **arrays)


@pytest.fixture(scope="session")
def rows():
    def feeds(count, seed=0):
        random, mixing = np.random.default_rng(seed), weights(6, 12, 64, depth=12)
        for _ in range(count):
            x = random.standard_normal((24, 12), np.float32) @ mixing
            x[:, :2] = 50 * x[:, :2] + 100
            yield {"x": x, "ids": random.integers(0, 100, 24)}

    return feeds


@pytest.fixture(scope="session")
def residual_net():
    """At opset 11, with a batch normalization, a depthwise layer and a dead filter."""
    text = """g (float[1,32,10,10] x) => (float[1,32,5,5] y) {
        [first] a = Conv(x, w1) n = BatchNormalization(a, gain, shift, shift, one) r = Relu(n)
        [second] b = Conv(r, w2, shift) s = Relu(b)
        [third] c = Conv(s, w3) t = Add(c, r)
        [depthwise] d = Conv<group = 32, pads = [1, 1, 1, 1]>(t, w4)
        [last] y = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(d, w5)
    }"""
    arrays = {f"w{n}": weights(n, 32, 32, 1, 1, depth=32) for n in (1, 2, 3)}
    arrays |= {"w4": weights(4, 32, 1, 3, 3, depth=9), "w5": weights(5, 32, 32, 3, 3, depth=288)}
    arrays["w2"][0] = 0
    gain = np.geomspace(0.2, 5, 32, dtype=np.float32)
    return onnx_bytes(
        text, 11, **arrays, gain=gain, shift=weights(7, 32, depth=9), one=np.ones_like(gain)
    )


@pytest.fixture(scope="session")
def images():
    def feeds(count, seed=0):
        random = np.random.default_rng(seed)
        return ({"x": random.standard_normal((1, 32, 10, 10), np.float32)} for _ in range(count))

    return feeds
