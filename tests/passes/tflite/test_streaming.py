"""Models that keep state, run several times over against LiteRT."""

import logging
import pickle

import numpy as np
import pytest

import bevel
from bevel import BevelError, Graph
from bevel.compat.litert import Interpreter
from bevel.tools.diff import diff
from bevel.tools.tracing import Subject
from tests.support import assert_close
from tests.support.tflite import (
    HANDLE,
    Spec,
    add_operator,
    floats,
    ints,
    litert,
    lstm,
    lstm_operands,
    one_operator,
    operand,
    random_feeds,
    resource,
    state,
    steps_apart,
    stream_litert,
    to_bytes,
    weights,
    with_resources,
    with_variables,
)

ANY, ROW, COUNT, FLAG = floats(None), floats(1, 2), Spec((), np.int32), Spec((1,), bool)
TANH = {"fused_activation_function": "TANH"}


def stream(runner, runs):
    results = []
    for feeds in runs:
        runner.setup(feeds)
        results.append(runner.invoke())
    return results


def three_runs(data):
    return [random_feeds(data, seed=seed) for seed in (0, 10, 20)]


def agree(data, runs=None):
    runs = runs or three_runs(data)
    runner = bevel.Session(data, threads=1, backends=["cpu"]).runner()
    for actual, expected in zip(stream(runner, runs), stream_litert(data, runs), strict=True):
        assert_close(actual, expected, tolerance=1e-5)


def rnn(seed=0):
    return [weights(4, 2, seed=seed), weights(4, 4, seed=seed + 1), weights(4), state(3, 4)]


def two_lstms(second, second_weights):
    one, other = lstm_operands("peephole projection"), lstm_operands("projection", seed=30)
    more = [weights(4, 2, seed=i) if second_weights else None for i in range(8)]
    return [*one[:17], *other[:17], *one[17:19], *other[17:19], second, *more]


STEPS, BATCHES, BOTH = floats(5, 3, 2), floats(3, 5, 2), [ANY, ANY]
LAYERS = [
    ("RNN", [floats(3, 2), *rnn()], ANY, {}),
    ("UNIDIRECTIONAL_SEQUENCE_RNN", [STEPS, *rnn()], ANY, {"time_major": True}),
    ("BIDIRECTIONAL_SEQUENCE_RNN", [BATCHES, *rnn(), *rnn(5), None, None, None], BOTH, {}),
    (
        "BIDIRECTIONAL_SEQUENCE_RNN",
        [STEPS, *rnn(), *rnn(5), STEPS, None, None],
        ANY,
        {"time_major": True, "merge_outputs": True},
    ),
    (
        "BIDIRECTIONAL_SEQUENCE_RNN",
        [STEPS, *rnn(), *rnn(5), STEPS, weights(4, 2, seed=8), weights(4, 2, seed=9)],
        ANY,
        {"time_major": True, "merge_outputs": True},
    ),
    ("LSTM", [floats(3, 2), *lstm_operands("peephole projection norm")], ANY, {}),
    ("LSTM", [floats(3, 2), *lstm_operands("coupled")[:19]], ANY, {"cell_clip": 0.5}),
    (
        "LSTM",
        [floats(3, 2), state(3, 4), weights(16, 6), weights(16), state(3, 4)],
        [ANY] * 4,
        {"kernel_type": "BASIC"},
    ),
    ("BIDIRECTIONAL_SEQUENCE_LSTM", [STEPS, *two_lstms(STEPS, True)], ANY, {"merge_outputs": True}),
    (
        "BIDIRECTIONAL_SEQUENCE_LSTM",
        [BATCHES, *two_lstms(None, False)],
        BOTH,
        {"time_major": False},
    ),
    (
        "SVDF",
        [floats(3, 2), weights(6, 2), weights(6, 2), weights(3), state(3, 12)],
        ANY,
        {"rank": 2},
    ),
]


@pytest.mark.parametrize(("op", "inputs", "outputs", "options"), LAYERS, ids=[x[0] for x in LAYERS])
def test_a_recurrent_layer_carries_its_state_as_litert_does(op, inputs, outputs, options):
    agree(with_variables(one_operator(op, inputs, outputs, **TANH, **options)))


def test_an_integer_svdf_is_within_a_step_of_litert():
    times = Spec((6, 4), np.int16, 1e-4, data=np.int16(weights(6, 4).data * 4000))
    inputs = [Spec((2, 8), np.int8, 0.02, 5), weights(6, 8, dtype=np.int8, scale=0.004), times]
    inputs += [Spec((3,), np.int32, 2e-8, data=ints(9**7, -(9**7), 0))]
    inputs += [state(2, 24, dtype=np.int16, scale=2e-4)]
    output, relu = Spec((2, 3), np.int8, 0.03, -9), {"fused_activation_function": "RELU"}
    data = with_variables(one_operator("SVDF", inputs, output, rank=2, **relu))
    runs = three_runs(data)
    results = stream(bevel.Session(data, backends=["cpu"]).runner(), runs)
    for actual, expected in zip(results, stream_litert(data, runs), strict=True):
        assert steps_apart(*actual.values(), *expected.values()) <= 1


def started(first):
    """A main graph whose variable `kept` starts as twice `first`."""
    graph, start = Graph("main", {}), Graph("start", {})
    (doubled,) = add_operator(start, "ADD", [first, first], [floats(*first.shape)])
    add_operator(start, "ASSIGN_VARIABLE", [resource(start, "kept"), doubled], [])
    add_operator(graph, "CALL_ONCE", [], [], init_subgraph=start)
    return graph


def accumulate(graph, handle, x, op="ADD"):
    """Gives the old contents. LiteRT lets only a result stored as a scalar change size."""
    (before,) = add_operator(graph, "READ_VARIABLE", [handle], [floats()])
    after = add_operator(graph, op, [before, x], [floats(None, 2)])
    add_operator(graph, "ASSIGN_VARIABLE", [handle, *after], [])
    return before


def running(op="ADD"):
    graph = started(weights(1, 2))
    x = operand(graph, ROW)
    before = accumulate(graph, resource(graph, "kept"), x, op)
    graph.set_outputs(add_operator(graph, "MUL", [before, x], [floats(None, 2)]))
    graph.rename(graph.outputs[0], "y")
    return with_resources(graph)


@pytest.mark.parametrize("op", ["ADD", "CONCATENATION"])
def test_a_variable_carries_over_even_if_it_grows(op):
    agree(running(op))


def test_a_branch_and_a_loop_update_the_variables_that_they_use():
    graph, condition, trip = started(weights(1, 2)), Graph("cond", {}), Graph("trip", {})
    count, _ = operand(condition, COUNT), operand(condition, HANDLE)
    condition.set_outputs(add_operator(condition, "LESS", [count, np.int32(3)], [Spec((), bool)]))
    count, handle = operand(trip, COUNT), operand(trip, HANDLE)
    accumulate(trip, handle, weights(1, 2, seed=4))
    trip.set_outputs([*add_operator(trip, "ADD", [count, np.int32(1)], [COUNT]), handle])
    then, otherwise = Graph("then", {}), Graph("else", {})
    then.add_output(accumulate(then, resource(then, "kept"), operand(then, ROW), "MUL"))
    otherwise.set_outputs(add_operator(otherwise, "NEG", [ROW], [ROW]))
    bodies = {"cond_subgraph": condition, "body_subgraph": trip}
    handle = resource(graph, "kept")
    add_operator(graph, "WHILE", [np.int32(0), handle], [COUNT, HANDLE], **bodies)
    y = add_operator(graph, "IF", [FLAG, ROW], [ROW], then_subgraph=then, else_subgraph=otherwise)
    graph.set_outputs([*y, *add_operator(graph, "READ_VARIABLE", [handle], [ROW])])
    x = np.float32([[0.5, -2]])
    agree(with_resources(graph), [{"x0": np.array([f]), "x1": x} for f in (True, False, True)])


def test_variables_can_take_an_input_an_output_or_each_other():
    graph, start, names = Graph("main", {}), Graph("start", {}), "abcd"
    for seed, name in enumerate(names):
        add_operator(
            start, "ASSIGN_VARIABLE", [resource(start, name), weights(1, 2, seed=seed)], []
        )
    add_operator(graph, "CALL_ONCE", [], [], init_subgraph=start)
    x, handles = operand(graph, ROW), [resource(graph, name) for name in names]
    old = [add_operator(graph, "READ_VARIABLE", [handle], [ROW])[0] for handle in handles]
    (y,) = add_operator(graph, "ADD_N", old, [ROW])
    for handle, new in zip(handles, [x, old[0], y, y], strict=True):
        add_operator(graph, "ASSIGN_VARIABLE", [handle, new], [])
    graph.add_output(y)
    agree(with_resources(graph))


def test_a_case_out_of_range_takes_the_last_branch():
    branches = tuple(one_operator(op, [ROW], ROW) for op in ("NEG", "ABS", "EXP"))
    data = to_bytes(one_operator("STABLEHLO_CASE", [COUNT, ROW], ROW, branch_subgraph=branches))
    agree(data, [{"x0": np.array(n, np.int32), "x1": np.float32([[1, -2]])} for n in (0, 1, 2, -1)])


@pytest.mark.parametrize("data", [running(), running("CONCATENATION"), lstm()], ids=range(3))
def test_each_runner_has_its_own_variables_and_can_reset_them(data, caplog):
    runs = three_runs(data)
    expected = stream_litert(data, runs)
    session = pickle.loads(pickle.dumps(bevel.Session(data)))
    assert [port.name for port in session.inputs] == ["x0"]
    one, other = session.runner(), session.runner()
    assert_close(stream(one, runs[:2])[1], expected[1])
    assert_close(stream(other, runs[:1])[0], expected[0])
    assert_close(stream(one, runs[2:])[0], expected[2])
    one.reset()
    assert_close(stream(one, runs)[2], expected[2])
    with caplog.at_level(logging.WARNING, "bevel"):
        for _ in range(2):
            assert_close(session.run(runs[0]), expected[0])
    assert caplog.text.count("a Runner carries them over") == 1


def test_variables_carry_over_between_invokes_on_bound_arrays():
    data, x, y = running(), np.empty((1, 2), np.float32), np.empty((1, 2), np.float32)
    runs, runner = three_runs(data), bevel.Session(data).runner()
    assert runner.reshape({"x0": (1, 2)}).shapes == {"y": (1, 2)}
    runner.setup({"x0": x}, {"y": y})
    for feeds, expected in zip(runs, stream_litert(data, runs), strict=True):
        x[...] = feeds["x0"]
        assert runner.invoke() == {"y": y}
        assert_close(y, expected["y"])


def test_a_variable_that_nothing_has_assigned_cannot_be_read():
    graph = Graph("main", {})
    graph.set_outputs(add_operator(graph, "READ_VARIABLE", [resource(graph, "kept")], [ROW]))
    with pytest.raises(BevelError, match=r"kept.*before it is first assigned"):
        bevel.Session(with_resources(graph))


def test_a_cut_at_an_output_keeps_the_updates():
    data = running()
    runs, part = three_runs(data), to_bytes(bevel.select(bevel.load(data), outputs="y"))
    assert_close(stream_litert(part, runs)[2], stream_litert(data, runs)[2], tolerance=0)


def test_a_cut_that_leaves_out_an_update_says_so_and_keeps_the_first_contents(caplog):
    data = running()
    part = to_bytes(bevel.select(bevel.load(data), ids="2,5"))
    assert "no longer updates the variable 'variable:kept'" in caplog.text
    runs = three_runs(data)[:1]
    assert_close(stream_litert(part, runs)[0]["y"], stream_litert(data, runs)[0]["y"])


def test_dropping_dead_nodes_keeps_the_updates():
    graph = bevel.load(running()).graph
    count = len(graph)
    graph.drop_dead()
    assert len(graph) == count


def test_a_diff_passes_over_handles():
    subject = Subject(bevel.load(running()))
    comparison = diff(subject, subject, random_feeds(running()))
    assert comparison.agrees and len(comparison.layers) == 3


def test_a_hash_table_maps_words_to_numbers():
    graph, start = Graph("main", {}), Graph("start", {})
    table = {"op": "HASHTABLE", "table_id": 3, "key_dtype": "STRING", "value_dtype": "INT64"}
    entries = np.array(["b", "é", "a", "b"], object), np.int64([1, 2, 3, 4])
    add_operator(start, "HASHTABLE_IMPORT", [resource(start, "", **table), *entries], [])
    add_operator(graph, "CALL_ONCE", [], [], init_subgraph=start)
    handle, numbers = resource(graph, "", **table), Spec((None,), np.int64)
    inputs = [handle, Spec((4,), object), np.int64([-1])]
    found = add_operator(graph, "HASHTABLE_FIND", inputs, [numbers])
    graph.set_outputs([*found, *add_operator(graph, "HASHTABLE_SIZE", [handle], [numbers])])
    data, words = with_resources(graph), np.array(["a", "c", "é", "b"])
    theirs, ours = litert(data, {"x0": words}), Interpreter(model_content=data)
    ours.allocate_tensors()
    ours.set_tensor(ours.get_input_details()[0]["index"], np.char.encode(words))
    ours.invoke()
    for details in theirs.get_output_details():
        np.testing.assert_equal(*(each.get_tensor(details["index"]) for each in (ours, theirs)))
