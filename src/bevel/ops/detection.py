"""The operators of detectors: non-maximum suppression, and RoiAlign."""

import math

import numpy as np

from bevel.dims import Facts, less
from bevel.graph import Array, Node, TensorType, Value
from bevel.limits import ARENA_BYTES
from bevel.ops.checks import check, check_rank, check_shape, check_single, common_dtype, one_of
from bevel.ops.cost import per_output
from bevel.ops.registry import meaning, rule


@rule("bevel.Suppress")
def suppress(boxes: Value, scores: Value, *settings: Value | None) -> list[TensorType]:
    """NonMaxSuppression's rows in a table with room for every box, and how many rows there are."""
    check_rank(scores, 3)
    check_shape(boxes, scores.shape[0], scores.shape[2], 4)
    for setting in settings:
        check_single(setting)
    return [TensorType(np.dtype(np.int64), shape) for shape in ((scores.size, 3), (1,))]


@meaning("bevel.Suppress")
def _suppress(
    boxes: Array,
    scores: Array,
    most: Array,
    most_overlap: Array,
    floor: Array | None = None,
    *,
    center_point_box: int = 0,
) -> list[Array]:
    """Among equal scores the first box wins. One whose score is NaN is never chosen."""
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        low, high = first - second / 2, first + second / 2
    else:
        low, high = np.minimum(first, second), np.maximum(first, second)
    areas = (high - low).prod(axis=-1)
    table, count = np.zeros((scores.size, 3), np.int64), 0
    for image, kind in np.ndindex(scores.shape[:2]):
        row = scores[image, kind]
        left = np.flatnonzero(row == row if floor is None else row > floor.item())
        left = left[np.argsort(-row[left], kind="stable")]
        end = count + most.item()
        while left.size and count < end:
            best, left = left[0], left[1:]
            table[count], count = (image, kind, best), count + 1
            start = np.maximum(low[image, left], low[image, best])
            sides = np.minimum(high[image, left], high[image, best]) - start
            shared = sides.clip(0).prod(axis=-1)
            union = areas[image, left] + areas[image, best] - shared
            left = left[~(shared / union > most_overlap.item())]
    return [table, np.array([count], np.int64)]


def takes_half_pixel(node: Node) -> bool:
    """Before opset 16 a RoiAlign takes none off, which ONNX's reference overlooks."""
    mode = node.attributes.get("coordinate_transformation_mode", "half_pixel")
    return node.version >= 16 and bool(mode == "half_pixel")


@rule("RoiAlign", cost=per_output(32))
def roi_align(
    x: Value,
    regions: Value,
    images: Value,
    *,
    facts: Facts,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
) -> TensorType:
    check_rank(x, 4)
    check_rank(images, 1)
    check_shape(regions, images.shape[0], 4)
    one_of("mode", mode, "avg", "max")
    check(min(output_height, output_width) > 0, "its output's height and width must be positive")
    check(sampling_ratio >= 0, "sampling_ratio must not be negative")
    for size in x.shape[2:]:
        facts.require(less(0, size), "its image, of shape {}, is empty", x.shape)
    shape = (images.shape[0], x.shape[1], output_height, output_width)
    return TensorType(common_dtype(x, regions), shape)


@meaning("RoiAlign")
def _roi_align(
    x: Array,
    regions: Array,
    images: Array,
    *,
    node: Node,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Array:
    check(bool(((images >= 0) & (images < len(x))).all()), "a batch index is out of range")
    shifted = takes_half_pixel(node)
    corners = regions.astype(np.float64) * spatial_scale - shifted / 2
    sides = np.maximum(corners[:, 2:] - corners[:, :2], -np.inf if shifted else 1)
    y = np.zeros((len(regions), x.shape[1], output_height, output_width), x.dtype)
    for out, image, (left, top), (width, height) in zip(
        y, images, corners[:, :2], sides, strict=True
    ):
        rows, down = _taps(top, height, output_height, sampling_ratio, x.shape[2])
        columns, across = _taps(left, width, output_width, sampling_ratio, x.shape[3])
        terms = x[image][:, rows[..., None, None], columns] * np.multiply.outer(down, across)
        if terms.size:
            out[...] = terms.max(axis=(2, 4)) if mode == "max" else 4 * terms.mean(axis=(2, 4))
    return y


def _taps(start: float, length: float, bins: int, samples: int, size: int) -> tuple[Array, Array]:
    """For each bin along one axis, the two pixels on either side of each sample, and weights."""
    samples = samples if samples > 0 else max(math.ceil(length / bins), 0)
    ARENA_BYTES.check(64 * bins * samples, "the size in bytes of a region's samples")
    places = start + (np.arange(bins * samples) + 0.5) * length / max(bins * samples, 1)
    inside = (places >= -1) & (places <= size)
    share, below = np.modf(places.clip(0, size - 1))
    pixels = np.stack([below, np.minimum(below + 1, size - 1)], axis=1).astype(np.int64)
    weights = np.stack([1 - share, share], axis=1) * inside[:, None]
    return pixels.reshape(bins, 2 * samples), weights.astype(np.float32).reshape(bins, 2 * samples)
