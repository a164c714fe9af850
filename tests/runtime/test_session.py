import logging
import pickle

import numpy as np
import pytest

import bevel
from bevel import BevelError
from bevel.tools.demo import demo_model
from tests.support import assert_close, onnx_bytes, random_floats, run_onnxruntime

TABLE = random_floats(10, 4)
LOOKUP = """g (int64[N] ids, float[N, 4] x) => (float[N, 4] y) {
    ["lookup"] rows = Gather(table, ids)
    ["sum"] total = Add(rows, x)
    y = Relu(total)
}"""
IDS, X = np.array([3, 0, 9]), random_floats(3, 4)
Y = np.maximum(TABLE[IDS] + X, 0)


def native(text, **initializers):
    return bevel.Session(onnx_bytes(text, **initializers), backends=["cpu"])


@pytest.fixture(scope="module")
def lookup():
    return native(LOOKUP, table=TABLE)


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


class OnlyDlpack:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


FORMS = {
    "strided": lambda array: np.repeat(array, 2, axis=-1)[..., ::2],
    "reversed": lambda array: array[::-1].copy()[::-1],
    "column-major": np.asfortranarray,
    "read-only": read_only,
    "unaligned": unaligned,
    "byte-swapped": lambda array: array.astype(array.dtype.newbyteorder()),
    "list": np.ndarray.tolist,
    "buffer": memoryview,
    "dlpack": OnlyDlpack,
    "subclass": np.ma.masked_array,
    "narrower integers": lambda array: array.astype(np.uint8) if array.dtype == int else array,
}


@pytest.mark.parametrize("form", FORMS)
def test_ordinary_forms_of_a_feed_work_even_amid_repeated_runs(form, lookup):
    for convert in [np.asarray] * 3 + [FORMS[form]] * 3:
        assert_close(lookup.run({"ids": convert(IDS), "x": convert(X)}), {"y": Y})


@pytest.mark.parametrize(
    ("feeds", "complaint"),
    [
        ({"ids": IDS}, "input 'x' is missing"),
        ({"ids": IDS, "X": X}, "no input 'X'; did you mean 'x'"),
        ({"ids": IDS, "x": X, "extra": X}, "no input 'extra'"),
        ({"ids": IDS, "x": X[0]}, r"'x' \(4,\) has rank 1 where it needs rank 2"),
        ({"ids": IDS, "x": X[:, :2]}, "2 in dim 1 where it needs 4"),
        ({"ids": IDS, "x": X.astype(np.float64)}, "'x' is float64, but the model takes float32"),
        ({"ids": IDS + 0.5, "x": X}, "'ids' is float64"),
        ({"ids": [0.5, 1, 2], "x": X}, "'ids' is float64"),
        ({"ids": np.full(3, 1 << 63, np.uint64), "x": X}, "'ids' holds 9223372036854775808"),
        ({"ids": [[1], [2, 3]], "x": X}, "'ids' is not a tensor"),
        ({"ids": None, "x": X}, "'ids' must be a tensor"),
        ({"ids": "abc", "x": X}, "'ids' is str"),
        ({"ids": IDS[:2], "x": X}, r"'ids' \(2,\) and 'x' \(3, 4\) disagree in dim 0.*'sum'"),
        ({"ids": IDS + 1, "x": X}, "'lookup'.*10"),
        ({"ids": IDS, "x": np.broadcast_to(X[0], (1 << 40, 4))}, "dense copy of input 'x'"),
        ([IDS, X], "must map the inputs' names to arrays"),
    ],
)
def test_a_bad_feed_is_named_and_the_session_goes_on(feeds, complaint, lookup):
    for _ in range(3):
        assert_close(lookup.run({"ids": IDS, "x": X}), {"y": Y})
    with pytest.raises(BevelError, match=complaint):
        lookup.run(feeds)
    assert_close(lookup.run({"ids": IDS, "x": X}), {"y": Y})


def test_integers_of_another_width_must_fit():
    session = native("g (int8[2] x) => (int8[2] y) { y = Neg(x) }")
    assert session.run({"x": np.array([5, -7])})["y"].tolist() == [-5, 7]
    with pytest.raises(BevelError, match="holds 300, which does not fit its type int8"):
        session.run({"x": np.array([5, 300])})


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"threads": 0}, "threads must be from 1"),
        ({"threads": 1.5}, "threads must be from 1"),
        ({"precision": "int4"}, "precision must be"),
        ({"backends": []}, "backends is empty"),
        ({"backends": None}, "backends must be a list"),
        ({"backends": ["gpu"]}, "no backend 'gpu'; there are cpu"),
        ({"backends": [3]}, "a backend is a name"),
        ({"pins": ["cpu"]}, "pins must map"),
    ],
)
def test_bad_options_are_refused(options, complaint):
    with pytest.raises(BevelError, match=complaint):
        bevel.Session(onnx_bytes(LOOKUP, table=TABLE), **options)


def test_a_new_shape_compiles_nothing(monkeypatch):
    model = demo_model()
    session, reference = bevel.Session(model), bevel.Session(model, backends=["reference"])
    monkeypatch.setattr("bevel.program.variants.Program._compile", None)
    for shape in [(2, 5), (1, 1), (3, 33), (1, 17)]:
        feeds = {"x": random_floats(*shape, 64)}
        assert_close(session.run(feeds), reference.run(feeds))


def test_outputs_are_the_callers_to_keep():
    session = native(
        """g (float[N] x) => (float[N] x, float[N] y, float[N] twin, float[2] w, int64[1] size) {
            y = Neg(x)
            twin = Identity(y)
            size = Shape(x)
        }""",
        w=np.ones(2, np.float32),
    )
    x, kept = random_floats(5), []
    for _ in range(4):
        results = session.run({"x": x})
        expected = {"x": x, "y": -x, "twin": -x, "w": np.ones(2, "f"), "size": np.array([5])}
        assert_close(results, expected, tolerance=0)
        for array in results.values():
            assert not any(np.shares_memory(array, other) for other in (x, *kept))
            array[...] = 7
            kept.append(array)


def test_an_output_may_be_listed_twice():
    session = native("g (float[N] x) => (float[N] y, float[N] y) { y = Neg(x) }")
    for _ in range(3):
        assert_close(session.run({"x": X[0]}), {"y": -X[0]})


def test_an_initializer_that_is_an_input_is_only_a_default():
    session = native("g (float[4] x, float[4] b) => (float[4] y) { y = Add(x, b) }", b=X[1])
    assert [port.has_default for port in session.inputs] == [False, True]
    for feeds in [{"x": X[0]}] * 3 + [{"x": X[0], "b": X[2]}] * 3 + [{"x": X[0]}]:
        assert_close(session.run(feeds)["y"], X[0] + feeds.get("b", X[1]))


def test_unrelated_inputs_may_break_the_promise_of_a_shared_dim_name():
    session = native("g (float[N] a, float[N] b) => (float[M] y) { y = Concat<axis = 0>(a, b) }")
    for a, b in [(X[0], X[1]), (X[0], X[1, :1]), (X[0, :0], X[1])]:
        assert_close(session.run({"a": a, "b": b})["y"], np.append(a, b))


def test_empty_dims_pass_through_after_a_run_that_was_not_empty():
    text = """g (float[N, K] a, float[K, 3] b) => (float[N, 3] y, float[1, 1] total) {
        y = MatMul(a, b)
        total = ReduceSum(a)
    }"""
    session = native(text)
    for n, k in [(2, 5), (2, 0), (0, 5)]:
        a, b = random_floats(n, k), random_floats(k, 3)
        assert_close(session.run({"a": a, "b": b}), {"y": a @ b, "total": a.sum(keepdims=True)})


def test_an_input_that_is_read_as_a_size_may_change_between_repeated_runs():
    session = native("g (float[12] x, int64[2] shape) => (float[A, B] y) { y = Reshape(x, shape) }")
    x = random_floats(12)
    for shape in [(3, 4)] * 3 + [(2, -1)] * 3 + [(3, 4)]:
        assert_close(session.run({"x": x, "shape": np.array(shape)})["y"], x.reshape(shape))


def test_a_size_that_depends_on_data_starts_a_segment_that_serves_every_size(monkeypatch):
    text = """g (float[N] x) => (float[M] y) <float zero = {0}, int64[1] first = {0}> {
        positive = Greater(x, zero)
        places = NonZero(positive)
        flat = Squeeze(places, first)
        chosen = Gather(x, flat)
        y = Neg(chosen)
    }"""
    session = native(text)
    monkeypatch.setattr("bevel.program.variants.Program._compile", None)
    for x in (random_floats(9), random_floats(40), -np.ones(3, np.float32)):
        assert_close(session.run({"x": x})["y"], -x[x > 0])


def test_any_value_can_be_asked_for_even_one_that_fusion_removes(lookup):
    results = lookup.run({"ids": IDS, "x": X}, outputs=["y", "total", "table", "ids"])
    assert_close(results, {"y": Y, "total": TABLE[IDS] + X, "table": TABLE, "ids": IDS})
    assert_close(lookup.run({"ids": IDS}, outputs=["rows"]), {"rows": TABLE[IDS]})
    assert_close(lookup.run({"ids": IDS, "x": X}), {"y": Y})
    with pytest.raises(BevelError, match="no value 'totl'; did you mean 'total'"):
        lookup.run({"ids": IDS, "x": X}, outputs=["totl"])
    with pytest.raises(BevelError, match="outputs must be a list"):
        lookup.run({"ids": IDS, "x": X}, outputs=3)


def test_a_value_inside_a_branch_is_there_when_the_branch_is_taken():
    session = native("""g (float[N] x) => (float[N] y) <float zero = {0}> {
        top = ReduceMax<keepdims = 0>(x)
        positive = Greater(top, zero)
        y = If(positive) <
            then_branch = a () => (float[N] p) { square = Mul(x, x)  p = Neg(square) },
            else_branch = b () => (float[N] q) { q = Abs(x) }>
    }""")
    x = np.array([1, -2], np.float32)
    assert_close(session.run({"x": x}, outputs=["square", "y"]), {"square": x * x, "y": -x * x})
    with pytest.raises(BevelError, match="'square' is in a branch that this feed does not take"):
        session.run({"x": -x * x}, outputs=["square"])


def test_a_value_inside_a_loop_is_stacked_over_the_trips():
    session = native("""g (float[2] x, int64 n) => (float[2] y) {
        y = Loop(n, , x) <body = b (int64 i, bool c, float[2] s) => (bool c, float[2] t) {
            minus = Neg(s)
            t = Add(minus, minus)
        }>
    }""")
    found = session.run({"x": [1, 3], "n": 3}, outputs=["minus"])["minus"]
    assert found.tolist() == [[-1, -3], [2, 6], [-4, -12]]


def test_a_node_that_nothing_needs_does_not_stop_fusion():
    session = native("""g (float16[N] x) => (float16[N] y) {
        a = Neg(x)  b = Abs(a)  unused = Exp(b)  size = Shape(unused)  c = Relu(b)
        y = Reshape(c, size)
    }""")
    x = X[0].astype(np.float16)
    assert_close(session.run({"x": x})["y"], np.abs(x))
    assert len(session.profile({"x": x}, runs=1).timings) == 1


def test_the_reference_backend_times_each_node():
    session = bevel.Session(onnx_bytes(LOOKUP, table=TABLE), backends=["reference"])
    timings = session.profile({"ids": IDS, "x": X}, runs=1).timings
    assert [timing.name for timing in timings] == ["Gather", "Add", "Relu"]


DETERMINANTS = "g (float[N, 64, 64] x) => (float[N] y) { y = Det(x) }"


def test_a_heavy_node_on_the_reference_backend_warns_once_in_each_session(caplog):
    for sessions in (1, 2):
        session = bevel.Session(onnx_bytes(DETERMINANTS))
        for count in (1, 2):
            x = np.eye(64, dtype=np.float32) + 0.01 * random_floats(count, 64, 64)
            assert_close(session.run({"x": x})["y"], np.linalg.det(x))
        assert [record.levelno for record in caplog.records] == [logging.WARNING] * sessions
    assert "(Det) runs on the slow reference backend (cpu: " in caplog.text


def test_neither_a_light_node_nor_a_chosen_reference_backend_warns(caplog):
    bevel.Session(onnx_bytes("g (float[2, 2] x) => (float y) { y = Det(x) }"))
    bevel.Session(onnx_bytes(DETERMINANTS), backends=["reference"])
    assert not caplog.records


def test_without_the_reference_backend_a_node_with_no_kernel_is_named():
    with pytest.raises(BevelError, match=r"no listed backend can run node 0.*Det"):
        native(DETERMINANTS)


def test_sequences_and_strings_go_through_the_reference_backend():
    model = onnx_bytes("""g (float[N] x, string[2] words) => (float[M] y, string[2] twice) {
        minus = Neg(x)
        both = SequenceConstruct(x, minus)
        joined = ConcatFromSequence<axis = 0>(both)
        y = Relu(joined)
        twice = StringConcat(words, words)
    }""")
    feeds = {"x": X[0], "words": np.array(["a", "é"], object)}
    expected = run_onnxruntime(model, feeds)
    assert_close(bevel.Session(model).run(feeds | {"words": ["a", "é"]}), expected)


def test_editing_a_model_leaves_its_session_as_it_was():
    model = bevel.load(onnx_bytes(LOOKUP, table=TABLE))
    session = bevel.Session(model)
    model.graph.insert_after(model.graph.values["total"], "Neg")
    assert_close(session.run({"ids": IDS, "x": X}, outputs=["y", "rows"])["y"], Y)


def test_a_session_pickles_as_its_recipe(tmp_path, monkeypatch):
    data = onnx_bytes(LOOKUP, table=np.tile(TABLE, (1000, 1)))
    (tmp_path / "m.onnx").write_bytes(data)
    monkeypatch.chdir(tmp_path)
    sources = ["m.onnx", data, data, bevel.load(data)]
    pickles = [pickle.dumps(bevel.Session(s, threads=3, backends=["cpu"])) for s in sources]
    assert len(pickles[0]) < 1000
    monkeypatch.chdir("/")
    for twin in map(pickle.loads, pickles):
        assert (twin.threads, twin.backends) == (3, ("cpu",))
        assert_close(twin.run({"ids": IDS, "x": X}), {"y": Y})


@pytest.mark.parametrize("threads", [1, 2, 3, 7, 16, 64])
def test_any_number_of_threads_gives_the_right_bits_every_time(threads, monkeypatch):
    monkeypatch.setattr("bevel.backends.cpu.table.most_threads", lambda: 64)
    model, feeds = demo_model(), {"x": random_floats(5, 67, 64)}
    session = bevel.Session(model, threads=threads, backends=["cpu"])
    first = session.run(feeds)
    assert_close(first, bevel.Session(model, backends=["reference"]).run(feeds))
    session.run({"x": random_floats(6, 90, 64)})
    for _ in range(10):
        assert session.run(feeds)["y"].tobytes() == first["y"].tobytes()


@pytest.mark.parametrize("size", [1 << 17, 1 << 31, 1 << 62])
def test_a_result_past_the_limit_is_refused_before_any_of_it_is_made(size):
    session = native("g (float x, int64[2] shape) => (float[A, B] y) { y = Expand(x, shape) }")
    with pytest.raises(BevelError, match=r"set BEVEL_MAX_ARENA_BYTES|too large to index"):
        session.run({"x": 1, "shape": [size, size]})
    assert session.run({"x": 1, "shape": [1, 2]})["y"].tolist() == [[1, 1]]


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_a_tensor_past_the_limit_is_refused_though_the_result_is_small(backend):
    model = onnx_bytes("""g (float[N, 1] x) => (float[1, 1] y) {
        row = Transpose(x)  all = Add(x, row)  soft = Softmax(all)  y = ReduceMax(soft)
    }""")
    with pytest.raises(BevelError, match="set BEVEL_MAX_ARENA_BYTES"):
        bevel.Session(model, backends=[backend]).run({"x": np.zeros((1 << 18, 1), np.float32)})


def test_the_limit_on_the_arena_can_be_changed(monkeypatch):
    session, feeds = bevel.Session(demo_model()), {"x": random_floats(1, 100, 64)}
    monkeypatch.setenv("BEVEL_MAX_ARENA_BYTES", "50000")
    with pytest.raises(BevelError, match=r"arena in bytes is .* over the limit of 50,000"):
        session.run(feeds)
    monkeypatch.setenv("BEVEL_MAX_ARENA_BYTES", "plenty")
    with pytest.raises(BevelError, match="must be a whole number, not 'plenty'"):
        session.run(feeds)
    monkeypatch.setenv("BEVEL_MAX_ARENA_BYTES", "5000000")
    assert session.run(feeds)["y"].shape == (1, 100, 64)
