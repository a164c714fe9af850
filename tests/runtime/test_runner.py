import pickle
import tracemalloc

import numpy as np
import pytest

import bevel
from bevel import BevelError
from tests.support import assert_close, onnx_bytes, random_floats

W = random_floats(8, 8)
TWO_LAYERS = """g (float[N, 8] x) => (float[N, 8] y, float[N, 8] minus) {
    hidden = MatMul(x, w)
    y = MatMul(hidden, w)
    minus = Neg(x)
}"""


@pytest.fixture(scope="module")
def session():
    return bevel.Session(onnx_bytes(TWO_LAYERS, w=W), backends=["cpu"])


def runner_of(text):
    return bevel.Session(onnx_bytes(text), backends=["cpu"]).runner()


def outputs_like(x):
    return {"y": np.empty_like(x), "minus": np.empty_like(x)}


def test_reshape_gives_the_shapes_and_says_when_the_arena_grew(session):
    runner = session.runner()
    assert runner.reshape({"x": (100, 8)}) == ({"y": (100, 8), "minus": (100, 8)}, True)
    assert runner.arena_bytes >= 100 * 8 * 4
    assert [runner.reshape({"x": (n, 8)}).grew for n in (100, 3, 1000)] == [False, False, True]


def test_invoke_reads_and_writes_the_callers_arrays_and_allocates_none(session):
    runner, x = session.runner(), np.zeros((2000, 8), np.float32)
    outputs = outputs_like(x)
    runner.reshape({"x": x.shape})
    runner.setup({"x": x}, outputs)
    for seed in range(3):
        x[...] = random_floats(2000, 8, seed=seed)
        tracemalloc.start()
        results = runner.invoke()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 2000
        assert all(results[name] is array for name, array in outputs.items())
        assert_close(outputs, {"y": x @ W @ W, "minus": -x})


def test_outputs_that_are_not_bound_are_new_each_time(session):
    runner, x, y = session.runner(), random_floats(3, 8), np.empty((3, 8), np.float32)
    runner.setup({"x": x}, {"y": y})
    first, second = runner.invoke(), runner.invoke()
    assert first["y"] is y
    assert not np.shares_memory(first["minus"], second["minus"])
    assert_close(second, {"y": x @ W @ W, "minus": -x})


def test_invoke_needs_a_setup_since_the_last_reshape(session):
    runner, x = session.runner(), random_floats(3, 8)
    for _ in range(2):
        with pytest.raises(BevelError, match="call setup before invoke"):
            runner.invoke()
        runner.setup({"x": x}, outputs_like(x))
        runner.invoke()
        runner.reshape({"x": (5000, 8)})


@pytest.mark.parametrize(
    ("arrays", "complaint"),
    [
        (lambda x: (x[::-1], {}), "input 'x' cannot be read in place"),
        (lambda x: (x.tolist(), {}), "input 'x' cannot be read in place"),
        (lambda x: (x, {"y": x}), "output 'y' overlaps"),
        (lambda x: (x, dict.fromkeys(["y", "minus"], x.copy())), "output 'minus' overlaps"),
        (lambda x: (x, {"y": x[:2].copy()}), r"'y' is float32 \(3, 8\), but .* \(2, 8\)"),
        (lambda x: (x, {"y": x.astype(np.int32)}), "bound to it is int32"),
        (lambda x: (x, {"y": x.copy("F")}), "C-contiguous, writable"),
        (lambda x: (x, {"y": np.broadcast_to(x.copy(), x.shape)}), "C-contiguous, writable"),
        (lambda x: (x, {"z": x.copy()}), "no output 'z'"),
    ],
)
def test_setup_refuses_arrays_that_cannot_be_used_in_place(arrays, complaint, session):
    x, outputs = arrays(random_floats(3, 8))
    with pytest.raises(BevelError, match=complaint):
        session.runner().setup({"x": x}, outputs)


@pytest.mark.parametrize(
    ("shapes", "complaint"),
    [
        ({}, "shape of input 'x' is missing"),
        ({"x": (3, 9)}, "9 in dim 1"),
        ({"x": (-1, 8)}, "must be a tuple of sizes"),
        ({"x": (1 << 60, 8)}, "BEVEL_MAX_ARENA_BYTES"),
    ],
)
def test_reshape_refuses_shapes_that_cannot_run(shapes, complaint, session):
    with pytest.raises(BevelError, match=complaint):
        session.runner().reshape(shapes)


def test_reshape_refuses_shapes_that_a_node_cannot_take():
    runner = runner_of("""g (float[N] x) => (float[M, 2] y) <int64[2] pairs = {-1, 2}> {
        ["pair"] y = Reshape(x, pairs)
    }""")
    assert runner.reshape({"x": (6,)}).shapes == {"y": (3, 2)}
    with pytest.raises(BevelError, match="'pair'"):
        runner.reshape({"x": (7,)})


def test_a_condition_that_changes_in_place_is_followed():
    runner = runner_of("""g (float[N] x, bool flag) => (float[N] y) {
        y = If(flag) <then_branch = a () => (float[N] p) { p = Neg(x) },
                      else_branch = b () => (float[N] q) { q = Identity(x) }>
    }""")
    x, flag, y = random_floats(4), np.array(True), np.empty(4, np.float32)
    runner.setup({"x": x, "flag": flag}, {"y": y})
    for flag[...] in (True, False, False, True):
        runner.invoke()
        assert_close(y, -x if flag else x)


def test_a_size_that_depends_on_data_is_unknown_until_invoke():
    runner = runner_of("g (float[N] x) => (int64[1, M] y) { y = NonZero(x) }")
    assert runner.reshape({"x": (3,)}).shapes == {"y": (1, None)}
    x, y = np.array([0, 5, 5], np.float32), np.empty((1, 2), np.int64)
    runner.setup({"x": x}, {"y": y})
    assert runner.invoke()["y"] is y
    assert y.tolist() == [[1, 2]]
    x[0] = 1
    with pytest.raises(BevelError, match=r"output 'y' is int64 \(1, 3\)"):
        runner.invoke()


def test_an_arena_that_was_given_back_returns_when_it_is_needed(session):
    runner, x = session.runner(), random_floats(50, 8)
    runner.setup({"x": x}, outputs_like(x))
    runner.release()
    assert runner.arena_bytes == 0
    assert_close(runner.invoke()["y"], x @ W @ W)
    assert runner.arena_bytes > 0


def test_a_number_can_be_bound_as_an_input():
    runner = runner_of("g (float[2] x, float k) => (float[2] y) { y = Mul(x, k) }")
    for number in (3.0, np.float32(3)):
        runner.setup({"x": np.ones(2, np.float32), "k": number})
        assert runner.invoke()["y"].tolist() == [3, 3]


def test_outputs_must_be_bound_by_name(session):
    with pytest.raises(BevelError, match="outputs must map"):
        session.runner().setup({"x": W}, [np.empty_like(W)])


def test_a_runner_refuses_to_be_pickled(session):
    with pytest.raises(BevelError, match="pickle its session"):
        pickle.dumps(session.runner())
