"""Each lowering against LiteRT's reference kernels, on one-operator models."""

import numpy as np
import pytest

import bevel
from tests.support import assert_close
from tests.support.tflite import (
    Spec,
    floats,
    ints,
    one_operator,
    random_feeds,
    run_litert,
    steps_apart,
    to_bytes,
    weights,
)

X, IMAGE, ANY_IMAGE = floats(2, 3, 4), floats(2, 7, 6, 4), floats(None, None, None, 4)
INTEGERS, FLAGS = Spec((2, 3, 4), np.int32), Spec((2, 3, 4), bool)
POSITIVE = Spec((2, 3, 4), data=np.linspace(0.1, 9, 24, dtype=np.float32).reshape(2, 3, 4))


def any_size(rank, dtype=np.float32, *quantization):
    return Spec((None,) * rank, dtype, *quantization)


def case(op, inputs, output=None, **options):
    label = "-".join([op, *(f"{k}={v}" for k, v in options.items() if k != "custom_options")])
    return pytest.param(op, inputs, output or any_size(3), options, id=label)


def window(stride, padding="SAME", **more):
    return {"stride_h": stride, "stride_w": stride, "padding": padding, **more}


def pool(size, stride, padding="SAME", **more):
    return window(stride, padding, filter_height=size, filter_width=size - 1, **more)


def axis(index):
    return np.array(index, np.int32)


RELU6 = {"fused_activation_function": "RELU6"}
DILATED = {"dilation_h_factor": 2, "dilation_w_factor": 1}
UNARY = "ABS NEG EXP SIN COS TANH ELU FLOOR CEIL ROUND SIGN RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1"
BINARY = "ADD SUB MUL DIV MAXIMUM MINIMUM SQUARED_DIFFERENCE FLOOR_DIV FLOOR_MOD PRELU"
COMPARISONS = "EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL"
PADS = np.array([[0, 1], [2, 1], [1, 3]], np.int32)
BLOCK_PADS = np.array([[1, 0], [2, 1]], np.int32)
RANK4 = any_size(4)

FLOAT_CASES = [
    *(case(op, [X]) for op in [*UNARY.split(), "LOGISTIC", "HARD_SWISH", "SQUARE", "ZEROS_LIKE"]),
    *(case(op, [POSITIVE]) for op in ("LOG", "SQRT", "RSQRT")),
    *(case(op, [X, floats(3, 1)]) for op in BINARY.split()),
    *(case(op, [INTEGERS] * 2, INTEGERS) for op in ("DIV", "FLOOR_DIV", "FLOOR_MOD")),
    *(case(op, [INTEGERS] * 2, FLAGS) for op in COMPARISONS.split()),
    *(case(op, [FLAGS] * 2, FLAGS) for op in ("LOGICAL_AND", "LOGICAL_OR")),
    case("LOGICAL_NOT", [FLAGS], FLAGS),
    case("ADD", [INTEGERS] * 2, INTEGERS, **RELU6),
    case("MUL", [X, X], fused_activation_function="RELU_N1_TO_1"),
    case("POW", [POSITIVE, X]),
    case("ADD_N", [X, X, X]),
    case("LEAKY_RELU", [X], alpha=0.3),
    *(case("GELU", [X], approximate=flag) for flag in (False, True)),
    case("SELECT", [Spec((2,), bool), X, X]),
    case("SELECT_V2", [Spec((4,), bool), X, floats(3, 1)]),
    case("CAST", [X], INTEGERS),
    case("DEQUANTIZE", [weights(2, 3, 4, dtype=np.float16)]),
    *(
        case("CONV_2D", [image, weights(5, 3, 2, 4), weights(5)], RANK4, **options)
        for image in (IMAGE, ANY_IMAGE)
        for options in (window(1, **DILATED), window(2, **RELU6), window(2, "VALID"))
    ),
    case("CONV_2D", [IMAGE, weights(6, 3, 3, 2), weights(6)], RANK4, **window(3)),
    case("DEPTHWISE_CONV_2D", [IMAGE, weights(1, 3, 3, 4), weights(4)], RANK4, **window(2)),
    case("DEPTHWISE_CONV_2D", [IMAGE, weights(1, 2, 3, 8)], RANK4, **window(1, **DILATED)),
    case(
        "CONV_3D",
        [floats(1, 4, 5, 6, 2), weights(2, 3, 1, 2, 3)],
        any_size(5),
        stride_d=1,
        **window(2),
    ),
    *(
        case(
            "TRANSPOSE_CONV",
            [ints(2, *size, 3), weights(3, k, k, 4), IMAGE, weights(3)],
            RANK4,
            **w,
        )
        for size, k, w in [
            ((14, 12), 3, window(2, **RELU6)),
            ((13, 11), 4, window(2)),
            ((21, 18), 2, window(3)),
            ((15, 14), 3, window(2, "VALID")),
        ]
    ),
    case("TRANSPOSE_CONV", [ints(3, 6, 5, 3), weights(3, 3, 3, 4), ANY_IMAGE], RANK4, **window(2)),
    *(
        case(op, [image], RANK4, **options)
        for op in ("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D")
        for image, options in [(IMAGE, pool(3, 2, **RELU6)), (ANY_IMAGE, pool(3, 2, "VALID"))]
    ),
    *(
        case(op, [image, size], RANK4, **options)
        for op in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
        for image, size in [(IMAGE, ints(14, 18)), (IMAGE, ints(10, 4)), (ANY_IMAGE, ints(7, 5))]
        for options in ({}, {"align_corners": True}, {"half_pixel_centers": True})
    ),
    case("DEPTH_TO_SPACE", [floats(2, 3, 2, 8)], RANK4, block_size=2),
    case("SPACE_TO_DEPTH", [floats(2, 4, 6, 3)], RANK4, block_size=2),
    case("SPACE_TO_BATCH_ND", [IMAGE, ints(2, 3), BLOCK_PADS], RANK4),
    case("BATCH_TO_SPACE_ND", [floats(12, 2, 3, 2), ints(2, 3), BLOCK_PADS], RANK4),
    case("FULLY_CONNECTED", [X, weights(5, 4), weights(5)], any_size(2), **RELU6),
    case("FULLY_CONNECTED", [X, weights(5, 12), None], any_size(2)),
    case("FULLY_CONNECTED", [X, floats(5, 4), weights(5)], keep_num_dims=True),
    case("BATCH_MATMUL", [X, floats(1, 4, 5)]),
    case("BATCH_MATMUL", [X, weights(5, 3)], adj_x=True, adj_y=True),
    *(
        case(op, [X, axes], any_size(rank), keep_dims=rank == 3)
        for op in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD")
        for axes, rank in [(ints(-1, 2, 0), 1), (axis(1), 3)]
    ),
    case("SUM", [X, ints()]),
    *(case(op, [FLAGS, ints(1)], any_size(2, bool)) for op in ("REDUCE_ANY", "REDUCE_ALL")),
    case("ARG_MAX", [X, axis(1)], any_size(2, np.int32), output_type="INT32"),
    case("ARG_MIN", [X, axis(-1)], any_size(2, np.int64), output_type="INT64"),
    case("TOPK_V2", [X, axis(2)], [any_size(3), any_size(3, np.int32)]),
    case("CUMSUM", [X, axis(1)], exclusive=True, reverse=True),
    case("SOFTMAX", [X], beta=0.5),
    case("LOG_SOFTMAX", [X]),
    case("L2_NORMALIZATION", [X]),
    case("LOCAL_RESPONSE_NORMALIZATION", [IMAGE], RANK4, radius=1, bias=2.0, alpha=0.3, beta=0.6),
    case("SHAPE", [ANY_IMAGE], Spec((4,), np.int32), out_type="INT32"),
    case("RANK", [X], Spec((), np.int32)),
    case("RESHAPE", [X, ints(4, -1)], any_size(2)),
    case("RESHAPE", [X], any_size(2), new_shape=(-1, 6)),
    case("SQUEEZE", [floats(1, 3, 1)], any_size(1)),
    case("SQUEEZE", [floats(1, 3, 1)], any_size(2), squeeze_dims=(-1,)),
    case("EXPAND_DIMS", [X, axis(-1)], RANK4),
    case("TRANSPOSE", [X, ints(2, 0, 1)]),
    case("CONCATENATION", [X, floats(2, 1, 4)], axis=-2),
    case("PACK", [X, X], RANK4, axis=-1, values_count=2),
    case("UNPACK", [X], [any_size(2)] * 3, axis=1, num=3),
    case("SPLIT", [axis(-1), X], [any_size(3)] * 2, num_splits=2),
    case("SPLIT_V", [X, ints(1, -1, 0), axis(2)], [any_size(3)] * 3, num_splits=3),
    case("PAD", [X, PADS]),
    case("PADV2", [X, PADS, np.float32([2.5])]),
    *(case("MIRROR_PAD", [X, PADS], mode=mode) for mode in ("REFLECT", "SYMMETRIC")),
    case("REVERSE_V2", [X, ints(1)]),
    case("TILE", [X, ints(2, 1, 3)]),
    case("BROADCAST_TO", [floats(3, 1), ints(2, 3, 4)], version=2),
    case("BROADCAST_ARGS", [ints(3, 1), ints(2, 1, 4)], any_size(1, np.int32)),
    case("FILL", [ints(2, 3), floats()], any_size(2)),
    case("RANGE", [axis(9), axis(1), axis(-3)], any_size(1, np.int32)),
    case("SLICE", [X, ints(1, 0, 1), ints(1, -1, 2)]),
    *(
        case("STRIDED_SLICE", [X, ints(*begin), ints(*end), ints(*steps)], any_size(rank), **masks)
        for begin, end, steps, rank, masks in [
            ((0, 2, -3), (9, 0, 4), (1, -1, 2), 3, {}),
            ((1, 1, 1), (1, 1, 1), (1, -1, -2), 3, {"begin_mask": 3, "end_mask": 6}),
            ((-1, 1), (0, 2), (1, 1), 1, {"shrink_axis_mask": 3}),
            (
                (0, 0, 1),
                (0, 0, 2),
                (1, 1, 1),
                3,
                {"ellipsis_mask": 1, "new_axis_mask": 2, "shrink_axis_mask": 4},
            ),
            ((1, 1, 1), (1, 2, 2), (1, 1, 1), 3, {"offset": True}),
        ]
    ),
    case("GATHER", [X, np.int32([[2, 0]])], RANK4, axis=-2),
    *(case("GATHER", [X, np.int32([[2, 0], [1, 1]])], axis=a, batch_dims=1) for a in (1, 2)),
    case("GATHER_ND", [X, np.int32([[1, 2], [0, 0]])], any_size(2)),
    case("EMBEDDING_LOOKUP", [ints(1, 1, 0), X]),
    case("EMBEDDING_LOOKUP", [ints(1, 2), weights(3, 4, dtype=np.int8, scale=0.1)], any_size(2)),
    case("SCATTER_ND", [np.int32([[1], [3], [1]]), floats(3, 2), ints(4, 2)], any_size(2)),
    case("DYNAMIC_UPDATE_SLICE", [X, floats(1, 2, 2), ints(1, 2, 1)]),
    case("ONE_HOT", [ints(2, -1, 0), axis(3), floats(), floats()], any_size(2), axis=0),
    case("WHERE", [FLAGS], any_size(2, np.int64)),
]


@pytest.mark.parametrize(("op", "inputs", "outputs", "options"), FLOAT_CASES)
def test_an_operator_computes_natively_what_litert_does(op, inputs, outputs, options):
    data = to_bytes(one_operator(op, inputs, outputs, **options))
    feeds = random_feeds(data)
    # The size of WHERE's result depends on the data.
    backends = ["cpu", "reference"] if op == "WHERE" else ["cpu"]
    actual = bevel.Session(data, threads=1, backends=backends).run(feeds)
    # The reference LRN leaves out the last channel of each window; the usual one does not.
    expected = run_litert(data, feeds, reference=op != "LOCAL_RESPONSE_NORMALIZATION")
    assert_close(actual, expected, tolerance=1e-5)


def quantized_cases(dtype):
    shift = 128 if dtype == np.uint8 else 0

    def tensor(shape, scale, zero_point):
        return Spec(shape, dtype, scale, zero_point + shift)

    def result(rank, scale=0.05, zero_point=-7):
        return tensor((None,) * rank, scale, zero_point)

    def filters(*shape, axis):
        if dtype == np.uint8:
            scales, stored = 0.002, weights(*shape, dtype=dtype, scale=0.002, zero_point=117)
        else:
            scales = np.linspace(0.001, 0.003, shape[axis])
            stored = weights(*shape, dtype=dtype, scale=scales, axis=axis)
        bias = np.arange(shape[axis], dtype=np.int32) * 700 - 2000
        bias_axis = None if dtype == np.uint8 else 0
        return stored, Spec(bias.shape, np.int32, 0.02 * np.asarray(scales), 0, bias_axis, bias)

    x, other = tensor((2, 7, 6, 5), 0.02, 11), tensor((6, 1), 0.03, -20)
    same, probabilities = result(4, 0.02, 11), result(4, 1 / 256, -128)
    return [
        case("CONV_2D", [x, *filters(19, 3, 3, 5, axis=0)], result(4), **window(2, **RELU6)),
        case("CONV_2D", [x, *filters(8, 1, 1, 5, axis=0)], result(4), **window(1)),
        case("DEPTHWISE_CONV_2D", [x, *filters(1, 3, 3, 5, axis=3)], result(4), **window(2)),
        case(
            "DEPTHWISE_CONV_2D",
            [x, *filters(1, 2, 3, 10, axis=3)],
            result(4),
            **window(1, **DILATED),
        ),
        case(
            "TRANSPOSE_CONV",
            [ints(2, 14, 12, 3), filters(3, 3, 3, 5, axis=0)[0], x],
            result(4),
            **window(2),
        ),
        case("FULLY_CONNECTED", [x, *filters(9, 30, axis=0)], result(2), **RELU6),
        *(case(op, [x, other], result(4), **RELU6) for op in ("ADD", "SUB", "MUL")),
        *(case(op, [x], same, **pool(3, 2, **RELU6)) for op in ("MAX_POOL_2D", "AVERAGE_POOL_2D")),
        case("MEAN", [x, ints(1, 2)], result(2, 0.01)),
        case("SOFTMAX", [x], probabilities, beta=1.0),
        case("LOGISTIC", [x], probabilities),
        case("TANH", [x], result(4, 1 / 128, 0)),
        *(case(op, [x], result(4, 0.015)) for op in ("HARD_SWISH", "RELU", "RELU6", "QUANTIZE")),
        case("LEAKY_RELU", [x], result(4), alpha=0.2),
        case("PRELU", [x, other], result(4)),
        case("MAXIMUM", [x, x], same),
        case("QUANTIZE", [IMAGE], result(4)),
        case("PAD", [x, np.int32([[0, 0], [1, 2], [0, 1], [1, 0]])], same),
        case("CONCATENATION", [x, x if dtype == np.int8 else x._replace(scale=0.01)], same, axis=3),
        case("RESIZE_BILINEAR", [x, ints(14, 9)], same, half_pixel_centers=True),
        case("RESIZE_NEAREST_NEIGHBOR", [x, ints(14, 12)], same),
        case("ARG_MAX", [x, axis(3)], any_size(3, np.int32), output_type="INT32"),
    ]


@pytest.mark.parametrize(
    ("op", "inputs", "outputs", "options"), [*quantized_cases(np.int8), *quantized_cases(np.uint8)]
)
def test_a_quantized_operator_is_within_one_step_of_litert(op, inputs, outputs, options):
    data = to_bytes(one_operator(op, inputs, outputs, **options))
    feeds = random_feeds(data)
    (actual,) = bevel.Session(data, threads=1, backends=["cpu"]).run(feeds).values()
    (expected,) = run_litert(data, feeds).values()
    assert len(np.unique(expected)) > 2
    assert steps_apart(actual, expected) <= 1


def test_an_integer_average_rounds_halves_as_litert_does():
    x = Spec((2, 8, 9, 16), np.int8, 0.1, 5)
    graph = one_operator("AVERAGE_POOL_2D", [x], any_size(4, np.int8, 0.1, 5), **pool(3, 1))
    data = to_bytes(graph)
    feeds = random_feeds(data)
    assert_close(bevel.Session(data).run(feeds), run_litert(data, feeds), tolerance=0)
