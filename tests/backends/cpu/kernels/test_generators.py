import math

import numpy as np
import pytest

from tests.backends.cpu.kernels.support import run
from tests.support import assert_close
from tests.support.guarded import SIZES, each_target


@each_target
@pytest.mark.parametrize("dtype", ["int64", "float32"])
def test_range(target, dtype):
    for size in (*SIZES, 5000):
        a, b, c = (np.array(n, dtype) for n in (7, 7 - 3 * size, -3))
        assert_close(run(target, "y = Range(a, b, c)", a=a, b=b, c=c), np.arange(a, b, c, dtype), 0)


@each_target
@pytest.mark.parametrize(
    ("call", "distribution"),
    [
        ("RandomUniformLike<low=-1.0, high=3.0", lambda x: (x + 1) / 4),
        ("RandomNormalLike<mean=1.0, scale=2.0", lambda x: (1 + math.erf((x - 1) / 8**0.5)) / 2),
    ],
)
def test_random_numbers_are_independent_and_have_their_distribution(target, call, distribution):
    body = f"y = {call}, seed=3.0>(x)"
    drawn = run(target, body, x=np.zeros(40_000, "float32"))
    shares = np.array([distribution(x) for x in np.sort(drawn)[::100]])
    assert np.abs(shares - np.arange(400) / 400).max() < 0.01
    for lag in (1, 2, 16, 4096):
        assert abs(np.corrcoef(drawn[:-lag], drawn[lag:])[0, 1]) < 0.02
    for size in SIZES:
        assert_close(run(target, body, x=np.zeros(size, "float32")), drawn[:size], 0)


def test_without_a_seed_every_node_and_run_differs():
    body = "y = RandomNormal<shape=[33]>() z = RandomNormal<shape=[33]>()"
    draws = [x.tobytes() for _ in range(2) for x in run(None, body, outputs="y, z")]
    assert len(set(draws)) == 4
