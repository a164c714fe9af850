"""Sequences and growing states. With the cpu backend alone, a sequence that is made is an error."""

import numpy as np
import pytest

import bevel
from tests.compiler.specialize.test_control_flow import assert_like_onnxruntime, launches  # noqa: F401
from tests.support import assert_close, onnx_bytes, random_floats, run_onnxruntime

X = random_floats(7, 6)
FEEDS = [{"x": X}, {"x": X[:4, :3].copy()}]
NUMBERS = {"zero": np.int64(0), "last": np.int64(-1), "two": np.int64(2), "first": [0]}


@pytest.mark.parametrize(
    "making",
    [
        "s = SplitToSequence<axis = 1, keepdims = 0>(x)",
        "s = SplitToSequence<axis = -1>(x)",
        "s = SplitToSequence(x, two)",
        "n = Neg(x)  t = SequenceConstruct(x, n)  r = Relu(x)  s = SequenceInsert(t, r)",
        "e = SequenceEmpty()  t = SequenceInsert(e, x)  w = Concat<axis = 0>(x, x)"
        " s = SequenceInsert(t, w)",
    ],
)
def test_a_sequence_is_read_without_being_made(making):
    text = f"""g (float[N, M] x) => (a, b, n2, y) {{
        {making}
        a = SequenceAt(s, zero)  b = SequenceAt(s, last)  n2 = SequenceLength(s)
        y = ConcatFromSequence<axis = 0>(s)
    }}"""
    assert_like_onnxruntime(text, FEEDS, **NUMBERS)


@pytest.mark.parametrize("joining", ["axis = 0", "axis = -1, new_axis = 1"])
def test_a_loop_from_sequence_to_sequence_is_one_native_call(joining, launches):  # noqa: F811
    text = f"""g (float[N, M] x) => (total, y) {{
        rows = SplitToSequence<keepdims = 0>(x)  n = SequenceLength(rows)
        start = SequenceAt(rows, last)  begun = SequenceConstruct(start)
        all, total = Loop(n, , begun, start) <body = g (
            int64 i, bool on, seq(float) seen, float[M] h
        ) => (bool on2, seq(float) more, float[M] next) {{
            on2 = Identity(on)  row = SequenceAt(rows, i)  next = Add(h, row)
            more = SequenceInsert(seen, next)
        }}>
        bent = SequenceMap<body = g (float[M] item) => (float[M] r) {{ r = Tanh(item) }}>(all)
        y = ConcatFromSequence<{joining}>(bent)
    }}"""
    assert_like_onnxruntime(text, FEEDS, **NUMBERS)
    assert len(launches) == len(FEEDS)


@pytest.mark.parametrize("axis", [0, -1])
def test_a_state_that_is_only_appended_to_until_the_loop_stops(axis, launches):  # noqa: F811
    text = f"""g (float[N, M] x, int64 n, int64 stop) => (y, counts) {{
        y, counts = Loop(n, yes, x) <body = g (int64 i, bool on, float[K, L] s) => (on2, t, j) {{
            on2 = Less(i, stop)  j = Neg(i)  f = Cast<to = 1>(i)  item = Add(x, f)
            longer = Concat<axis = {axis}>(s, item, x)  t = Identity(longer)
        }}>
    }}"""
    feeds = [{"x": X, "n": n, "stop": stop} for n, stop in [(300, 999), (9, 2), (1, 5)]]
    assert_like_onnxruntime(text, feeds, yes=np.True_)
    assert len(launches) <= 3 * len(feeds)


@pytest.mark.parametrize("item", ["Gather(x, i)", "Range(zero_f, f, one_f)"])
def test_a_sequence_may_leave_the_model_whether_or_not_its_items_are_alike(item):
    model = onnx_bytes(f"""g (float[N, M] x, int64 n) => (seq(float) all)
    <float zero_f = {{0}}, float one_f = {{1}}> {{
        none = SequenceEmpty()
        all = Loop(n, , none) <body = g (int64 i, bool on, seq(float) seen)
            => (on2, seq(float) more) {{
            on2 = Identity(on)  f = Cast<to = 1>(i)  item = {item}
            more = SequenceInsert(seen, item)
        }}>
    }}""")
    session = bevel.Session(model)
    for count in (4, 0):
        feeds = {"x": X, "n": np.array(count)}
        assert_close(session.run(feeds), run_onnxruntime(model, feeds))


def test_a_position_past_the_end_is_refused():
    text = """g (float[N, M] x, int64 i) => (y) {
        s = SplitToSequence(x)  ["pick"] y = SequenceAt(s, i)
    }"""
    with pytest.raises(bevel.BevelError, match=r"'pick'.*out of range"):
        bevel.Session(onnx_bytes(text)).run({"x": X, "i": 7})


@pytest.mark.parametrize(
    ("reading", "is_native"),
    [
        ("row = Slice(s, end, far, first)", True),
        ("c = Constant<value = int64[1] {-1}>()  row = Gather(s, c)", True),
        ("row = Gather(s, first)", False),
        ("row = Slice(s, earlier, far, first)", False),
        ("row = ReduceMean(s, first)", False),
    ],
)
def test_a_growing_state_may_be_read(reading, is_native, launches):  # noqa: F811
    text = f"""g (float[N, M] x) => (y) <int64 n = {{9}}> {{
        y = Loop(n, , x) <body = g (int64 i, bool on, float[K, M] s) => (on2, t) {{
            on2 = Identity(on)  {reading}  a = Cos(row)  b = Sin(row)  t = Concat<axis = 0>(s, a, b)
        }}>
    }}"""
    feeds = [*FEEDS, {"x": -X}]
    assert_like_onnxruntime(text, feeds, first=[0], end=[-1], earlier=[-2], far=[2**63 - 1])
    assert (len(launches) == len(feeds)) == is_native


def test_the_last_item_of_a_growing_sequence_may_be_read():
    text = """g (float[N, M] x, int64 n) => (y) {
        rows = SplitToSequence(x)
        all = Loop(n, , rows) <body = g (int64 i, bool on, seq(float) s) => (on2, seq(float) t) {
            on2 = Identity(on)  row = SequenceAt(s, last)  a = Cos(row)  t = SequenceInsert(s, a)
        }>
        y = ConcatFromSequence<axis = 1>(all)
    }"""
    assert_like_onnxruntime(text, [{"x": X, "n": n} for n in (5, 0)], last=np.int64(-1))


OVER_A_FED_SEQUENCE = """g (seq(float) rows, float[M] x, int64 n) => (y, sums) {
    y, sums = Loop(n, , x) <body = g (int64 i, bool on, float[M] h) => (on2, next, float[M] sum) {
        on2 = Identity(on)  ["pick"] row = SequenceAt(rows, i)
        sum = ReduceSum<keepdims = 0>(row, first)  next = Add(h, sum)
    }>
}"""


def test_a_loop_takes_the_items_of_a_fed_sequence_in_any_order_of_shapes():
    session = bevel.Session(onnx_bytes(OVER_A_FED_SEQUENCE, first=[0]))
    for lengths, width in [([1, 2, 2, 3], 6), ([1, 2, 3, 2, 2], 6), ([2, 1], 4)] * 3:
        rows = [X[:length, :width] + i for i, length in enumerate(lengths)]
        sums = np.stack([row.sum(0) for row in rows])
        feeds = {"rows": rows, "x": X[0, :width], "n": len(rows)}
        assert_close(session.run(feeds), {"y": feeds["x"] + sums.sum(0), "sums": sums})
    assert "SequenceAt" not in {timing.name for timing in session.profile(feeds, runs=1).timings}
    assert len(session.run({**feeds, "n": 0})["sums"]) == 0
    with pytest.raises(bevel.BevelError, match=r"'pick'.*position 2 is out of range for 2"):
        session.run({**feeds, "n": 3})


def test_a_state_that_shrinks_as_its_data_say():
    text = """g (float[N] x, float[K] steps) => (y) <int64 n = {5}> {
        y = Loop(n, , x) <body = g (int64 i, bool on, float[L] s) => (on2, t) {
            on2 = Identity(on)  top = ReduceMax(s)  gap = ReduceSum(steps)  bar = Sub(top, gap)
            kept = Less(s, bar)  t = Compress(s, kept)
        }>
    }"""
    feeds = [
        {"x": random_floats(60, seed=i % 3), "steps": abs(X[0, : 1 + i % 2]) / 9} for i in range(12)
    ]
    assert_like_onnxruntime(text, feeds)
