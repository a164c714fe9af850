import random

import numpy as np
import pytest

from bevel import Session
from bevel.dims import Facts, substitute, symbol
from tests.support import onnx_bytes, random_floats


@pytest.mark.parametrize("seed", range(20))
def test_equating_dims_and_their_multiples_ends_and_keeps_their_values(seed):
    draw = random.Random(seed)
    for _ in range(10):
        sizes = {name: draw.choice([2, 2, 4]) for name in "abcd"}
        atoms = list(map(symbol, sizes))
        dims = [
            draw.choice(atoms) * draw.choice([1, 1, 2, 3, *atoms]) // draw.choice([1, 1, 1, 2])
            for _ in range(30)
        ]
        facts = Facts(sizes)
        for _ in range(60):
            a, b = draw.sample(dims, 2)
            if substitute(a, sizes) == substitute(b, sizes):
                facts.same(a, b)
        assert [facts.hint(dim) for dim in dims] == [substitute(dim, sizes) for dim in dims]


def test_dims_with_two_names_may_meet_flat_before_they_meet_whole():
    text = """g (float[a,3] x, float[b,3] z) => (y, s) {
        p = Reshape(x, flat) q = Reshape(z, flat) r = Add(p, q) s = Add(x, z) y = Add(r, p) }"""
    x, z = random_floats(2, 3), random_floats(2, 3, seed=1)
    results = Session(onnx_bytes(text, flat=np.int64([-1]))).run({"x": x, "z": z})
    np.testing.assert_array_equal(results["y"], (x + z + x).ravel())
