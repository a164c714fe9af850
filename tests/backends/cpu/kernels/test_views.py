"""A view that is a model's output must be copied, which is what these exercise."""

import itertools

import numpy as np
import pytest

from tests.backends.cpu.kernels.support import ints, run, sample
from tests.support import assert_close
from tests.support.guarded import SIZES, each_target


@each_target
@pytest.mark.parametrize("dtype", ["float32", "int64", "uint8"])
def test_transposed_sliced_and_spread_views(target, dtype):
    body = ints("last", [-1]) + ints("end", [-99]) + ints("step", [-2]) + ints("wide", [17])
    body += """t = Transpose<perm=[0, 2, 1]>(x) s = Slice(x, last, end, last, step)
        u = Unsqueeze(t, last) e = Expand(u, wide)"""
    for shape in itertools.product([2], SIZES, SIZES):
        x = sample(shape, dtype)
        expected = [x.swapaxes(1, 2), x[..., ::-2], np.repeat(x.swapaxes(1, 2)[..., None], 17, 3)]
        assert_close(run(target, body, outputs="t, s, e", x=x), expected, 0)
