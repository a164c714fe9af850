"""Convolutions whose groups are too narrow to fill a vector with channels."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bevel
from tests.backends.cpu.products.test_convolution import check, kernels_of, model_of
from tests.support import onnx_bytes, random_floats
from tests.support.guarded import each_target, guarded_session


@each_target
@pytest.mark.parametrize(
    "op, attributes, weights, outputs",
    [
        ("Conv", "strides=[1, 2], pads=[1, 2, 0, 1]", (6, 2, 2, 3), 6),
        ("ConvTranspose", "strides=[2, 2], pads=[1, 1, 0, 0]", (6, 1, 2, 4), 3),
    ],
)
def test_rows_of_any_width(target, op, attributes, weights, outputs):
    model = model_of(op, f"group=3, {attributes}", ("N", 6, "H", "W"), weights, outputs=outputs)
    sizes = [(1, 1, 1), (2, 17, 67), (1, 2, 16), (0, 3, 3), (1, 1, 3000)]
    check(guarded_session(model, target), model, *((n, 6, h, w) for n, h, w in sizes))


@settings(max_examples=12)
@given(st.data(), st.sampled_from(["Conv", "ConvTranspose"]), st.integers(1, 3), st.booleans())
def test_random_narrow_groups(data, op, rank, channels_last):
    def draw(low, high, count=rank):
        return data.draw(st.lists(st.integers(low, high), min_size=count, max_size=count))

    kernel, (members, outputs), group = draw(1, 4), draw(1, 3, 2), 3
    attributes = f"group={group}, strides={draw(1, 3)}, dilations={draw(1, 2)}"
    weights = (group * outputs, members) if op == "Conv" else (group * members, outputs)
    shape = (2, group * members, *draw(7, 8, rank - 1), *draw(9, 40, 1))
    attributes += f", pads={draw(0, 3, 2 * rank)}"
    model = model_of(op, attributes, shape, (*weights, *kernel), "y = Relu(c)", group * outputs)
    if channels_last:
        # A dense Conv leaves its result so.
        first = model_of("Conv", "group=1", shape, (shape[1], shape[1], *[1] * rank)).graph
        first.initializer[0].name = first.node[0].input[1] = "v"
        first.node[0].output[0] = model.graph.node[0].input[0] = "mixed"
        del first.node[0].input[2]
        model.graph.node.insert(0, first.node[0])
        model.graph.initializer.append(first.initializer[0])
    check(guarded_session(model, threads=3), model, shape)


@pytest.mark.parametrize(
    "op, attributes, shape, weights, kernel",
    [
        ("Conv", "group=4, strides=[2, 1]", (1, 4, 40, 1), (8, 1, 5, 1), "planar"),
        ("Conv", "group=2, dilations=[2], pads=[200, 0]", (1, 2, 1500), (2, 1, 87), "planar"),
        ("Conv", "group=2, strides=[3], pads=[4, 30]", (2, 2, 4000), (4, 1, 5), "planar"),
        ("Conv", "group=3, pads=[2, 0, 0, 1, 0, 0]", (1, 3, 9, 12, 13), (3, 1, 5, 1, 1), "planar"),
        ("Conv", "pads=[2, 2, 2, 2]", (1, 1, 9, 70), (1, 1, 5, 5), "planar"),
        ("Conv", "strides=[2, 2], pads=[1, 0, 1, 1]", (2, 3, 8, 131), (2, 3, 3, 3), "planar"),
        ("Conv", "group=3", (2, 6, 87), (9, 2, 87), "dot_products"),
        ("ConvTranspose", "group=2, strides=[3]", (1, 4, 30), (4, 2, 6), "planar"),
        ("ConvTranspose", "dilations=[5, 5]", (2, 8, 6, 7), (8, 40, 3, 3), "add_columns"),
        ("ConvTranspose", "group=2, pads=[0, 1, 2, 0]", (1, 4, 2, 3), (4, 40, 5, 5), "add_columns"),
        ("ConvTranspose", "strides=[1, 1]", (3, 9, 1, 1), (9, 35, 4, 3), "add_columns"),
        (
            "ConvTranspose",
            "pads=[1, 0, 0, 0, 2, 1]",
            (1, 5, 2, 1, 3),
            (5, 17, 4, 5, 4),
            "add_columns",
        ),
        ("ConvTranspose", "group=19, strides=[2, 3]", (2, 19, 4, 1), (19, 1, 3, 2), "add_columns"),
        ("ConvTranspose", "pads=[3, 0, 1, 2]", (1, 64, 22, 22), (64, 64, 3, 3), "winograd"),
    ],
)
def test_other_ways(op, attributes, shape, weights, kernel):
    group = int(attributes.split(",")[0].removeprefix("group=")) if "group" in attributes else 1
    outputs = None if op == "Conv" else weights[1] * group
    model = model_of(op, attributes, shape, weights, "y = Relu(c)", outputs)
    assert kernel in kernels_of(model, shape)
    check(guarded_session(model), model, shape)


def test_a_vast_stride_is_refused_for_its_result_and_packs_nothing():
    text = "g (float[1, 2, H, W] x) => (y) { y = ConvTranspose<strides=[2, 2147483647]>(x, w) }"
    session = bevel.Session(onnx_bytes(text, w=random_floats(2, 2, 2, 2)))
    with pytest.raises(bevel.BevelError, match="BEVEL_MAX_ARENA_BYTES"):
        session.run({"x": random_floats(1, 2, 500, 600)})
