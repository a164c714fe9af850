"""Lowering whole models: control flow, state, resizing, refusals and real files."""

from pathlib import Path

import numpy as np
import pytest

import bevel
from bevel import BevelError, Graph
from bevel.passes.tflite.builder import LOWERINGS
from tests.support import assert_close
from tests.support.tflite import (
    Spec,
    add_operator,
    floats,
    ints,
    lstm,
    one_operator,
    operand,
    random_array,
    random_feeds,
    run_litert,
    steps_apart,
    to_bytes,
    weights,
)

COUNT, FLAG, ROWS = Spec((), np.int32), Spec((1,), bool), floats(None, 3)


def run(data, feeds):
    return bevel.Session(data, threads=1, backends=["cpu"]).run(feeds)


@pytest.mark.parametrize("name", ["face", "hand", "selfie", "pose"])
def test_mediapipe_models_match_litert(name, real_model):
    data = real_model(name).read_bytes()
    feeds = {k: np.abs(np.tanh(x)) for k, x in random_feeds(data).items()}
    as_circle = to_bytes(bevel.load(data), "circle") if name in ("face", "selfie") else data
    assert_close(run(as_circle, feeds), run_litert(data, feeds, reference=False), tolerance=1e-3)


def branching():
    branches = [one_operator(op, [ROWS, ROWS], ROWS) for op in ("ADD", "MUL")]
    graph = Graph("main", {})
    x = operand(graph, ROWS)
    options = dict(zip(("then_subgraph", "else_subgraph"), branches, strict=True))
    (y,) = add_operator(graph, "IF", [FLAG, x, x], [ROWS], **options)
    graph.set_outputs(add_operator(graph, "NEG", [y], [ROWS]))
    return to_bytes(graph)


@pytest.mark.parametrize("condition", [True, False])
def test_if_takes_one_branch_whole_or_cut_out(condition):
    feeds = {"x0": random_array((2, 3), np.float32), "x1": np.array([condition])}
    expected = run_litert(branching(), feeds)
    assert_close(run(branching(), feeds), expected)
    (part,) = run_litert(to_bytes(bevel.select(bevel.load(branching()), ids="0")), feeds).values()
    assert_close(-part, *expected.values())


@pytest.mark.parametrize("trips", [0, 3])
def test_while_tests_before_each_trip_and_lets_state_grow(trips):
    condition, body = Graph("cond", {}), Graph("body", {})
    count, _ = operand(condition, COUNT), operand(condition, ROWS)
    condition.set_outputs(
        add_operator(condition, "GREATER", [count, np.int32(0)], [Spec((), bool)])
    )
    count, rows = operand(body, COUNT), operand(body, ROWS)
    fewer = add_operator(body, "SUB", [count, np.int32(1)], [COUNT])
    body.set_outputs(fewer + add_operator(body, "CONCATENATION", [rows, weights(1, 3)], [ROWS]))
    options = {"cond_subgraph": condition, "body_subgraph": body}
    data = to_bytes(one_operator("WHILE", [COUNT, ROWS], [COUNT, ROWS], **options))
    feeds = {"x0": np.array(trips, np.int32), "x1": random_array((2, 3), np.float32)}
    assert_close(run(data, feeds), run_litert(data, feeds))


@pytest.mark.parametrize(
    "options",
    [
        {"cell_clip": 10.0},
        {"cell_clip": 0.4, "time_major": True, "extras": "peephole"},
        {"proj_clip": 0.3, "extras": "coupled projection"},
        {"extras": "norm"},
        {"extras": "diagonal", "diagonal_recurrent_tensors": True},
    ],
)
def test_sequence_lstm_matches_litert(options):
    data = lstm(**options)
    feeds = random_feeds(data)
    assert_close(run(data, feeds), run_litert(data, feeds))


def test_circle_normalizations_follow_their_definitions():
    gamma, beta = weights(4, seed=1), weights(4, seed=2)
    x = random_array((2, 3, 5, 4), np.float32)
    centred = x - x.mean((1, 2), keepdims=True)
    instance = centred / np.sqrt(x.var((1, 2), keepdims=True) + 0.25) * gamma.data + beta.data
    rms = x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.25) * gamma.data
    for op, parameters, expected in [
        ("circle.INSTANCE_NORM", [gamma, beta], instance),
        ("circle.RMS_NORM", [gamma], rms),
    ]:
        graph = one_operator(op, [Spec(x.shape), *parameters], Spec(x.shape), epsilon=0.25)
        assert_close(*run(to_bytes(graph, "circle"), {"x0": x}).values(), expected)


@pytest.mark.parametrize("scale", [0.1, np.linspace(0.1, 0.2, 5)], ids=["tensor", "channel"])
def test_a_dynamic_range_layer_quantizes_each_row_as_litert_does(scale):
    stored = weights(5, 8, dtype=np.int8, scale=scale, axis=0 if np.ndim(scale) else None)
    inputs, options = [floats(None, 8), stored, weights(5)], {"asymmetric_quantize_inputs": True}
    data = to_bytes(one_operator("FULLY_CONNECTED", inputs, floats(None, 5), **options))
    feeds = {"x0": random_array((4, 8), np.float32) * np.float32([[1], [0], [5], [0.1]])}
    assert_close(run(data, feeds), run_litert(data, feeds), tolerance=1e-5)


def test_a_dynamic_range_convolution_quantizes_each_image_as_litert_does():
    stored = weights(5, 3, 3, 8, dtype=np.int8, scale=np.linspace(0.1, 0.2, 5), axis=0)
    inputs, options = [floats(None, 4, 5, 8), stored, weights(5)], {"stride_h": 2, "stride_w": 1}
    data = to_bytes(one_operator("CONV_2D", inputs, floats(None, 2, 5, 5), **options))
    feeds = {"x0": random_array((2, 4, 5, 8), np.float32) + np.float32([0, 2]).reshape(2, 1, 1, 1)}
    assert_close(run(data, feeds), run_litert(data, feeds), tolerance=1e-5)


def test_int8_weights_behind_a_dequantize_run_in_floats():
    graph, stored = Graph("main", {}), weights(5, 8, dtype=np.int8, scale=0.1)
    (w,) = add_operator(graph, "DEQUANTIZE", [stored], [floats(5, 8)])
    graph.set_outputs(add_operator(graph, "FULLY_CONNECTED", [floats(3, 8), w], [floats(3, 5)]))
    feeds = random_feeds(data := to_bytes(graph))
    assert_close(run(data, feeds), run_litert(data, feeds), tolerance=1e-5)


def int8_network():
    """A convolution, an inverted residual block with a hard swish, and a classifier."""
    graph, image = Graph("main", {}), (None, 6, 5)

    def add(op, inputs, shape, scale=0.05, zero_point=-9, **options):
        output = Spec(shape, np.int8, scale, zero_point)
        return add_operator(graph, op, inputs, [output], **options)[0]

    def layer(op, x, shape, filters, axis=0, **options):
        scales = np.linspace(0.5, 1, shape[-1]) / 70 / np.sqrt(np.prod(filters) / shape[-1])
        w = weights(*filters, dtype=np.int8, scale=scales, axis=axis, seed=len(graph))
        steps = np.arange(shape[-1], dtype=np.int32) * 50
        bias = Spec(steps.shape, np.int32, 0.05 * scales, 0, 0, steps)
        return add(op, [x, w, bias], shape, **options)

    one, two = ({"stride_h": n, "stride_w": n} for n in (1, 2))
    x = Spec((None, 12, 10, 3), np.int8, 0.05, 3)
    x = layer("CONV_2D", x, (*image, 8), (8, 3, 3, 3), **two)
    y = layer("CONV_2D", x, (*image, 24), (24, 1, 1, 8), fused_activation_function="RELU6", **one)
    y = layer("DEPTHWISE_CONV_2D", y, (*image, 24), (1, 3, 3, 24), axis=3, **one)
    y = layer("CONV_2D", add("HARD_SWISH", [y], (*image, 24)), (*image, 8), (8, 1, 1, 24), **one)
    y = add("MEAN", [add("ADD", [x, y], (*image, 8)), ints(1, 2)], (None, 8))
    y = layer("FULLY_CONNECTED", y, (None, 4), (4, 8))
    graph.add_output(add("SOFTMAX", [y], (None, 4), 1 / 256, -128, beta=1.0))
    return to_bytes(graph)


def test_an_int8_network_as_circle_is_as_close_to_the_reference_as_xnnpack():
    data = int8_network()
    session = bevel.Session(to_bytes(bevel.load(data), "circle"), backends=["cpu"])
    for batch in (1, 5):
        feeds = random_feeds(data, batch)
        (exact,), (peer,) = (run_litert(data, feeds, reference=r).values() for r in (True, False))
        assert len(np.unique(exact)) > 2
        assert steps_apart(*session.run(feeds).values(), exact) <= steps_apart(peer, exact) + 2


def test_every_unsupported_operator_is_listed_at_once():
    graph, x = Graph("main", {}), floats(4)
    for op in ("tflite.custom.Mine", "RELU", "SKIP_GRAM", "SKIP_GRAM", "LSH_PROJECTION"):
        (x,) = add_operator(graph, op, [x], [floats(4)])
    graph.add_output(x)
    with pytest.raises(
        BevelError, match=r"(?s)custom operator Mine.*SKIP_GRAM.*1 more.*LSH_PROJECTION"
    ) as error:
        bevel.Session(to_bytes(graph))
    assert "RELU" not in str(error.value)


@pytest.mark.parametrize(
    ("length", "scale", "complaint"), [(4, 0.2, "quantization"), (5, 0.1, "SPLIT")]
)
def test_a_split_that_is_uneven_or_rescales_is_refused(length, scale, complaint):
    pieces = [Spec((2,), np.int8, 0.1), Spec((2,), np.int8, scale)]
    inputs = [np.int32(0), Spec((length,), np.int8, 0.1)]
    with pytest.raises(BevelError, match=complaint):
        bevel.Session(to_bytes(one_operator("SPLIT", inputs, pieces, num_splits=2)))


def test_the_manual_lists_every_operator_that_runs():
    page = (Path(__file__).parents[3] / "docs/formats.md").read_text()
    assert [op for op in LOWERINGS if f"`{op.rpartition('.')[2]}`" not in page] == []
