import math

import numpy as np
import pytest

import bevel
from tests.backends.cpu.kernels.support import model_of, run
from tests.support import assert_close, onnx_bytes
from tests.support.guarded import SIZES, each_target, guarded_session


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
    drawn, later = (run(target, body, x=np.zeros(40_000, "float32")) for _ in range(2))
    assert abs(np.corrcoef(drawn, later)[0, 1]) < 0.02
    shares = np.array([distribution(x) for x in np.sort(drawn)[::100]])
    assert np.abs(shares - np.arange(400) / 400).max() < 0.01
    for lag in (1, 2, 16, 4096):
        assert abs(np.corrcoef(drawn[:-lag], drawn[lag:])[0, 1]) < 0.02
    for size in SIZES:
        fresh = guarded_session(model_of(body, [("x", drawn.dtype, ["N"])]), target)
        assert_close(fresh.run({"x": np.zeros(size, "float32")})["y"], drawn[:size], 0)


def test_without_a_seed_every_node_and_run_differs():
    body = "y = RandomNormal<shape=[33]>() z = RandomNormal<shape=[33]>()"
    draws = [x.tobytes() for _ in range(2) for x in run(None, body, outputs="y, z")]
    assert len(set(draws)) == 4


@pytest.mark.parametrize("backends", [["cpu", "reference"], ["reference"]])
@pytest.mark.parametrize(
    "call",
    [
        "RandomNormalLike<seed=1.5>(x)",
        "RandomUniform<seed=0.0, shape=[99]>()",
        "Bernoulli<seed=7.0>(x)",
        "Dropout<seed=7>(x, half, yes)",
    ],
)
def test_a_seed_gives_new_numbers_each_run_and_the_same_in_each_session(call, backends, tmp_path):
    path = tmp_path / "model.onnx"
    text = f"g (float[N] x) => (y, z) {{ y = {call} z = Neg(y) }}"
    path.write_bytes(onnx_bytes(text, half=np.float32(0.5), yes=True))
    runs = [(99, None), (99, None), (99, None), (100, None), (99, ["y"]), (99, None)]

    def sequence():
        session = bevel.Session(path, backends=backends)
        results = (session.run({"x": np.full(n, 0.5, "f")}, wanted) for n, wanted in runs)
        return [result["y"][:99].tobytes() for result in results]

    first = sequence()
    assert len(set(first)) == len(runs)
    assert sequence() == first


@pytest.mark.parametrize("trips", [2, 50])
def test_a_seeded_node_draws_anew_on_each_trip_of_a_loop(trips):
    text = """g (float[9] x) => (y) { y = Loop(trips, "") <body = b (int64 i, bool c) => (d, r) {
        d = Identity(c) r = RandomUniformLike<seed=1.0>(x) }> }"""
    y = bevel.Session(onnx_bytes(text, trips=trips)).run({"x": np.zeros(9, "f")})["y"]
    assert len(np.unique(y, axis=0)) == trips
