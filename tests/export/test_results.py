"""What exported models compute, against ONNX Runtime and LiteRT."""

import numpy as np
import pytest

import bevel
from benchmarks import feeds
from benchmarks.driver import Refused
from bevel import Graph
from bevel.export.handle import BAD_INPUT, BAD_SHAPE
from tests.support import assert_close, onnx_bytes, random_floats, run_onnxruntime, tflite
from tests.support.exporting import agree, driven


def test_minilm_refuses_bad_feeds_and_then_runs_good_ones(real_model, tmp_path):
    model, unknown_token = real_model("minilm"), feeds.minilm(1, 9)
    unknown_token["input_ids"][0, 4] = 40_000
    uneven = feeds.minilm(2, 19) | {"token_type_ids": np.zeros((2, 10), np.int64)}
    with driven(model, tmp_path) as driver:
        for feed, status, message in [
            (feeds.minilm(1, 600), BAD_SHAPE, r"sequence_length <= 512;.*'input_ids' \[1, 600\]"),
            (unknown_token, BAD_INPUT, r"word_embeddings/Gather.*40000"),
            (uneven, BAD_SHAPE, "dim 1 of 'token_type_ids' to be sequence_length"),
        ]:
            with pytest.raises(Refused, match=message) as refusal:
                driver.run(feed)
            assert refusal.value.status == status
        for feed in (feeds.minilm(1, 9), feeds.minilm(3, 37, padded=True), feeds.minilm(1, 1)):
            assert_close(driver.run(feed), run_onnxruntime(model, feed))


def test_an_input_chooses_the_branch_of_silero(real_model, tmp_path):
    same_shape = feeds.silero(2) | {"input": feeds.silero(2)["input"][:, :300]}
    at_each_rate = [same_shape | {"sr": np.array(rate)} for rate in (8000, 16000)]
    agree(real_model("silero"), tmp_path, feeds.silero(), feeds.silero(3, 8000), *at_each_rate)


def test_loops_and_branches_on_data_run_natively(tmp_path):
    model = onnx_bytes(
        """g (float[N, 3] x, int64 trips) => (float[N, 3] y) {
            y = Loop(trips, , x) <body = body (int64 i, bool going, float[N, 3] s)
                    => (bool more, float[N, 3] next) {
                top = ReduceMax<keepdims = 0>(s)
                more = Less(top, limit)
                big = Greater(top, two)
                next = If(big) <then_branch = t () => (float[N, 3] a) { a = Add(s, two) },
                                else_branch = e () => (float[N, 3] b) { b = Mul(s, two) }>
            }>
        }""",
        limit=np.float32(30),
        two=np.float32(2),
    )
    cases = [(1, 0), (4, 3), (2, 100)]
    agree(model, tmp_path, *({"x": random_floats(n, 3), "trips": np.array(t)} for n, t in cases))


def test_outputs_may_be_inputs_constants_or_follow_from_shapes(tmp_path):
    model = onnx_bytes(
        """g (float[N, M] x, int32[K] unused) => (
                float[N, M] same, int64[2] shape, float[2] root, float16[2] half, bool[2] odd,
                float[3] fixed, float[N, M] scaled) {
            same = Identity(x)
            shape = Shape(x)
            real = Cast<to = 1>(shape)
            root = Sqrt(real)
            half = Cast<to = 10>(shape)
            rest = Mod(shape, two)
            odd = Cast<to = 9>(rest)
            fixed = Neg(row)
            first = Gather(root, zero)
            scaled = Mul(x, first)
        }""",
        two=np.int64(2),
        zero=np.int64(0),
        row=random_floats(3),
    )
    shapes = [(3, 2), (2, 2051), (0, 5)]
    given = ({"x": random_floats(*shape), "unused": np.int32([1])} for shape in shapes)
    agree(model, tmp_path, *given)


def test_sizes_that_need_variants_of_their_own_are_served(tmp_path):
    """A dim of 1 is squeezed or broadcast, and the two dims that are named A need not be equal."""
    model = onnx_bytes(
        """g (float[N, C] x, float[M, 2] b, float[A, A] sloppy) => (float[] y, float[] z) {
            sum = Add(x, b)
            y = Squeeze(sum)
            z = Neg(sloppy)
        }"""
    )
    sizes = [(3, 3, 2, 2), (1, 1, 2, 2), (4, 1, 2, 2), (1, 4, 2, 2), (3, 3, 2, 5), (1, 1, 2, 5)]
    given = (
        {"x": random_floats(n, 2), "b": random_floats(m, 2), "sloppy": random_floats(a, b)}
        for n, m, a, b in sizes
    )
    agree(model, tmp_path, *given)


def test_sizes_on_either_side_of_a_guard_are_served(tmp_path):
    """At 6 the pool's window no longer fits, and at 224 the Resize has nothing to do."""
    model = onnx_bytes(
        """g (float[1, 1, H, 2] x) => (float[] pooled, float[] resized) {
            pooled = MaxPool<kernel_shape = [7, 1], strides = [3, 1]>(x)
            resized = Resize<mode = "nearest", coordinate_transformation_mode =
                             "tf_half_pixel_for_nn", nearest_mode = "ceil">(x, none, none, sizes)
        }""",
        opset=11,
        none=np.float32([]),
        sizes=np.array([1, 1, 224, 2]),
    )
    agree(model, tmp_path, *({"x": random_floats(1, 1, h, 2)} for h in (30, 7, 6, 224, 300)))


def test_a_handle_carries_variables_from_run_to_run(tmp_path):
    """One takes the input, and another takes the first one's old contents."""
    graph, start, row = Graph("main", {}), Graph("start", {}), tflite.floats(1, 2)
    add = tflite.add_operator
    for seed, name in enumerate("ab"):
        first = tflite.weights(1, 2, seed=seed)
        add(start, "ASSIGN_VARIABLE", [tflite.resource(start, name), first], [])
    add(graph, "CALL_ONCE", [], [], init_subgraph=start)
    x, handles = tflite.operand(graph, row), [tflite.resource(graph, name) for name in "ab"]
    old = [add(graph, "READ_VARIABLE", [handle], [row])[0] for handle in handles]
    graph.set_outputs(add(graph, "SUB", old, [row]))
    for handle, new in zip(handles, [x, old[0]], strict=True):
        add(graph, "ASSIGN_VARIABLE", [handle, new], [])
    data = tflite.with_resources(graph)
    runs = [tflite.random_feeds(data, seed=seed) for seed in range(4)]
    with driven(data, tmp_path) as driver:
        assert_close(list(map(driver.run, runs)), list(tflite.stream_litert(data, runs)))


def test_a_seeded_node_draws_as_it_does_in_a_session(tmp_path):
    model = onnx_bytes("g (float[N] x) => (float[N] y) { y = RandomNormalLike<seed = 3.0>(x) }")
    session, feed = bevel.Session(model), {"x": random_floats(9)}
    with driven(model, tmp_path) as driver:
        draws = [driver.run(feed) for _ in range(2)]
    assert_close(draws, [session.run(feed) for _ in range(2)], tolerance=0)
    assert not np.array_equal(draws[0]["y"], draws[1]["y"])
