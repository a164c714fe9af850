import itertools

import numpy as np
import pytest

from tests.backends.cpu.kernels.support import ints, run, sample
from tests.support import assert_close
from tests.support.guarded import SIZES, each_target


def shapes(axis):
    """Not empty along `axis`."""
    return [shape for shape in itertools.product(SIZES, repeat=2) if shape[axis]]


def with_ties(shape, dtype):
    return (sample(shape) * 2).round().astype(dtype)


@each_target
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(("name", "last", "dtype"), [("Max", 0, "float32"), ("Min", 1, "int32")])
def test_arg_extremes(target, axis, name, last, dtype):
    body = f"y = Arg{name}<axis={axis}, keepdims=0, select_last_index={last}>(x)"
    find = getattr(np, f"arg{name.lower()}")
    for shape in shapes(axis):
        x = with_ties(shape, dtype)
        expected = shape[axis] - 1 - find(np.flip(x, axis), axis) if last else find(x, axis)
        assert_close(run(target, body, x=x), expected)


@pytest.mark.parametrize("axis", [0, 1])
def test_arg_max_passes_over_nan(axis):
    x = np.array([[np.nan, 1, 2], [-np.inf, np.nan, 0], [-1, 0, np.nan]], "float32")
    assert_close(run(None, f"y = ArgMax<axis={axis}, keepdims=0>(x)", x=x), np.nanargmax(x, axis))


@each_target
@pytest.mark.parametrize(("axis", "largest", "dtype"), [(1, 1, "float32"), (0, 0, "int64")])
def test_top_k(target, axis, largest, dtype):
    body = f"y, i = TopK<axis={axis}, largest={largest}>(x, k)"
    for shape in shapes(axis):
        x = with_ties(shape, dtype)
        order = np.argsort(-x if largest else x, axis, kind="stable")
        for count in {0, 1, shape[axis] // 2, shape[axis]}:
            indices = order.take(range(count), axis)
            actual = run(target, body, outputs="y, i", x=x, k=np.array([count]))
            assert_close(actual, [np.take_along_axis(x, indices, axis), indices], 0)


@each_target
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("backward", [0, 1])
def test_running_sums(target, axis, backward):
    body = ints("a", [axis]) + f"y = CumSum<reverse={backward}, exclusive={backward}>(x, a)"
    for shape in itertools.product(SIZES, repeat=2):
        x = sample(shape)
        expected = np.flip(np.flip(x, axis).cumsum(axis), axis) - x if backward else x.cumsum(axis)
        assert_close(run(target, body, x=x), expected, 1e-5)


@pytest.mark.parametrize("shape", [(0,), (33,), (3, 0), (1, 1), (2, 17, 5)])
def test_non_zero(shape):
    for x in (with_ties(shape, "float32"), np.zeros(shape, "float32")):
        assert_close(run(None, "y = NonZero(x)", x=x), np.array(x.nonzero()))
