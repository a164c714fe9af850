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


@each_target
def test_rows_that_lie_across_memory(target):
    body = "t = Transpose<perm=[0,2,1]>(x) y = LayerNormalization(t, g, b) "
    body += "z = RMSNormalization(t, g) p = Softmax(t) l = LogSoftmax(t)"
    for shape in [(2, 3, 17), (1, 300, 70), (3, 1, 1), (0, 2, 5), (2, 4, 0)]:
        x, (g, b) = sample(shape) + 100, sample((2, shape[1]))
        t = x.swapaxes(1, 2)
        logs = (t - np.logaddexp.reduce(t.astype(float), 2, keepdims=True)).astype("float32")
        expected = [standardized(t, 2) * g + b, standardized(t, 2, False) * g, np.exp(logs), logs]
        actual = run(target, body, outputs="y, z, p, l", opset=23, x=x, g=g, b=b)
        assert_close(actual, expected, 1e-4)


@pytest.mark.parametrize("classes", [2, 19])
def test_a_pixels_few_classes(classes):
    body = "p = Softmax<axis=1>(x) m = ReduceMax<axes=[1]>(x) a = ArgMax<axis=1>(x)"
    x = sample((2, classes, 13, 15)).round(1)
    powers, options = np.exp(x), {"axis": 1, "keepdims": True}
    actual = run(None, body, outputs="p, m, a", opset=13, fixed=True, layout="channels-last", x=x)
    assert_close(actual, [powers / powers.sum(**options), x.max(**options), x.argmax(**options)])


@each_target
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_constant_row_normalizes_to_zero(target, layout):
    x = np.repeat(sample((2, 40, 1)) * 100, 771, axis=2)
    body = "y = LayerNormalization<epsilon=1e-12>(x, scale)"
    assert not run(target, body, x=x, scale=sample((771,)), layout=layout, fixed=True).any()
