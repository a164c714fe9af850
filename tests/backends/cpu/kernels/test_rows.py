import itertools

import numpy as np
import pytest

from tests.backends.cpu.kernels.support import LAYOUTS, ints, run, sample
from tests.support import assert_close
from tests.support.guarded import SIZES, each_target

SHAPES = list(itertools.product(SIZES, (1, 17, 33, 200)))


def standardized(x, axes, centred=True):
    x = x.astype(float) - (x.mean(axes, float, keepdims=True) if centred else 0)
    return (x / np.sqrt(np.mean(x * x, axes, keepdims=True) + 1e-5)).astype("float32")


@each_target
@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
def test_softmax(target, op):
    for shape in [*SHAPES, (3, 0)]:
        x = sample(shape) * 5 + 200
        x[:, 5:6] = -np.inf
        logs = x - np.logaddexp.reduce(x.astype(float), 1, keepdims=True)
        expected = (np.exp(logs) if op == "Softmax" else logs).astype("float32")
        assert_close(run(target, f"y = {op}(x)", x=x), expected, 1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_log_probability_near_zero_keeps_its_digits(dtype):
    x = np.array([[0, 7], [-40, 7], [-41, -np.inf]], dtype)
    expected = [-np.exp(-40) - np.exp(-41), -np.log(2)]
    np.testing.assert_allclose(run(None, "y = LogSoftmax<axis=0>(x)", x=x)[0], expected, rtol=1e-6)


@each_target
def test_normalizations_of_rows(target):
    for shape in SHAPES:
        x, (g, b) = sample(shape) + 100, sample((2, shape[1]))
        body = "s = Add(x, g) y = LayerNormalization(s, g, b) z = RMSNormalization(s, g)"
        expected = [standardized(x + g, 1) * g + b, standardized(x + g, 1, False) * g]
        assert_close(run(target, body, outputs="y, z", opset=23, x=x, g=g, b=b), expected, 1e-4)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("groups", [1, 2, 6])
def test_a_group_normalization_as_pytorch_spells_it(layout, groups):
    x, (g, b) = sample((2, 6, 5, 7)) + 100, sample((2, groups))
    body = ints("split", [0, groups, -1]) + "whole = Shape(x) r = Reshape(x, split) "
    body += "n = InstanceNormalization(r, g, b) y = Reshape(n, whole)"
    expected = standardized(x.reshape(2, groups, -1), 2) * g[:, None] + b[:, None]
    for fixed in (True, False):
        actual = run(None, body, layout=layout, fixed=fixed, x=x, g=g, b=b)
        assert_close(actual, expected.reshape(x.shape), 1e-4)
