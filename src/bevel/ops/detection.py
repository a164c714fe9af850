"""Non-maximum suppression, with a result whose size is known before it runs."""

import numpy as np

from bevel.graph import Array, TensorType, Value
from bevel.ops.checks import check_rank, check_shape, check_single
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
