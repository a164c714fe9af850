"""Non-maximum suppression, and the last step of SSD detectors.

Each result has room for the most boxes allowed, and zeros follow those that were found.
"""

import struct
from typing import Any

import numpy as np

from bevel.errors import BevelError
from bevel.graph import Array, TensorType, Value
from bevel.passes.tflite.builder import Builder, lowers
from bevel.passes.tflite.control import closed, of_rank
from bevel.passes.tflite.generators import positions

_ZERO, _NONE = np.float32(0), np.float32(-np.inf)
# A float32 times this is the one before it.
_JUST_UNDER_ONE = np.float32(1 - 2**-24)
_DETECTIONS_PER_CLASS = 100


@lowers("NON_MAX_SUPPRESSION_V4", "NON_MAX_SUPPRESSION_V5")
def suppress(
    b: Builder,
    boxes: Value,
    scores: Value,
    most: Value,
    most_overlap: Value,
    floor: Value,
    sigma: Value | None = None,
) -> list[Value]:
    """Unlike in ONNX, an overlap that equals the threshold suppresses."""
    boxes, scores, most = b.real(boxes), b.real(scores), b.scalar(b.cast(most, np.int64))
    most_overlap, floor = (b.scalar(b.real(x)) for x in (most_overlap, floor))
    if sigma is None or (sigma.data is not None and not sigma.data.any()):
        allowed = b.add("Where", b.add("Equal", most_overlap, _ZERO), b.add("Min", most, 1), most)
        below = b.add("Mul", most_overlap, _JUST_UNDER_ONE)
        rows = b.add("Unsqueeze", scores, [0])
        _, indices, kept = _survivors(b, boxes, rows, (allowed, below, floor), most)
    else:
        indices, kept = _softly(
            b, boxes, scores, most, most_overlap, floor, b.scalar(b.real(sigma))
        )
    is_found = b.add("Greater", kept, _NONE)
    indices = b.cast(b.add("Where", is_found, indices, 0), np.int32)
    count = b.add("ReduceSum", b.cast(is_found, np.int32), keepdims=0)
    if sigma is None:
        return [indices, count]
    kept, declared = b.add("Where", is_found, kept, _ZERO), b.node.outputs[1]
    return [indices, b.quantized(kept, declared) if declared else kept, count]


def _survivors(
    b: Builder, boxes: Value, scores: Value, settings: tuple[Any, ...], room: Value | int
) -> tuple[Value, Value, Value]:
    """The class, index and score of each box that is kept, by class. `scores` has a row a class.

    There are `room` of each, and the scores past the last box are minus infinity.
    """
    images = (b.add("Unsqueeze", x, [0]) for x in (boxes, scores))
    table, count = b.add_many("bevel.Suppress", 2, *images, *settings)
    places = b.add("Range", 0, room, 1)
    is_found = b.add("Less", places, count)
    table = b.add("Concat", np.zeros((1, 3), np.int64), table, axis=0)
    rows = b.add("Gather", table, b.add("Where", is_found, b.add("Add", places, 1), 0))
    classes, indices = (b.add("Gather", rows, column, axis=1) for column in (1, 2))
    cells = b.add("Add", b.add("Mul", classes, b.length(scores, 1)), indices)
    scores = b.add("Concat", b.add("Reshape", scores, [-1]), _NONE.reshape(1), axis=0)
    return classes, indices, b.add("Gather", scores, b.add("Where", is_found, cells, -1))


def _softly(
    b: Builder,
    boxes: Value,
    scores: Value,
    most: Value,
    most_overlap: Value,
    floor: Value,
    sigma: Value,
) -> list[Value]:
    """Each trip takes the best box, and lowers the other scores by how much they overlap it."""
    # One more box that is never taken, so that there is always a best.
    boxes = b.add("Concat", boxes, np.zeros((1, 4), np.float32), axis=0)
    scores = b.add("Concat", scores, _NONE.reshape(1), axis=0)
    corners = b.add_many("Split", 2, boxes, [2, 2], axis=1)
    low, high = b.add("Min", *corners), b.add("Max", *corners)
    areas = b.add("ReduceProd", b.add("Sub", high, low), [1], keepdims=0)
    decay = b.add(
        "Where", b.add("Greater", sigma, _ZERO), b.add("Div", np.float32(-0.5), sigma), _ZERO
    )

    trip = b.body()
    types = [TensorType(np.dtype(t), ()) for t in (np.int64, bool)]
    _, goes_on, left = inputs = list(map(trip.new_value, [*types, of_rank(trip, scores.dtype, 1)]))
    for value in inputs:
        trip.graph.mark_input(value)
    left = trip.add("Where", trip.add("Greater", left, floor), left, _NONE)
    best = trip.add("ArgMax", left, keepdims=0)
    start = trip.add("Max", low, trip.add("Gather", low, best))
    sides = trip.add("Sub", trip.add("Min", high, trip.add("Gather", high, best)), start)
    shared = trip.add("ReduceProd", trip.add("Relu", sides), [1], keepdims=0)
    union = trip.add("Sub", trip.add("Add", areas, trip.add("Gather", areas, best)), shared)
    overlap = trip.add(
        "Where", trip.add("Greater", shared, _ZERO), trip.add("Div", shared, union), _ZERO
    )
    weights = trip.add("Exp", trip.add("Mul", trip.add("Mul", decay, overlap), overlap))
    is_best = trip.add("Equal", positions(b, scores, 0), best)
    is_out = trip.add("Or", is_best, trip.add("GreaterOrEqual", overlap, most_overlap))
    after = trip.add("Where", is_out, _NONE, trip.add("Mul", left, weights))
    body = closed(trip, [goes_on, after, best, trip.add("Gather", left, best)])
    _, *found = b.add_many("Loop", 3, most, None, scores, body=body, captures=list(trip.captured))
    for value, dtype in zip(found, (np.int64, np.float32), strict=True):
        value.type = of_rank(b, np.dtype(dtype), 1)
    return found


@lowers("tflite.custom.TFLite_Detection_PostProcess")
def detections(
    b: Builder, offsets: Value, scores: Value, anchors: Value, *, custom_options: Array
) -> list[Value]:
    """Boxes, classes, scores and their count, best first. The first class may be the background."""
    options = _options(custom_options)
    most, each = int(options["max_detections"]), int(options["max_classes_per_detection"])
    class_count, given = int(options["num_classes"]), b.size(scores, 2)
    if min(most, each, class_count) < 1 or given - class_count not in (0, 1):
        raise BevelError(f"its {given} scores a box do not fit its options {options}")
    boxes = _decoded(b, b.add("Squeeze", b.real(offsets), [0]), b.real(anchors), options)
    scores = b.add("Slice", b.add("Squeeze", b.real(scores), [0]), [-class_count], [given], [1])
    floor = np.nextafter(np.float32(options["nms_score_threshold"]), _NONE)
    limits = np.float32(options["nms_iou_threshold"]), floor
    if options.get("use_regular_nms"):
        quota = min(int(options.get("detections_per_class", _DETECTIONS_PER_CLASS)), most)
        room = max(quota * class_count, most)
        *found, kept = _survivors(b, boxes, b.transposed(scores, (1, 0)), (quota, *limits), room)
        kept, order = b.add_many("TopK", 2, kept, [most])
        classes, indices = (b.add("Gather", column, order) for column in found)
        is_found, width = b.add("Greater", kept, _NONE), 1
    else:
        best = b.add("Unsqueeze", b.add("ReduceMax", scores, [1], keepdims=0), [0])
        _, indices, kept = _survivors(b, boxes, best, (most, *limits), most)
        is_found, width = b.add("Greater", kept, _NONE), min(each, class_count)
        kept, classes = b.add_many("TopK", 2, b.add("Gather", scores, indices), [width])
    # The quick way gives each box a run of `each` rows. The regular way packs its rows first.
    after = (
        [0, most * (each - 1), 0, 0] if options.get("use_regular_nms") else [0, 0, each - width, 0]
    )

    def laid_out(x: Value, *last: int) -> Value:
        x = b.add("Expand", b.add("Reshape", x, [1, most, -1, last[0] if last else 1]), [width, 1])
        x = b.add("Where", b.add("Reshape", is_found, [most, 1, 1]), b.cast(x, np.float32), _ZERO)
        return b.add("Reshape", b.add("Pad", x, [0, 0, 0, 0, *after]), [1, -1, *last])

    count = b.add("ReduceSum", b.cast(is_found, np.float32))
    return [laid_out(b.add("Gather", boxes, indices), 4), laid_out(classes), laid_out(kept), count]


def _options(data: Array) -> dict[str, Any]:
    from flatbuffers import flexbuffers

    try:
        return dict(flexbuffers.Loads(data.tobytes()))
    except (AssertionError, RecursionError, struct.error):
        raise BevelError("its options are damaged") from None


def _decoded(b: Builder, offsets: Value, anchors: Value, options: dict[str, Any]) -> Value:
    """Corners, from anchors and offsets that hold a centre and a size. Keypoints may follow."""
    scales = np.array([options[f"{name}_scale"] for name in "yxhw"], np.float32)
    scaled = b.add("Div", b.add("Slice", offsets, [0], [4], [1]), scales)
    (shift, growth), (centre, size) = (
        b.add_many("Split", 2, x, [2, 2], axis=1) for x in (scaled, anchors)
    )
    centre = b.add("Add", b.add("Mul", shift, size), centre)
    half = b.add("Mul", b.add("Mul", b.add("Exp", growth), np.float32(0.5)), size)
    return b.add("Concat", b.add("Sub", centre, half), b.add("Add", centre, half), axis=1)
