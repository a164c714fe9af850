"""What only a feed decides, and the ends of the types' ranges, against LiteRT."""

import ml_dtypes
import numpy as np
import pytest

import bevel
from bevel import BevelError, Graph
from bevel.graph import TensorType
from tests.support import assert_close
from tests.support.tflite import (
    Spec,
    add_operator,
    floats,
    ints,
    one_operator,
    operand,
    random_array,
    run_litert,
    to_bytes,
    weights,
)

SAME = {"padding": "SAME", "stride_h": 2, "stride_w": 2}
ANY, INDICES, LOW, HIGH = floats(None), Spec((None,), np.int32), -(2**31), 2**31 - 1
IMAGE, ANY_IMAGE = floats(1, 4, 5, 2), floats(None, None, None, None)


def reals(*shape):
    return random_array(shape, np.float32, seed=len(shape))


def agree(graph, *runs, tolerance=1e-5):
    data = to_bytes(graph)
    session = bevel.Session(data, threads=1, backends=["cpu"])
    for arrays in runs:
        feeds = {f"x{i}": array for i, array in enumerate(arrays)}
        assert_close(session.run(feeds), run_litert(data, feeds), tolerance=tolerance)


FREE = {
    "filter": (
        one_operator("CONV_2D", [IMAGE, floats(3, None, None, 2), weights(3)], ANY_IMAGE, **SAME),
        [(reals(1, 4, 5, 2), reals(3, n, 2, 2)) for n in (3, 1)],
    ),
    "transposed filter": (
        one_operator(
            "TRANSPOSE_CONV",
            [ints(1, 8, 10, 3), floats(3, None, None, 2), IMAGE],
            ANY_IMAGE,
            **SAME,
        ),
        [(reals(3, n, 4, 2), reals(1, 4, 5, 2)) for n in (3, 2)],
    ),
    "channels": (
        one_operator("DEPTHWISE_CONV_2D", [ANY_IMAGE, weights(1, 3, 3, 4)], ANY_IMAGE, **SAME),
        [(reals(1, 4, 5, n),) for n in (4, 2)],
    ),
    "image": (
        one_operator("RESIZE_NEAREST_NEIGHBOR", [ANY_IMAGE, ints(41, 14)], ANY_IMAGE),
        [(reals(1, n, 6, 1),) for n in (2, 7)],
    ),
    "batch": (
        one_operator("RESHAPE", [floats(None, 5), ints(1, -1)], floats(1, None)),
        [(reals(3, 5),)],
    ),
    "squeezed axis": (
        one_operator("SQUEEZE", [floats(None, 1, 3)], floats(3)),
        [(reals(n, 1, 3),) for n in (1, 2)],
    ),
    "paddings": (
        one_operator("MIRROR_PAD", [ANY, Spec((1, 2), np.int32)], ANY, mode="SYMMETRIC"),
        [(reals(4), np.int32([pads])) for pads in ((1, 4), (0, 2))],
    ),
    "shapes": (
        one_operator("BROADCAST_ARGS", [INDICES, INDICES], INDICES),
        [(ints(3, 1), ints(2, 1, 4)), (ints(0, 1), ints(5))],
    ),
    "axes": (
        one_operator("SUM", [floats(2, 3, 4), INDICES], ANY),
        [(reals(2, 3, 4), axes) for axes in (ints(0, -1), ints(1))],
    ),
}


@pytest.mark.parametrize("name", FREE)
def test_what_a_feed_decides_is_not_taken_from_the_file(name):
    graph, runs = FREE[name]
    agree(graph, *runs)


def test_an_unknown_rank_is_not_a_scalar():
    graph = Graph("main", {})
    x = operand(graph, floats())
    (y,) = add_operator(graph, "NEG", [x], [floats()])
    graph.set_outputs(add_operator(graph, "MEAN", [y, ints(-1)], [ANY]))
    x.type = y.type = TensorType(np.dtype(np.float32))
    agree(graph, [reals(2, 3)], [reals(2, 3, 4)])


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32])
def test_a_cast_from_floats_saturates(dtype):
    x = np.float32([-3e9, -4e4, -1.5, 0.9, 255.5, 300, 4e4, 2**31, 3e9])
    agree(one_operator("CAST", [ANY], Spec((None,), dtype)), [x], tolerance=0)


def test_floor_division_holds_at_the_ends_of_int32():
    pair = ints(LOW, LOW + 1, HIGH, HIGH, -7), ints(3, HIGH, -2, LOW, 2)
    agree(one_operator("FLOOR_DIV", [INDICES, INDICES], INDICES), pair, tolerance=0)


def test_a_float_range_is_counted_in_float32():
    graph = one_operator("RANGE", [floats()] * 3, ANY)
    agree(graph, *(list(map(np.float32, (0, end, 0.1))) for end in (0.3, 0.7, 2.2)))


@pytest.mark.parametrize(
    ("begin", "end", "step", "options"), [(-9, -12, -1, {}), (-3, 2, 1, {"offset": True})]
)
def test_a_slice_places_its_start_first(begin, end, step, options):
    inputs = [floats(5), ints(begin), ints(end), ints(step)]
    agree(one_operator("STRIDED_SLICE", inputs, ANY, **options), [reals(5)], tolerance=0)


def test_quantizing_to_int4_clamps_to_its_range():
    graph = Graph("main", {})
    (narrow,) = add_operator(graph, "QUANTIZE", [floats(4)], [Spec((4,), ml_dtypes.int4, 0.5)])
    graph.set_outputs(add_operator(graph, "DEQUANTIZE", [narrow], [floats(4)]))
    (y,) = bevel.Session(to_bytes(graph)).run({"x0": [-9, -1, 2, 9]}).values()
    assert y.tolist() == [-4, -1, 2, 3.5]


def test_requantizing_to_int32_keeps_the_scale():
    graph = one_operator("QUANTIZE", [Spec((3,), np.int16, 0.5)], Spec((3,), np.int32, 0.125))
    agree(graph, [np.int16([-32768, 3, 32767])], tolerance=0)


def test_an_int32_product_of_bytes_is_their_exact_sums():
    x = Spec((2, 3, 3), np.int8, 0.1)
    graph = one_operator("BATCH_MATMUL", [x, x], Spec(x.shape, np.int32))
    agree(graph, [random_array(x.shape, np.int8, seed) for seed in (0, 1)], tolerance=0)


def test_a_bias_of_any_rank_is_a_vector():
    inputs = [floats(2, 4), weights(3, 4), weights(1, 1, 3)]
    agree(one_operator("FULLY_CONNECTED", inputs, floats(2, 3)), [reals(2, 4)])


def test_hybrid_weights_typed_uint8_hold_signed_bytes():
    inputs = [floats(2, 8), weights(3, 8, dtype=np.uint8, scale=0.01), weights(3)]
    agree(one_operator("FULLY_CONNECTED", inputs, floats(2, 3)), [reals(2, 8)], tolerance=0.02)


def dequantizing(format):
    if format == "tflite":
        return to_bytes(one_operator("DEQUANTIZE", [Spec((2,), np.int8, 0.5, -128)], floats(2)))
    graph = Graph()
    x = graph.add("Identity", graph.add_input("x0", "int8", [2])).output
    graph.add_output(graph.add("DequantizeLinear", x, np.float32(0.5), np.int8(-128)).output)
    return bevel.Model(graph)


@pytest.mark.parametrize("format", ["tflite", "onnx"])
def test_a_uint8_image_is_refused_by_an_int8_input_however_dark_it_is(format):
    session = bevel.Session(dequantizing(format))
    for pixels in ([0, 100], [0, 200]):
        with pytest.raises(BevelError, match="is uint8, but the model takes quantized int8"):
            session.run({"x0": np.uint8(pixels)})
    for stored in ([-128, 100], np.array([-128, 100])):
        assert [y.tolist() for y in session.run({"x0": stored}).values()] == [[0, 114]]


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("op", ["MAX_POOL_2D", "CONV_2D"])
def test_a_valid_window_that_is_larger_than_its_image_gives_nothing(op, stride):
    options = {"padding": "VALID", "stride_h": stride, "stride_w": 1}
    if op == "CONV_2D":
        graph = one_operator(op, [IMAGE, weights(3, 5, 2, 2), weights(3)], ANY_IMAGE, **options)
    else:
        graph = one_operator(op, [IMAGE], ANY_IMAGE, filter_height=5, filter_width=2, **options)
    data, feeds = to_bytes(graph), {"x0": reals(1, 4, 5, 2)}
    assert_close(bevel.Session(data).run(feeds), run_litert(data, feeds))


def test_a_valid_pool_counts_its_windows_as_litert_does_at_any_size():
    options = {"padding": "VALID", "stride_h": 2, "stride_w": 3, "filter_height": 5}
    image = floats(1, None, None, 2)
    data = to_bytes(one_operator("AVERAGE_POOL_2D", [image], image, filter_width=2, **options))
    session = bevel.Session(data, backends=["cpu"])
    for height in (4, 5, 8):
        feeds = {"x0": reals(1, height, 7, 2)}
        assert_close(session.run(feeds), run_litert(data, feeds))
