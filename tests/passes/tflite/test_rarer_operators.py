"""Detection, signals, segments, bits and StableHLO, against LiteRT's reference kernels."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

import bevel
from bevel import Graph
from tests.support import assert_close
from tests.support.tflite import (
    Spec,
    add_operator,
    floats,
    ints,
    one_operator,
    operand,
    random_array,
    random_feeds,
    run_litert,
    to_bytes,
    weights,
)

X, ANY, NUMBERS = floats(2, 3, 4), floats(None), Spec((None,), np.int32)
COMPLEX, NATIVE = Spec((None,), np.complex64), ["cpu"]


def agree(graph, feeds=None, backends=NATIVE, tolerance=1e-5):
    data = to_bytes(graph)
    feeds = random_feeds(data) if feeds is None else {f"x{i}": x for i, x in enumerate(feeds)}
    expected = run_litert(data, feeds)
    actual = bevel.Session(data, threads=1, backends=backends).run(feeds)
    assert_close(actual, expected, tolerance=tolerance)
    return list(expected.values())


def case(op, inputs, output=ANY, **options):
    return pytest.param(op, inputs, output, options, id=op)


def body(op=None):
    graph = Graph("body", {})
    pair = [operand(graph, floats()) for _ in range(2)]
    graph.set_outputs(add_operator(graph, op, pair, [floats()]) if op else pair[1:])
    return graph


def cube(stride, padding, dilation=1):
    strides = {f"stride_{axis}": stride for axis in "dhw"}
    return {**strides, "padding": padding, "dilation_h_factor": dilation}


VOLUME, FILTER = floats(1, 2, 3, 2, 2), weights(2, 3, 1, 3, 2)
BAGS = [ints(1, 3, 0), np.int32([[0, 0], [2, 0], [2, 1]]), ints(3, 2), floats(3), floats(4, 2, 2)]
SCATTER = {
    "update_window_dims": (1,),
    "inserted_window_dims": (0, 1),
    "scatter_dims_to_operand_dims": (1, 0),
    "index_vector_dim": 1,
}
CASES = [
    case("ATAN2", [X, X]),
    case("BUCKETIZE", [X], NUMBERS, boundaries=(-0.5, 0.0, 1.0)),
    case("BUCKETIZE", [NUMBERS], NUMBERS, boundaries=(-3.0, 1.0, 4.5)),
    *(case("BITCAST", [X], Spec((None,), dtype)) for dtype in (np.int32, np.uint8)),
    case("BITCAST", [Spec((3, 2), np.int16)], NUMBERS),
    case("FAKE_QUANT", [X], min=-0.7, max=1.1, num_bits=4),
    *(case("RIGHT_SHIFT", [s, s], s) for s in (Spec((40,), np.int8), Spec((9,), np.uint32))),
    case("STABLEHLO_SHIFT_LEFT", [Spec((3,), np.int32), ints(0, 4, 30)], NUMBERS),
    case("STABLEHLO_AND", [NUMBERS, NUMBERS], NUMBERS),
    *(case(f"STABLEHLO_{op}", [X, X]) for op in ("ADD", "MULTIPLY", "MAXIMUM", "MINIMUM")),
    case("REVERSE_SEQUENCE", [X, ints(2, 0, 1, 3)], seq_dim=1, batch_dim=2),
    case("MATRIX_DIAG", [X]),
    case("MATRIX_SET_DIAG", [X, floats(2, 3)]),
    case("MATRIX_SET_DIAG", [floats(4, 2), floats(2)]),
    case("SEGMENT_SUM", [floats(4, 3), ints(0, 0, 1, 2)]),
    *(
        case(f"UNSORTED_SEGMENT_{op}", [X, np.int32([[2, -1, 0], [1, 2, 2]]), np.int32(3)])
        for op in ("SUM", "PROD", "MAX", "MIN")
    ),
    case("SPARSE_TO_DENSE", [np.int32([[0, 1], [2, 0]]), ints(3, 2), floats(2), floats()]),
    case("SPARSE_TO_DENSE", [ints(1, 3), ints(5), floats(), floats()]),
    *(case("EMBEDDING_LOOKUP_SPARSE", BAGS, combiner=name) for name in ("SUM", "MEAN", "SQRTN")),
    case("CONV_3D_TRANSPOSE", [ints(1, 4, 6, 3, 3), FILTER, VOLUME], **cube(2, "SAME")),
    case("CONV_3D_TRANSPOSE", [ints(1, 3, 7, 2, 3), FILTER, VOLUME], **cube(1, "VALID", 2)),
    case("DILATE", [X, ints(1, 3, 2), np.float32(7)]),
    case(
        "STABLEHLO_PAD",
        [X, floats()],
        edge_padding_low=(1, -1, 0),
        edge_padding_high=(0, 2, -2),
        interior_padding=(0, 1, 2),
    ),
    case(
        "REDUCE_WINDOW",
        [X, np.float32(0.5), *map(np.int64, ([1, 2, 2], [1, 1, 2], [1, 2, 1]))],
        reduce_function="ADD",
    ),
    case(
        "STABLEHLO_REDUCE_WINDOW",
        [X, np.float32(-1)],
        window_dimensions=(2, 2, 3),
        window_strides=(1, 2, 1),
        base_dilations=(1, 2, 1),
        window_dilations=(1, 1, 2),
        padding=(1, 0, 0, 1, 2, -1),
        body_subgraph=body("STABLEHLO_MAXIMUM"),
    ),
    case(
        "STABLEHLO_GATHER",
        [X, np.int32([[[0, 1], [2, 0], [1, 9]]])],
        floats(1, 2, 3, 3),
        offset_dims=(1, 3),
        collapsed_slice_dims=(0,),
        start_index_map=(1, 0),
        index_vector_dim=2,
        slice_sizes=(1, 2, 3),
    ),
    *(
        case(
            "STABLEHLO_SCATTER",
            [X, np.int32([[2, 1], [0, 0], [2, 1], [0, 5]]), floats(4, 3)],
            update_computation_subgraph=body(op),
            **SCATTER,
        )
        for op in (None, "STABLEHLO_ADD")
    ),
]


@pytest.mark.parametrize(("op", "inputs", "outputs", "options"), CASES)
def test_an_operator_computes_natively_what_litert_does(op, inputs, outputs, options):
    agree(one_operator(op, inputs, outputs, **options))


def test_atan2_tells_the_signs_of_zeros_and_infinities():
    y, x = (v.ravel() for v in np.meshgrid(*[np.float32([0, -0.0, np.inf, -np.inf, 2, -2])] * 2))
    agree(one_operator("ATAN2", [ANY, ANY], ANY), [y, x])


def test_unique_keeps_the_order_of_first_appearance():
    graph = one_operator("UNIQUE", [NUMBERS], [NUMBERS, NUMBERS], idx_out_type="INT32")
    agree(graph, [ints(5, 2, 5, 9, 2, 0)], backends=["cpu", "reference"])


def test_a_key_that_is_missing_gives_zeros():
    outputs = [floats(3, 2), Spec((3,), np.uint8)]
    graph = one_operator("HASHTABLE_LOOKUP", [NUMBERS, ints(-4, 2, 7), weights(3, 2)], outputs)
    agree(graph, [ints(7, 3, -4)], backends=["cpu", "reference"])


@pytest.mark.parametrize("lengths", [(1, 16), (4, 8), (2, 4)])
def test_a_spectrum_is_computed_natively_through_complex_tensors(lengths):
    graph = Graph("main", {})
    (z,) = add_operator(graph, "RFFT2D", [floats(None, 3, 7), ints(*lengths)], [COMPLEX])
    (z,) = add_operator(graph, "RESHAPE", [z, ints(-1)], [COMPLEX])
    (z,) = add_operator(graph, "MUL", [z, z], [COMPLEX])
    graph.set_outputs(
        add_operator(graph, op, [z], [ANY])[0] for op in ("REAL", "IMAG", "COMPLEX_ABS")
    )
    agree(graph)


def test_complex_tensors_go_in_and_out():
    z, both = np.complex64([1 + 2j, -3j]), ["cpu", "reference"]
    agree(one_operator("IMAG", [COMPLEX], ANY), [z], both)
    agree(one_operator("CAST", [COMPLEX], ANY), [z], both)
    session = bevel.Session(to_bytes(one_operator("RFFT2D", [floats(2, 4), ints(2, 4)], COMPLEX)))
    x = random_array((2, 4), np.float32)
    (spectrum,) = session.run({"x0": x}).values()
    assert spectrum.dtype == np.complex64
    np.testing.assert_allclose(spectrum, np.fft.rfft2(x), atol=1e-5)


@pytest.mark.parametrize(
    ("op", "mean", "spread"), [("UNIFORM", 0.5, 12**-0.5), ("STANDARD_NORMAL", 0, 1)]
)
def test_random_numbers_have_their_distribution(op, mean, spread):
    session = bevel.Session(to_bytes(one_operator(f"RANDOM_{op}", [ints(100, 100)], ANY, seed=1)))
    (y,) = session.run({}).values()
    assert y.shape == (100, 100)
    np.testing.assert_allclose([y.mean(), y.std()], [mean, spread], atol=0.04)


def test_multinomial_draws_classes_by_their_shares():
    graph = one_operator("MULTINOMIAL", [floats(1, 3), np.int32(9000)], NUMBERS, seed=1)
    logits = np.float32([[0, -np.inf, np.log(3)]])
    (y,) = bevel.Session(to_bytes(graph), backends=NATIVE).run({"x0": logits}).values()
    np.testing.assert_allclose(np.bincount(y[0]) / 9000, [0.25, 0, 0.75], atol=0.02)


@pytest.mark.parametrize(
    ("most", "overlap", "sigma"), [(5, 0.3, None), (40, 0.0, 0), (40, 0.6, 0.4)]
)
def test_suppression_keeps_the_boxes_that_litert_keeps(most, overlap, sigma):
    random = np.random.default_rng(0)
    boxes, scores = random.random((30, 4), np.float32), random.random(30, np.float32)
    inputs = [floats(None, 4), ANY, np.int32(most), floats(), np.float32(0.2)]
    if sigma is None:
        graph = one_operator("NON_MAX_SUPPRESSION_V4", inputs, [NUMBERS] * 2)
    else:
        outputs = [NUMBERS, ANY, NUMBERS]
        graph = one_operator("NON_MAX_SUPPRESSION_V5", [*inputs, np.float32(sigma)], outputs)
    assert agree(graph, [boxes, scores, np.array(overlap, np.float32)])[-1] > 0


def test_an_overlap_that_equals_the_threshold_suppresses():
    inputs = [np.float32([[0, 0, 1, 2], [0, 0, 1, 1]]), ANY, np.int32(2), *np.float32([0.5, 0])]
    graph = one_operator("NON_MAX_SUPPRESSION_V4", inputs, [NUMBERS] * 2)
    assert agree(graph, [np.float32([2, 1])])[1] == 1


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
@pytest.mark.parametrize(
    "more",
    [
        {},
        {"max_classes_per_detection": 2, "num_classes": 4},
        {"use_regular_nms": True, "detections_per_class": 2},
        {"use_regular_nms": True, "max_detections": 90, "nms_score_threshold": 0.75},
    ],
)
def test_detection_postprocess_finds_what_litert_finds(more, dtype):
    options = {"max_detections": 5, "max_classes_per_detection": 1, "num_classes": 3}
    options |= {"nms_score_threshold": 0.25, "nms_iou_threshold": 0.4}
    options |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0} | more
    random = np.random.default_rng(1)
    steps = [random.integers(8, 32, shape) * 8 for shape in ((1, 40, 6), (1, 40, 4), (40, 4))]
    steps[1] -= np.arange(4) * (
        options["max_classes_per_detection"] > 1
    )  # Ties have no order there.
    scale = 1 / 256 if dtype == np.uint8 else None
    arrays = [(x if scale else x / 256).astype(dtype) for x in steps]
    inputs = [Spec(x.shape, dtype, scale) for x in arrays]
    custom = np.frombuffer(flexbuffers.Dumps(options), np.uint8)
    op = "tflite.custom.TFLite_Detection_PostProcess"
    data = to_bytes(one_operator(op, inputs, [floats()] * 4, custom_options=custom))
    feeds = {f"x{i}": x for i, x in enumerate(arrays)}
    actual = list(bevel.Session(data, threads=1, backends=NATIVE).run(feeds).values())
    expected = list(run_litert(data, feeds).values())
    rows = int(expected[3][0]) * options["max_classes_per_detection"]
    assert rows > 3
    for array in expected[:3]:
        array[:, rows:] = 0  # LiteRT may leave these unwritten.
    assert_close(actual, expected, tolerance=1e-5)
