"""If, Loop and Scan on the native kernels alone."""

import itertools

import numpy as np
import pytest

import bevel
from bevel import BevelError
from bevel.runtime.executor import Executor
from tests.support import assert_close, onnx_bytes, random_floats, run_onnxruntime

X = random_floats(6)
# Each leaves `c` true for a feed whose first element, and whose flag, is positive.
CONDITIONS = {
    "an input": "c = Greater(flag, none)",
    "data": "head = Gather(x, none)  c = Greater(head, zero)",
}


def native(text, opset=21, **initializers):
    return bevel.Session(onnx_bytes(text, opset, **initializers), backends=["cpu"])


def assert_like_onnxruntime(text, feeds, opset=21, **initializers):
    model, session = onnx_bytes(text, opset, **initializers), native(text, opset, **initializers)
    for feed in feeds:
        feed = {name: np.asarray(value) for name, value in feed.items()}
        assert_close(session.run(feed), run_onnxruntime(model, feed))


@pytest.fixture(params=CONDITIONS)
def branching(request):
    """branching(then, otherwise, after) gives run(x, taken). The branches make `p` and `q`."""

    def build(then, otherwise, after="y = Identity(r)", **initializers):
        text = f"""g (float[N] x, int64 flag) => (y) <int64 none = {{0}}, float zero = {{0}}> {{
            {CONDITIONS[request.param]}
            r = If(c) <then_branch = a () => (p) {{ {then} }},
                       else_branch = b () => (q) {{ {otherwise} }}>
            {after}
        }}"""
        session = native(text, **initializers)

        def run(x, taken):
            x[0] = 1 if taken else -1
            return session.run({"x": x, "flag": int(taken)})["y"]

        return run

    return build


@pytest.fixture
def launches(monkeypatch):
    """Gains an item each time that Python starts a segment."""
    seen, launch = [], Executor.launch
    monkeypatch.setattr(Executor, "launch", lambda *args: seen.append(launch(*args)))
    return seen


def test_branches_may_differ_in_shape_and_rank(branching):
    run = branching(
        "p = Concat<axis = 0>(x, x)", "q = Unsqueeze(x, first)", "y = Shape(r)", first=[0]
    )
    assert [run(X.copy(), taken).tolist() for taken in (True, False, True)] == [[12], [1, 6], [12]]


def test_a_branch_may_hand_back_an_outer_value_that_is_still_needed(branching):
    run, x = branching("p = Identity(x)", "q = Neg(x)", "s = Relu(r)  y = Add(s, x)"), X.copy()
    assert_close(run(x, True), np.maximum(x, 0) + x)
    assert_close(run(x, False), np.maximum(-x, 0) + x)


def test_branches_read_outer_weights_and_have_names_of_their_own(branching):
    run = branching("t = Mul(x, w)  p = Neg(t)", "t = Add(x, w)  q = Neg(t)", w=np.float32(3))
    x = X.copy()
    assert_close(run(x, True), -3 * x)
    assert_close(run(x, False), -3 - x)


def test_a_branch_that_is_not_taken_may_not_fit_the_feed(branching):
    then = '["pair"] t = Reshape(x, pairs)  p = Reshape(t, flat)'
    run, odd = branching(then, "q = Neg(x)", pairs=[-1, 2], flat=[-1]), X[:5].copy()
    assert_close(run(odd, False), -odd)
    with pytest.raises(BevelError, match="'pair'"):
        run(odd, True)
    assert run(X.copy(), True).shape == (6,)


def test_a_branch_that_is_not_taken_may_be_wrong_in_a_later_segment(branching):
    then = 'places = NonZero(x)  t = Cast<to = 1>(places)  ["flip"] p = Transpose<perm = [0]>(t)'
    run, x = branching(then, "q = Neg(x)"), X.copy()
    assert_close(run(x, False), -x)
    with pytest.raises(BevelError, match="'flip'"):
        run(x, True)


def test_a_branch_that_is_not_taken_reads_no_index(branching):
    run = branching('["far"] p = Gather(x, far)', "q = Gather(x, none)", far=np.int64(50))
    assert run(X.copy(), False) == -1
    with pytest.raises(BevelError, match="'far'"):
        run(X.copy(), True)


def test_a_branch_that_is_not_taken_needs_no_memory(branching):
    then = "u = Unsqueeze(x, last)  t = Mul(u, x)  s = Softmax(t)  p = MatMul(s, x)"
    run, long = branching(then, "q = Neg(x)", last=[-1]), random_floats(1 << 20)
    assert_close(run(long, False), -long)


def test_a_condition_must_be_one_boolean():
    session = native("""g (bool[N] c, float x) => (float y) {
        ["choose"] y = If(c) <then_branch = a () => (float p) { p = Neg(x) },
                              else_branch = b () => (float q) { q = Abs(x) }>
    }""")
    assert session.run({"c": [True], "x": 2})["y"] == -2
    for condition in ([], [True, False]):
        with pytest.raises(BevelError, match=r"'choose'.*must be one boolean"):
            session.run({"c": condition, "x": 2})


def test_a_long_chain_of_branches_on_data_is_one_native_call(launches):
    steps = [
        f"""h{i} = Gather(x{i}, first)  c{i} = Greater(h{i}, low)
        x{i + 1} = If(c{i}) <then_branch = a () => (p{i}) {{ p{i} = Sub(x{i}, high) }},
                             else_branch = b () => (q{i}) {{ q{i} = Add(x{i}, low) }}>"""
        for i in range(30)
    ]
    text = f"g (float[N] x0) => (float[N] x30) {{ {' '.join(steps)} }}"
    weights = {"first": np.int64(0), "low": np.float32(0.3), "high": np.float32(0.7)}
    assert_like_onnxruntime(text, [{"x0": X}, {"x0": -X[:3]}], **weights)
    assert len(launches) == 2


def test_many_branches_on_inputs_may_go_every_way():
    steps = [
        f"""x{i + 1} = If(c{i}) <then_branch = a () => (p{i}) {{ p{i} = Add(x{i}, x{i}) }},
                                 else_branch = b () => (q{i}) {{ q{i} = Add(x{i}, x0) }}>"""
        for i in range(5)
    ]
    flags = ", ".join(f"bool c{i}" for i in range(5))
    ways = itertools.product([False, True], repeat=5)
    feeds = [{"x0": X, **{f"c{i}": flag for i, flag in enumerate(way)}} for way in ways]
    assert_like_onnxruntime(f"g (float[N] x0, {flags}) => (x5) {{ {' '.join(steps)} }}", feeds)


FIBONACCI = """g (int64 n, bool go, int64[2] a, int64[2] b) => (int64[2] c, int64[2] d, rows)
<int64 most = {100}, int64 first = {0}> {
    c, d, rows = Loop(n, go, a, b) <body = g (int64 i, bool on, int64[2] p, int64[2] q)
        => (bool again, int64[2] q2, int64[2] total, int64[2] row) {
        total = Add(p, q)
        q2 = Identity(q)
        row = Identity(p)
        head = Gather(total, first)
        again = Less(head, most)
    }>
}"""


def test_a_loop_makes_no_trips_or_all_or_stops_early():
    limits = [(5, True), (0, True), (-3, True), (5, False), (1, True), (1 << 62, True)]
    feeds = [{"n": n, "go": go, "a": [0, 2], "b": [1, 1]} for n, go in limits]
    assert_like_onnxruntime(FIBONACCI, feeds)


def test_states_may_swap():
    text = """g (int64 n, float[3] a, float[3] b) => (float[3] c, float[3] d) {
        c, d = Loop(n, , a, b) <body = g (int64 i, bool on, float[3] p, float[3] q)
            => (bool on, float[3] q, float[3] p) {}>
    }"""
    session = native(text)
    for n in range(4):
        expected = (X[:3], X[3:])[:: -1 if n % 2 else 1]
        assert_close(list(session.run({"n": n, "a": X[:3], "b": X[3:]}).values()), expected)


def test_a_state_may_grow_from_empty():
    text = """g (int64 n, float[N] start, float[1] step) => (float[M] y) {
        y = Loop(n, , start) <body = g (int64 i, bool on, float[K] s) => (bool on2, float[L] t) {
            on2 = Identity(on)
            count = Cast<to = 1>(i)
            item = Mul(count, step)
            t = Concat<axis = 0>(s, item)
        }>
    }"""
    feeds = [{"n": n, "start": X[:size], "step": X[:1]} for n, size in [(4, 0), (0, 2), (300, 1)]]
    assert_like_onnxruntime(text, feeds)


@pytest.mark.parametrize(
    "pick",
    [
        "item = Gather(x, i)",
        """start = Unsqueeze(i, first)  end = Add(start, one)
           piece = Slice(x, start, end)  item = Squeeze(piece, first)""",
    ],
    ids=["gathered", "sliced"],
)
def test_a_loop_of_fixed_shapes_does_not_return_to_python(pick, launches):
    text = f"""g (int64[N] x) => (int64 total, int64[N] running) <int64 zero = {{0}}> {{
        n = Size(x)
        total, running = Loop(n, , zero) <body = g (int64 i, bool on, int64 s)
            => (bool on, int64 t, int64 t) {{
            {pick}
            positive = Greater(item, zero)
            t = If(positive) <then_branch = a () => (p) {{ p = Add(s, item) }},
                              else_branch = b () => (q) {{ q = Identity(s) }}>
        }}>
    }}"""
    x = np.random.default_rng(0).integers(-9, 9, 5000)
    results = native(text, first=[0], one=[1]).run({"x": x})
    assert_close(results["running"], np.cumsum(np.maximum(x, 0)))
    assert len(launches) == 1


@pytest.mark.parametrize(
    ("n", "offset", "is_native"),
    [(3, 0, True), (2, 3, True), (0, 0, True), (4, 1, False), (5, 0, False), (3, -3, False)],
)
def test_a_slice_that_moves_with_the_counter_is_still_clamped(n, offset, is_native, launches):
    text = """g (float[3, N] x, int64 n, int64[1] offset) => (float total) <float zero = {0}> {
        total = Loop(n, , zero) <body = g (int64 i, bool on, float s) => (bool on2, float t) {
            on2 = Identity(on)
            twice = Mul(i, two)  start = Add(twice, offset)  end = Add(start, two)
            starts = Concat<axis = 0>(start, one)  ends = Concat<axis = 0>(end, nine)
            piece = Slice(x, starts, ends, axes)
            sum = ReduceSum<keepdims = 0>(piece)
            faded = Add(s, s)
            t = Add(faded, sum)
        }>
    }"""
    feed = {"x": random_floats(3, 8), "n": n, "offset": [offset]}
    assert_like_onnxruntime(text, [feed], one=[1], two=[2], nine=[9], axes=[-1, 0])
    assert (len(launches) == 1) == is_native


def test_a_loop_that_may_stop_early_gathers_its_rows_in_batches(launches):
    session = native("""g (int64 last) => (int64[N] rows) <bool yes = {1}> {
        rows = Loop(, yes) <body = g (int64 i, bool on) => (bool again, int64 i) {
            again = Less(i, last)
        }>
    }""")
    assert_close(session.run({"last": 10_000})["rows"], np.arange(10_001))
    assert len(launches) < 10


def test_a_fault_in_a_body_counts_only_if_a_trip_meets_it():
    text = """g (int64 n, float[N] x) => (float[N] y) {
        y = Loop(n, , x) <body = g (int64 i, bool on, float[N] s) => (bool on, float[N] t) {
            ["add"] t = Add(s, three)
        }>
    }"""
    session = native(text, three=np.ones(3, np.float32))
    assert_close(session.run({"n": 0, "x": X})["y"], X)
    with pytest.raises(BevelError, match="'add'"):
        session.run({"n": 1, "x": X})
    assert_close(session.run({"n": 2, "x": X[:3]})["y"], X[:3] + 2)


def test_rows_that_change_their_shape_are_refused():
    session = native("""g (int64 n) => (rows) <int64 zero = {0}, int64 one = {1}> {
        rows = Loop(n, ) <body = g (int64 i, bool on) => (bool on, row) {
            row = Range(zero, i, one)
        }>
    }""")
    with pytest.raises(BevelError, match=r"changes from the shape \(0,\) to \(1,\)"):
        session.run({"n": 2})


def test_the_rows_of_an_endless_loop_meet_the_limit(monkeypatch):
    monkeypatch.setenv("BEVEL_MAX_ARENA_BYTES", "1000000")
    session = native("""g (bool go) => (int64[N] rows) {
        rows = Loop(, go) <body = g (int64 i, bool on) => (bool on, int64 i) {}>
    }""")
    with pytest.raises(BevelError, match="BEVEL_MAX_ARENA_BYTES"):
        session.run({"go": True})


@pytest.mark.parametrize(("read", "write"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_scan_walks_any_axis_in_either_direction(read, write):
    text = f"""g (float[2] start, float[2, T] x) => (float[2] last, float[2, T] y) {{
        last, y = Scan<num_scan_inputs = 1, scan_input_axes = [-1], scan_output_axes = [1],
                       scan_input_directions = [{read}], scan_output_directions = [{write}],
            body = g (float[2] s, float[2] item) => (float[2] t, float[2] row) {{
                faded = Mul(s, fade)
                t = Add(faded, item)
                row = Neg(t)
            }}>(start, x)
    }}"""
    feeds = [{"start": X[:2], "x": random_floats(2, length)} for length in (5, 1, 17)]
    assert_like_onnxruntime(text, feeds, fade=np.float32(0.5))


def test_scan_of_opset_8_has_a_batch_axis():
    text = """g (float[B, 2] start, float[B, T, 2] x) => (float[B, 2] last, float[B, T, 2] y) {
        last, y = Scan<num_scan_inputs = 1, directions = [1],
            body = g (float[2] s, float[2] item) => (float[2] t, float[2] row) {
                faded = Mul(s, fade)
                t = Add(faded, item)
                row = Neg(t)
            }>("", start, x)
    }"""
    feeds = [{"start": random_floats(n, 2), "x": random_floats(n, 4, 2)} for n in (3, 1)]
    assert_like_onnxruntime(text, feeds, opset=8, fade=np.float32(0.5))


def test_a_loop_may_carry_a_sequence_and_hold_nodes_of_the_reference_backend():
    model = onnx_bytes("""g (float[2, 2] x, int64 n) => (float[N] y) {
        none = SequenceEmpty()
        last, all = Loop(n, , x, none) <body = g (int64 i, bool on, float[2, 2] s, seq(float) seen)
            => (bool on2, float[2, 2] t, seq(float) more) {
            on2 = Identity(on)  d = Det(s)  t = Add(s, d)  more = SequenceInsert(seen, d)
        }>
        y = ConcatFromSequence<axis = 0, new_axis = 1>(all)
    }""")
    feeds = {"x": X[:4].reshape(2, 2), "n": np.array(3)}
    assert_close(bevel.Session(model).run(feeds), run_onnxruntime(model, feeds))


def test_sequence_map_takes_sequences_tensors_and_outer_values():
    model = onnx_bytes("""g (seq(float[N]) items, float b, float c) => (seq(float[N]) y) {
        y = SequenceMap<body = g (float[N] item, float bias) => (float[N] r) {
            total = Add(item, bias)  r = Mul(total, c)
        }>(items, b)
    }""")
    session = bevel.Session(model)
    for items in ([X, X[:2]], []):
        assert_close(session.run({"items": items, "b": 1, "c": 2})["y"], [2 * x + 2 for x in items])


def test_scanned_inputs_must_have_one_length():
    session = native("""g (float[A] a, float[B] b) => (float[A] y) {
        y = Scan<num_scan_inputs = 2,
                 body = g (float p, float q) => (float r) { r = Add(p, q) }>(a, b)
    }""")
    assert_close(session.run({"a": X, "b": X})["y"], 2 * X)
    with pytest.raises(BevelError, match="scanned lengths 6 and 2 differ"):
        session.run({"a": X, "b": X[:2]})
