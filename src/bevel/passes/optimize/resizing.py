"""Resizes whose sizes depend on the precision in which they are worked out.

A runtime multiplies in float32, where 10 × 0.7 is 7. ONNX's shape inference does it in float64,
gets 6.9999999, and refuses the model as soon as it knows the 10.
"""

import numpy as np

from bevel.graph import Array, Graph, Node
from bevel.passes.rewrite import Patch

_SIZES_OPSET = 11
_SCALES = 2


def settle_resizes(graph: Graph) -> None:
    for node in [node for node in graph if node.op in ("Resize", "Upsample")]:
        port = _SCALES if node.op == "Resize" and node.version >= _SIZES_OPSET else 1
        x, given = node.input(0), node.input(port)
        scales = given.constant if given else None
        if x is None or not x.type.is_complete or scales is None:
            continue
        dims = [x.shape[axis] for axis in node.attributes.get("axes", range(x.rank))]
        if scales.shape != (len(dims),):
            continue
        known = np.array([dim if isinstance(dim, int) else 0 for dim in dims])
        wanted = np.floor(known.astype(np.float32) * scales).astype(np.int64)
        is_disputed = wanted > np.floor(known * scales.astype(np.float64))
        if not is_disputed.any():
            continue
        crops = node.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
        if port == _SCALES and known.all() and not crops:
            _state_sizes(node, known, scales, wanted)
        else:
            # The next float is above the real quotient, and moves each sample by one rounding.
            raised = np.where(is_disputed, np.nextafter(scales, np.inf), scales)
            graph.set_input(node, port, graph.add_constant(raised))


def _state_sizes(node: Node, dims: Array, scales: Array, wanted: Array) -> None:
    """A size implies the scale size / dim, so an axis whose scale is another keeps it."""
    is_whole = dims.astype(np.float32) * scales == wanted
    patch = Patch(node)
    sizes = patch.constant(np.where(is_whole, wanted, dims))
    # Before opset 13, these two are not optional.
    empty = patch.constant(np.zeros(0, np.float32)) if node.version < 13 else None
    attributes = {k: v for k, v in node.attributes.items() if k != "keep_aspect_ratio_policy"}
    y = patch.add("Resize", node.input(0), empty, empty, sizes, **attributes)
    if not is_whole.all():
        rest = patch.constant(np.where(is_whole, np.float32(1), scales))
        y = patch.add("Resize", y, empty, rest, **attributes)
    patch.replace_outputs(y)
    patch.commit()
