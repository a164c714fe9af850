"""What Resize and GridSample compute, in NumPy.

Coordinates are worked out in the kernels' steps and precision, so that ties round the same way.
"""

import itertools
import math
from typing import Any

import numpy as np

from bevel.graph import Array, Graph, Node
from bevel.ops.checks import axes_of, check, one_of
from bevel.ops.registry import Unhandled, meaning
from bevel.ops.resize import ROUNDS_UP_ABOVE, resize_scales

_F32 = np.float32
GRID_CUBIC = -0.75
FARTHEST = 2.0**40
GRID_TAPS = {"nearest": 1, "linear": 2, "bilinear": 2, "cubic": 4, "bicubic": 4}
GRID_PADDINGS = ("zeros", "border", "reflection")


@meaning("Resize")
def _resize(
    x: Array,
    *given: Array | None,
    node: Node,
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    coordinate_transformation_mode: str = "half_pixel",
    extrapolation_value: float = 0.0,
) -> Array:
    if node.version < 11:
        raise Unhandled
    sized = Graph(opsets={"": node.version}).add(node.op, x, *given, **node.attributes)
    counts: Any = sized.output.shape
    scales: Any = resize_scales(sized)
    crops = _crops(node, x, given[0]) if "crop" in coordinate_transformation_mode else {}
    y = x if mode == "nearest" else x.astype(np.result_type(x.dtype, _F32))
    beyond = np.zeros((), bool)
    for axis, (size, count, scale) in enumerate(zip(x.shape, counts, scales, strict=True)):
        if (size, scale, crops.get(axis, (0, 1))) == (count, 1, (0, 1)):
            continue
        if axis in crops:
            at = _cropped_sources(size, count, *crops[axis])
            beyond = beyond | _along((at < 0) | (at > size - 1), axis, x.ndim)
        else:
            at = _sources(coordinate_transformation_mode, size, count, _F32(scale))
        if mode == "nearest":
            nearest = np.floor(at) + (at - np.floor(at) > _F32(ROUNDS_UP_ABOVE[nearest_mode]))
            y = y.take(nearest.astype(np.int64), axis, mode="clip")
        else:
            y = _interpolated(node, y, axis, at, scale)
    if mode != "nearest" and x.dtype.kind in "iu":
        y = np.clip(np.rint(y), np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return (np.where(beyond, extrapolation_value, y) if beyond.any() else y).astype(x.dtype)


def _along(vector: Array, axis: int, rank: int) -> Array:
    return vector.reshape(-1, *[1] * (rank - 1 - axis))


def _crops(node: Node, x: Array, roi: Any) -> dict[int, tuple[Any, Any]]:
    axes = axes_of(node.attributes.get("axes", range(x.ndim)), x.ndim)
    return dict(zip(axes, zip(*roi.astype(_F32).reshape(2, -1), strict=True), strict=True))


def _cropped_sources(size: int, count: int, start: Any, end: Any) -> Any:
    x = np.arange(count, dtype=_F32)
    if count == 1:
        return x + (start + end) / 2 * (size - 1)
    return start * (size - 1) + x * (end - start) * (size - 1) / (count - 1)


def _sources(mapping: str, size: int, count: int, scale: Any) -> Any:
    """The coordinate in the input of each position in the result."""
    x = np.arange(count, dtype=_F32)
    match mapping:
        case "asymmetric":
            return x / scale
        case "align_corners":
            return x * (size - 1) / max(count - 1, 1)
        case "tf_half_pixel_for_nn":
            return (x + 0.5) / scale
        case "pytorch_half_pixel" if count == 1:
            return x
        case "half_pixel_symmetric":
            offset = size / 2 * (1 - count / (scale * size))
            return (offset + (x.astype(np.float64) + 0.5) / scale - 0.5).astype(_F32)
    return (x + 0.5) / scale - 0.5


def _interpolated(node: Node, x: Array, axis: int, at: Array, scale: float) -> Any:
    given = node.attributes.get
    cubic = given("cubic_coeff_a", -0.75) if given("mode") == "cubic" else None
    squeeze = min(scale, 1.0) if given("antialias") and at.size else 1.0
    reach = math.ceil((1 if cubic is None else 2) / squeeze)
    places = np.add.outer(np.arange(1 - reach, reach + 1), np.floor(at).astype(np.int64))
    weights = _tap_weights(np.abs(places - at) * squeeze, cubic)
    if given("exclude_outside"):
        weights *= (places >= 0) & (places < x.shape[axis])
    weights = (weights / weights.sum(axis=0)).astype(x.dtype)
    taps = zip(places, weights, strict=True)
    return sum(x.take(tap, axis, mode="clip") * _along(w, axis, x.ndim) for tap, w in taps)


def _tap_weights(distance: Array, cubic: float | None) -> Any:
    if cubic is None:
        return np.maximum(1 - distance, 0)
    near = ((cubic + 2) * distance - (cubic + 3)) * distance**2 + 1
    far = cubic * (distance - 1) * (distance - 2) ** 2
    return np.select([distance <= 1, distance < 2], [near, far])


@meaning("GridSample")
def _grid_sample(
    x: Array,
    grid: Array,
    *,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: int = 0,
) -> Any:
    one_of("mode", mode, *GRID_TAPS)
    one_of("padding_mode", padding_mode, *GRID_PADDINGS)
    suits = (grid.ndim, len(grid), grid.shape[-1]) == (x.ndim, len(x), x.ndim - 2)
    check(suits, f"a grid of shape {grid.shape} does not suit an image of shape {x.shape}")
    # A point lists its coordinates from the last axis.
    lists = [
        _grid_taps(grid[..., -1 - axis], size, GRID_TAPS[mode], padding_mode, bool(align_corners))
        for axis, size in enumerate(x.shape[2:])
    ]
    pixels, images = np.moveaxis(x, 1, -1), _along(np.arange(len(x)), 0, x.ndim - 1)
    total: Any = 0
    for corner in itertools.product(*lists):
        places, weights, counted = zip(*corner, strict=True)
        values = np.where(np.all(counted, 0)[..., None], pixels[images, *places], x.dtype.type(0))
        total = values if mode == "nearest" else total + values * np.prod(weights, 0)[..., None]
    return np.moveaxis(total, -1, 1).astype(x.dtype)


def _grid_taps(
    coordinate: Array, size: int, taps: int, padding: str, aligned: bool
) -> list[tuple[Array, Array, Array]]:
    """Along one axis: where each tap reads, its weight, and whether it counts."""
    at = (coordinate + 1) / 2 * (size - 1) if aligned else ((coordinate + 1) * size - 1) / 2
    at = np.clip(at, -FARTHEST, FARTHEST)
    first = np.rint(at) if taps == 1 else np.floor(at) - (taps == 4)
    found = []
    for tap in range(taps):
        source = index = first.astype(np.int64) + tap
        if padding == "reflection":
            period = max(2 * (size - aligned), 1)
            source = np.minimum(index % period, period - index % period - (not aligned))
        source = np.clip(source, 0, size - 1)
        weight = _tap_weights(np.abs(first + tap - at), GRID_CUBIC if taps == 4 else None)
        found.append((source, weight, (source == index) | (padding != "zeros")))
    return found
