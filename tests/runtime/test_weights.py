"""A weight is held once, whichever variant or list of outputs reads it."""

import gc
import time

import numpy as np
import onnx
import pytest

import bevel
from bevel.backends.tensor import Tensor
from bevel.backends.weights import Constants, Weights
from bevel.dims.expr import Expr, terms
from bevel.runtime import compiled_model
from tests.support import assert_close, onnx_model, random_floats

# The factor is folded into `w`, and `w` and `v` are joined, so each variant derives its own.
LAYERS = """g (int64[N] ids, float[N, 512] x) => (float[N, 512] y) {
    rows = Gather(table, ids)  a = Add(rows, x)
    b = MatMul(a, w)  c = Mul(b, factor)  d = MatMul(a, v)  e = Add(c, d)  f = Relu(e)  y = Neg(f)
}"""
TABLE, W, V = np.split(random_floats(3072, 512) / 16, [2048, 2560])
FEEDS = {"ids": np.array([3, 2047]), "x": random_floats(2, 512)}


def expected(feeds):
    a = TABLE[feeds["ids"]] + feeds["x"]
    return a @ W * 3 + a @ V


def held_bytes(session):
    gc.collect()
    return sum(block.memory.nbytes for block in session._model.context.weights.blocks)


def layers():
    return onnx_model(LAYERS, table=TABLE, w=W, v=V, factor=np.float32(3))


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BEVEL_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(params=[False, True], ids=["inline", "external"])
def path(request, tmp_path):
    onnx.save(layers(), tmp_path / "m.onnx", save_as_external_data=request.param, location="w")
    # A file that has only just changed is never trusted by its status.
    time.sleep(0.06)
    return tmp_path / "m.onnx"


def test_further_variants_and_outputs_add_no_weights_in_a_cold_or_a_warm_session(path):
    for is_warm in (False, True):
        session = bevel.Session(path, threads=1)
        assert ("compiler" not in vars(session._model.context)) == is_warm
        for feeds in (FEEDS, FEEDS | {"x": FEEDS["x"][:1]}):
            assert_close(session.run(feeds, ["e"])["e"], expected(feeds))
            assert_close(session.run(feeds)["y"], -np.maximum(expected(feeds), 0))
        assert session._model.context.compiled_count >= 4
        assert held_bytes(session) < 1.01 * (TABLE.nbytes + W.nbytes + V.nbytes)


def test_a_cold_session_keeps_the_models_own_weights_in_its_entry_alone(path, cache):
    session = bevel.Session(path, threads=1)
    weights = [value.data for value in session._model.frozen.graph.constants if value.rank]
    (mapping,) = {id(array.base): array.base for array in weights}.values()
    (entry,) = cache.glob("plans/*.model")
    assert mapping.tobytes()[64:] in entry.read_bytes()
    assert entry.stat().st_size < 1.02 * (TABLE.nbytes + 2 * W.nbytes + 2 * V.nbytes)
    for file in (*path.parent.glob("[mw]*"), entry):
        file.unlink() if file == entry else file.write_bytes(b"")
    assert_close(session.run(FEEDS, ["e"])["e"], expected(FEEDS))


@pytest.mark.parametrize("room", [1 << 20, 14 << 20], ids=["for nothing", "for the originals"])
def test_a_session_that_the_cache_has_no_room_for_keeps_its_weights(room, path, cache, monkeypatch):
    monkeypatch.setenv("BEVEL_MAX_CACHE_BYTES", str(room))
    session = bevel.Session(path, threads=1)
    for file in path.parent.glob("[mw]*"):
        file.write_bytes(b"")
    assert_close(session.run(FEEDS, ["e"])["e"], expected(FEEDS))
    assert [*cache.glob("plans/*.model"), *cache.glob("plans/.*")] == []


def test_a_disk_that_fills_while_weights_are_moved_costs_only_memory(path, cache, monkeypatch):
    def refuse(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.pwrite", refuse)
    session = bevel.Session(path, threads=1)
    for file in path.parent.glob("[mw]*"):
        file.write_bytes(b"")
    assert_close(session.run(FEEDS, ["e"])["e"], expected(FEEDS))
    assert list(cache.glob("plans/.*")) == []


def test_a_model_that_is_refused_leaves_no_draft(tmp_path, cache):
    onnx.save(
        onnx_model("g (float[3] x) => (float[3] y) { y = Add(x, t) }", t=TABLE), tmp_path / "m"
    )
    with pytest.raises(bevel.BevelError):
        bevel.Session(tmp_path / "m")
    assert list(cache.glob("plans/.*")) == []


def test_lists_of_outputs_in_rotation_keep_only_the_programs_not_evicted(monkeypatch):
    monkeypatch.setattr(compiled_model, "_MOST_ENTRIES", 2)
    session = bevel.Session(layers().SerializeToString(), threads=1)
    for name in ["e", "f", "a"] * 3:
        session.run(FEEDS, [name])
    assert len(session._idle[0]._bindings) == 2


def test_constants_that_differ_only_outside_their_sample_stay_apart():
    weights, arrays, places = Weights(), np.zeros((3, 100_000), np.float32), []
    arrays[1, -1] = -0.0
    for array in arrays:
        constants, storage = Constants(weights), Tensor.of(array).storage
        constants.add(storage)
        places.append(constants.finish()[storage])
        assert storage.array.tobytes() == array.tobytes()
    assert places[0] == places[2] != places[1]


def test_a_concat_of_inputs_with_their_own_lengths_adds_a_few_short_sums_for_each(monkeypatch):
    lengths, add = [], Expr.__add__

    def counted(a, b):
        lengths.append(len(terms(a)))
        return add(a, b)

    monkeypatch.setattr(Expr, "__add__", counted)
    graph, feeds = bevel.Graph(), {f"x{i}": np.full(i % 3, i, np.float32) for i in range(140)}
    inputs = [graph.add_input(name, "float32", [f"{name}_length"]) for name in feeds]
    pieces = [graph.add("Neg", x).output for x in inputs]
    graph.add_output(graph.add("Concat", *pieces, axis=0, outputs=["y"]).output)
    y = bevel.Session(bevel.Model(graph), backends=["cpu"]).run(feeds)["y"]
    assert np.array_equal(-y, np.concatenate(list(feeds.values())))
    assert max(lengths) <= 64
    # Summing the pieces before each piece anew would alone take 70 for each.
    assert len(lengths) < 35 * len(feeds)
