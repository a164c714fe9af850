"""An operator means one thing: fed or folded, on `cpu` or on `reference`."""

import numpy as np
import pytest

from bevel import BevelError, Session, optimize
from tests.support import assert_close, onnx_bytes, onnx_model, random_floats, run_onnxruntime

TYPES = {"float32": "float", "float64": "double", "object": "string"}
IMAGE, ROW = random_floats(1, 3, 6, 7), random_floats(1, 9, 1, 2)
GREATEST = np.int64([2**63 - 1])


def strings(*texts):
    return np.array(texts, object)


def half(*shape):
    return random_floats(*shape).astype(np.float16)


def agrees(body, opset, x, tolerance=1e-5, **constants):
    """Holds every way of computing `y` against ONNX Runtime, with `x` fixed, free and constant."""
    dtype = TYPES.get(x.dtype.name, x.dtype.name)
    fixed, free = (
        onnx_bytes(f"g ({dtype}[{','.join(dims)}] x) => (y) {{ {body} }}", opset, **constants)
        for dims in (map(str, x.shape), "abcde"[: x.ndim])
    )
    folded = onnx_bytes(f"g () => (y) {{ {body} }}", opset, x=x, **constants)
    expected = run_onnxruntime(fixed, {"x": x})
    for session, feeds in (
        (Session(fixed), {"x": x}),
        (Session(free), {"x": x}),
        (Session(fixed, backends=["reference"]), {"x": x}),
        (Session(folded), {}),
        (Session(optimize(folded)), {}),
    ):
        assert_close(session.run(feeds), expected, tolerance)


@pytest.mark.parametrize(
    "attributes",
    [
        "kernel_shape=[3,3], pads=[1,1,1,1]",
        "kernel_shape=[3,2], pads=[1,0,1,1], dilations=[2,2]",
        "kernel_shape=[2,2], dilations=[2,3]",
    ],
)
def test_an_average_does_not_count_what_overhangs_the_padding(attributes):
    options = "ceil_mode=1, count_include_pad=1, strides=[2,2]"
    agrees(f"y = AveragePool<{options}, {attributes}>(x)", 19, IMAGE)


@pytest.mark.parametrize("opset", [11, 19])
@pytest.mark.parametrize(
    "op", ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1, ", "LpPool<"]
)
@pytest.mark.parametrize("x", [ROW, ROW[:, :1]], ids=["wide", "narrow"])
def test_a_pools_window_may_be_larger_than_its_input(op, opset, x):
    agrees(f"y = {op}kernel_shape=[2,3], strides=[2,2]>(x)", opset, x)


def test_a_pool_that_fits_nowhere_is_empty_or_refused():
    agrees("y = MaxPool<kernel_shape=[1,3]>(x)", 12, ROW)
    model = onnx_bytes("g (float[1,9,1,W] x) => (y) { y = MaxPool<kernel_shape=[1,4]>(x) }")
    with pytest.raises(BevelError, match="too small for a window"):
        Session(model).run({"x": ROW})


def test_one_session_pools_inputs_on_both_sides_of_the_windows_size():
    text = "g (float[1,9,H,4] x) => (y) { y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x) }"
    session = Session(onnx_bytes(text))
    for height in (4, 1, 3, 1):
        feeds = {"x": random_floats(1, 9, height, 4)}
        assert_close(session.run(feeds), run_onnxruntime(onnx_model(text), feeds))


@pytest.mark.parametrize("pool", ["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1,"])
@pytest.mark.parametrize("kernel", ["[2,2]", "[2,8]"])
def test_bytes_are_pooled_at_an_opset_whose_pools_take_none(pool, kernel):
    body = f"d = DequantizeLinear(x, s, z) y = {pool} kernel_shape={kernel}, strides=[2,2]>(d)"
    agrees(body, 11, (np.abs(IMAGE) * 50).astype(np.uint8), s=np.float32(0.5), z=np.uint8(3))


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize_by_a_scale_that_float32_rounds(mode):
    x, by = random_floats(1, 2, 10, 10), np.float32([1, 1, 0.7, 0.7])
    agrees(f'y = Resize<mode="{mode}">(x, , by)', 17, x, by=by)


@pytest.mark.parametrize(
    ("body", "opset", "by"),
    [
        ('y = Resize<mode="linear">(x, , by)', 19, [1, 1, 1.1, 1.1]),
        ('y = Resize<mode="linear", antialias=1>(x, , by)', 19, [1, 1, 1.1, 0.6]),
        ('y = Resize<mode="linear">(x, , by)', 19, [1, 1, 1.1, 0.6]),
        ("y = Resize(x, by)", 10, [1, 1, 1.1, 1.1]),
        ("y = Resize(x, by)", 10, [1, 1, 1.1, 0.6]),
    ],
)
def test_resize_by_a_scale_too_slight_to_change_a_size(body, opset, by):
    agrees(body, opset, IMAGE, by=np.float32(by))


def test_resize_leaves_alone_an_axis_whose_fed_scale_is_one():
    options = 'mode="linear", coordinate_transformation_mode="tf_half_pixel_for_nn"'
    text = f"g (float[1,3,6,7] x, float[4] by) => (y) {{ y = Resize<{options}>(x, roi, by) }}"
    model, feeds = onnx_bytes(text, 12, roi=np.float32([])), {"by": np.float32([1, 1, 1, 3])}
    feeds["x"] = IMAGE
    assert_close(Session(model).run(feeds), run_onnxruntime(model, feeds))


@pytest.mark.parametrize("height", [1, 5])
def test_deformable_convolution(height):
    counts, x = ((height + 1) // 2, 4), random_floats(2, 6, height, 5)
    constants = {"w": random_floats(4, 3, 3, 2), "b": random_floats(4)}
    constants |= {"by": random_floats(2, 36, *counts), "mask": random_floats(2, 18, *counts)}
    options = "group=2, offset_group=3, strides=[2,1], dilations=[1,2], pads=[1,0,1,1]"
    agrees(f"y = DeformConv<{options}>(x, w, by, b, mask)", 19, x, **constants)


@pytest.mark.parametrize("zero", [np.uint8(10), np.int8(-3), np.int16(7), np.uint16(7)])
def test_quantizing_saturates(zero):
    x = np.float32([3e9, -3e9, 1e6, 2.5, np.inf, -np.inf, np.nan])
    agrees("y = QuantizeLinear(x, s, z)", 21, x, s=np.float32(1), z=zero)


@pytest.mark.parametrize("alpha", [-1.5, 0.5])
def test_celu(alpha):
    agrees(f"y = Celu<alpha={alpha}>(x)", 12, IMAGE)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64, np.float32])
def test_shrink_keeps_the_fractions_of_its_attributes(dtype):
    x = np.array([-9, -2, 0, 1, 2, 90]).astype(dtype)
    agrees("y = Shrink<bias=1.5, lambd=1.5>(x)", 19, x)


def test_integers_at_their_edges():
    agrees("y = Pow(x, e)", 15, np.int32([1, -1, 2, 7, -3]), e=np.int32([-2, -3, -1, 11, 0]))
    agrees("y = ReduceLogSumExp<axes=[1]>(x)", 13, np.int32([[1, 2, 3], [500, 500, 500]]))
    agrees("y = Cast<to=12>(x)", 13, np.float32([-1, 3e9, 5e9]))


@pytest.mark.parametrize(
    "body",
    [
        "y = Gelu(x)",
        "y = PRelu(x, x)",
        "y = ArgMax<axis=2>(x)",
        "y, places = TopK(x, three)",
        "y = MaxPool<kernel_shape=[2]>(x)",
        'y = ScatterElements<axis=2, reduction="max">(x, where, x)',
    ],
)
def test_what_is_not_finite_folds_as_it_runs(body):
    x = np.tile(np.float32([np.nan, 1, -np.inf, 0, np.inf, -2]), (1, 9, 1))
    constants = {"three": np.int64([3]), "where": np.arange(x.size).reshape(x.shape) % 2}
    fed = Session(onnx_bytes(f"g (float[1,9,6] x) => (y) {{ {body} }}", **constants))
    folded = Session(onnx_bytes(f"g () => (y) {{ {body} }}", x=x, **constants))
    assert_close(folded.run({}), fed.run({"x": x}))


@pytest.mark.parametrize("end", [GREATEST, np.int64([2**31 - 1]), GREATEST - 1])
def test_a_backward_slice_to_the_greatest_integer_reaches_the_start(end):
    constants = {"start": np.int64([-2]), "axis": np.int64([3]), "step": np.int64([-2])}
    agrees("y = Slice(x, start, end, axis, step)", 13, IMAGE, end=end, **constants)
    text = "g (float[1,3,6,W] x, int64[1] end) => (y) { y = Slice(x, start, end, axis, step) }"
    session = Session(model := onnx_bytes(text, **constants))
    for given in (np.int64([1]), end):
        feeds = {"x": IMAGE, "end": given}
        assert_close(session.run(feeds), run_onnxruntime(model, feeds))


@pytest.mark.parametrize("to", [1, 2, 6, 7, 9, 10, 11])
def test_strings_cast_to_numbers(to):
    agrees(f"y = Cast<to={to}>(x)", 13, strings("0", "1", "0.0", "0.5", " 7", "-3.7", "300"))


def test_a_string_that_is_no_number_is_named():
    session = Session(onnx_bytes("g (string[1] x) => (y) { y = Cast<to=9>(x) }"))
    with pytest.raises(BevelError, match=r"Cast.*'true' is not a number"):
        session.run({"x": strings("true")})


@pytest.mark.parametrize(
    "x",
    [
        np.float32([1, 0.1, 1e10, 1e-7, np.inf, -np.inf, np.nan, 123456789]),
        np.float64([1 / 3]),
        np.array([True, False]),
        np.int64([-3, 2**63 - 1]),
    ],
)
def test_numbers_cast_to_strings(x):
    agrees("y = Cast<to=8>(x)", 13, x)


@pytest.mark.parametrize("action", ["NONE", "LOWER", "UPPER"])
@pytest.mark.parametrize("sensitive", [0, 1])
def test_a_stop_word_is_a_whole_string_and_accents_stay(action, sensitive):
    options = f'case_change_action="{action}", is_case_sensitive={sensitive}, locale="C.UTF-8"'
    x = strings("The", "the", "the cat", "", "Été", "ß")
    agrees(f'y = StringNormalizer<{options}, stopwords=["the"]>(x)', 10, x)


def test_float16_layer_normalization_before_onnx_defined_it():
    agrees("y = LayerNormalization(x, s, s)", 14, half(2, 3, 8), 2e-3, s=half(8))


def test_the_indices_of_float16_are_integers():
    agrees("y = NonZero(x)", 17, np.maximum(half(3000), 0))


def test_float16_is_sampled_at_float32_coordinates():
    x, grid = half(1, 1, 4, 300), np.tanh(half(1, 4, 8, 2))
    agrees("y = GridSample<align_corners=1>(x, grid)", 22, x, 1e-3, grid=grid)


def test_float16_that_falls_back_is_computed_in_float32():
    body = "big = Mul(x, x) d = Det(big) y = Sqrt(d)"
    x = np.float16([[30, 0], [0, 20]])
    model = onnx_bytes(f"g (float16[2,2] x) => (y) {{ {body} }}")
    assert Session(model).run({"x": x})["y"] == np.float16(600)


def test_a_run_of_float16_constants_is_folded_in_float32():
    text = "g () => (y) { big = Mul(x, x) turned = Transpose(big) y = Sqrt(turned) }"
    for x in (np.float16([[300, 2]]), np.full((20, 20), 300, np.float16)):
        assert_close(Session(onnx_bytes(text, x=x)).run({})["y"], x.T, 0)
    cast = onnx_bytes("g () => (y) { big = Mul(x, x) y = Cast<to=1>(big) }", x=np.float16([300]))
    assert Session(cast).run({})["y"] == 90000
