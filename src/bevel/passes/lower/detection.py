"""NonMaxSuppression as a kernel that fills a table, and a Slice of the rows that it filled."""

import numpy as np

from bevel.graph import Value
from bevel.passes.lower.registry import lowering
from bevel.passes.rewrite import Patch


@lowering("NonMaxSuppression")
def non_max_suppression(
    patch: Patch,
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    most_overlap: Value | None = None,
    floor: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    settings = (most or np.int64(0), most_overlap or np.float32(0), floor)
    table, count = patch.add_node(
        "bevel.Suppress", boxes, scores, *settings, center_point_box=center_point_box, outputs=2
    ).outputs
    return patch.add("Slice", table, [0], count)
