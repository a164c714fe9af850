import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bevel
from tests.support import assert_close, onnx_model, random_floats, run_onnxruntime
from tests.support.guarded import each_target, guarded_session

SQUARE = "pads=[1, 1, 1, 1]"


def model_of(op, attributes, shape, weights, after="y = Identity(c)", outputs=None, **constants):
    dims = ", ".join(map(str, shape))
    text = f"g (float[{dims}] x) => (y) {{ c = {op}<{attributes}>(x, w, b) {after} }}"
    w, b = random_floats(*weights), random_floats(outputs or weights[0])
    return onnx_model(text, w=w, b=b, **constants)


def check(session, model, *shapes):
    for shape in shapes:
        feeds = {"x": random_floats(*shape)}
        assert_close(session.run(feeds), run_onnxruntime(model, feeds), 2e-5)


def kernels_of(model, shape):
    session = bevel.Session(model.SerializeToString(), backends=["cpu"])
    return [timing.name for timing in session.profile({"x": random_floats(*shape)}, runs=1).timings]


@each_target
@pytest.mark.parametrize(
    "attributes, channels, weights",
    [
        ("group=1", 17, (33, 17, 1, 1)),
        ("strides=[2, 2], pads=[3, 3, 3, 3]", 3, (17, 3, 7, 7)),
        ('strides=[2, 1], auto_pad="SAME_LOWER", group=2', 8, (6, 4, 2, 3)),
        ("group=4, dilations=[2, 1], pads=[2, 0, 2, 1]", 4, (8, 1, 3, 2)),
        (f"group=33, {SQUARE}", 33, (33, 1, 3, 3)),
        ('group=16, strides=[2, 2], auto_pad="SAME_UPPER"', 16, (16, 1, 5, 5)),
        ("group=17, dilations=[3, 2], pads=[7, 1, 4, 5]", 17, (17, 1, 3, 3)),
        (f"group=5, {SQUARE}", 20, (20, 4, 3, 3)),
        ("group=9, strides=[2, 2], pads=[1, 0, 0, 2]", 18, (18, 2, 2, 3)),
        (SQUARE, 65, (81, 65, 3, 3)),
    ],
)
def test_images_of_any_size(target, attributes, channels, weights):
    model = model_of("Conv", attributes, ("N", channels, "H", "W"), weights, "y = Relu(c)")
    sizes = [(1, 1, 1), (2, 17, 33), (1, 2, 5), (0, 3, 3)]
    check(guarded_session(model, target), model, *((n, channels, h, w) for n, h, w in sizes))


@pytest.mark.parametrize(
    "attributes, weights, image",
    [
        (SQUARE, (64, 64, 3, 3), (19, 22)),
        ("pads=[2, 0, 1, 3], dilations=[2, 3]", (64, 64, 3, 3), (30, 37)),
        ("pads=[0, 2, 0, 2]", (128, 128, 1, 5), (9, 33)),
        ("pads=[6, 6], dilations=[3]", (128, 128, 5), (333,)),
        ("pads=[1, 1]", (130, 130, 3), (257,)),
    ],
)
@pytest.mark.parametrize("threads", [1, 7])
def test_winograd_with_a_residual_and_a_formula(attributes, weights, image, threads):
    shape = (2, weights[1], *image)
    after = "s = Add(c, r) t = Mul(s, r) y = LeakyRelu(t)"
    feeds = {"x": random_floats(*shape)}
    result = run_onnxruntime(model_of("Conv", attributes, shape, weights), feeds)["y"]
    model = model_of("Conv", attributes, shape, weights, after, r=random_floats(*result.shape))
    assert "winograd" in kernels_of(model, shape)
    check(guarded_session(model, threads=threads), model, shape)


@pytest.mark.parametrize(
    "attributes, weights, image",
    [
        (SQUARE, (68, 66, 3, 3), (19, 22)),
        ("pads=[6, 6], dilations=[3]", (128, 128, 5), (333,)),
    ],
)
def test_winograd_keeps_nan_and_huge_numbers_within_their_windows(attributes, weights, image):
    shape, random = (2, weights[1], *image), np.random.default_rng(0)
    model = model_of(
        "Conv", attributes, shape, weights, "s = Add(c, r) y = Neg(s)", r=np.float32(1)
    )
    assert "winograd" in kernels_of(model, shape)
    session = guarded_session(model)
    for poison in (np.nan, np.inf, -np.inf, 1e30):
        x = random_floats(*shape)
        x.flat[[0, -1, *random.integers(x.size, size=12)]] = poison
        expected = run_onnxruntime(model, {"x": x})["y"]
        np.testing.assert_allclose(session.run({"x": x})["y"], expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("tap", [1, 1 / 9, np.outer([0.27, 0.46, 0.27], [0.27, 0.46, 0.27])])
def test_a_mask_convolved_by_a_designed_filter_has_exact_zeros(tap):
    text = f"g (float[1, 64, 20, 20] x) => (y) {{ y = Conv<{SQUARE}>(x, w) }}"
    model = onnx_model(text, w=np.full((64, 64, 3, 3), tap, "f"))
    x = (random_floats(1, 64, 20, 20) > 0).astype("f")
    x[..., 3:10, 6:13] = 0
    y = guarded_session(model).run({"x": x})["y"]
    assert not y[..., 4:9, 7:12].any()
    assert_close(y, run_onnxruntime(model, {"x": x})["y"], 0 if np.all(tap == 1) else 1e-5)


@pytest.mark.parametrize("width", [1, 3, 7, 14, 35, 600])
def test_depthwise_rows_of_a_fixed_width_with_a_residual(width):
    shape, after = (1, 24, 3, width), "s = Add(c, x) y = HardSwish(s)"
    model = model_of("Conv", f"group=24, {SQUARE}", shape, (24, 1, 3, 3), after)
    check(guarded_session(model), model, shape)


@pytest.mark.parametrize("op, weights", [("Conv", (6, 2, 3)), ("ConvTranspose", (4, 3, 3))])
def test_weights_that_are_inputs(op, weights):
    text = f"""g (float[1, 4, 9] x, float{list(weights)} w, float[6] b) => (y) {{
        y = {op}<group=2, strides=[2], dilations=[2], pads=[1, 2]>(x, w, b) }}"""
    feeds = {"x": random_floats(1, 4, 9), "w": random_floats(*weights), "b": random_floats(6)}
    model = onnx_model(text)
    assert_close(guarded_session(model).run(feeds), run_onnxruntime(model, feeds), 1e-5)


@each_target
def test_upsampling_by_a_transposed_convolution(target):
    shape = ("N", 17, "H", "W")
    model = model_of("ConvTranspose", "strides=[2, 2]", shape, (17, 5, 2, 2), "y = Tanh(c)", 5)
    check(guarded_session(model, target), model, (1, 17, 1, 1), (2, 17, 17, 33))


@settings(max_examples=40)
@given(st.data(), st.sampled_from(["Conv", "ConvTranspose"]), st.integers(1, 3), st.integers(1, 3))
def test_random_windows(data, op, rank, group):
    def draw(low, high, count=rank):
        return data.draw(st.lists(st.integers(low, high), min_size=count, max_size=count))

    kernel, strides, dilations, (inputs, outputs) = (
        draw(1, 3),
        draw(1, 3),
        draw(1, 2),
        draw(1, 4, 2),
    )
    attributes = f"group={group}, strides={strides}, dilations={dilations}"
    attributes += f", pads={draw(0, 2, 2 * rank)}"
    weights = (outputs * group, inputs, *kernel)
    if op == "ConvTranspose":
        attributes += f", output_padding={(np.array(draw(0, 2)) % strides).tolist()}"
        weights = (inputs * group, outputs, *kernel)
    shape = (2, inputs * group, *draw(5, 7))
    model = model_of(op, attributes, shape, weights, outputs=outputs * group)
    check(guarded_session(model), model, shape)


@pytest.mark.parametrize("poison", [np.nan, np.inf])
@pytest.mark.parametrize(
    "attributes, weights",
    [
        ("strides=[2, 2], pads=[1, 1, 0, 0]", (4, 5, 3, 3)),
        ("strides=[3, 4], dilations=[2, 6]", (4, 5, 4, 3)),
        ("strides=[5, 1], dilations=[1, 2], group=4", (4, 1, 2, 3)),
    ],
)
def test_a_transposed_convolution_keeps_nan_within_its_window(attributes, weights, poison):
    x, outputs = random_floats(1, 4, 6, 7), 4 if "group" in attributes else 5
    x[0, 1, 2, 3] = x[0, 0, 5, 6] = poison
    model = model_of("ConvTranspose", attributes, x.shape, weights, "y = Neg(c)", outputs)
    assert_close(guarded_session(model).run({"x": x}), run_onnxruntime(model, {"x": x}), 1e-5)


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize("strides", [[1, 1], [2, 3]])
def test_a_transposed_convolution_of_nothing_gives_the_bias(backend, strides):
    model = model_of("ConvTranspose", f"strides={strides}", (1, 2, "H", "W"), (2, 2, 3, 4))
    session = bevel.Session(model.SerializeToString(), backends=[backend])
    check(session, model, (1, 2, 0, 3), (1, 2, 3, 0), (1, 2, 0, 0), (1, 2, 2, 2))


def test_results_go_straight_into_a_concat_and_between_the_next_margins():
    after = f"""d = Conv(x, v) e = Sigmoid(d) j = Concat<axis=1>(c, e)
        k = Conv<strides=[2, 2], {SQUARE}>(j, u) y = ReduceMax(k)"""
    shape, others = (2, 4, 9, 11), {"v": random_floats(8, 4, 1, 1), "u": random_floats(5, 24, 3, 3)}
    model = model_of("Conv", "group=1", shape, (16, 4, 1, 1), after, **others)
    check(guarded_session(model), model, shape)
    assert kernels_of(model, shape).count("copy") == 4, "one for each margin"


@pytest.mark.parametrize(
    "op, weights, after",
    [
        ("ConvTranspose", (160, 128, 2, 2), "y = Relu(c)"),
        ("Conv", (256, 160, 2, 2), "s = Add(c, r) t = Mul(s, g) y = Less(t, r)"),
    ],
)
def test_large_weights_with_rows_that_are_not_evenly_spaced(op, weights, after):
    shape, outputs = (2, 160, 4, 6), weights[op == "ConvTranspose"]
    others = {"r": random_floats(256, 2, 1), "g": random_floats(2, 256, 1, 1)}
    model = model_of(op, "strides=[2, 2]", shape, weights, after, outputs, **others)
    check(guarded_session(model), model, shape)


@pytest.mark.parametrize("channels, members", [(3, 1), (43, 1), (44, 2)])
def test_many_threads_share_the_channels_of_fed_depthwise_filters(channels, members):
    model = onnx_model(
        f"""g (float[1, 2, 9, {channels}] x, float[{channels}, {members}, 3, 3] w) => (y) {{
        t = Transpose<perm=[0, 3, 1, 2]>(x)
        c = Conv<group={channels // members}, {SQUARE}>(t, w, b) y = Tanh(c) }}""",
        b=random_floats(channels),
    )
    feeds = {"x": random_floats(1, 2, 9, channels), "w": random_floats(channels, members, 3, 3)}
    assert_close(guarded_session(model, threads=16).run(feeds), run_onnxruntime(model, feeds), 2e-5)
