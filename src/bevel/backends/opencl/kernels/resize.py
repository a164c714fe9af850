"""Resize, nearest or linear, in one pass for each axis that changes."""

import numpy as np

from bevel.backends.opencl.formula import Output
from bevel.backends.opencl.kernels.elementwise import for_each_element
from bevel.backends.opencl.registry import F32, emitter, only_float32
from bevel.backends.opencl.schedule import Schedule
from bevel.backends.tensor import Tensor
from bevel.graph import Node, TensorType, Value
from bevel.ops.checks import replaced
from bevel.ops.resize import resize_scales

_ALONG_AXIS = """
const int position = at[axis], length = shape[axis], last = size - 1;
const float factor = scale[0];
const float source = factor == 1 && length == size ? position : {mapping};
const float below = floor(source), fraction = source - below;
at[axis] = 0;
x += offset_of(at, x_step, RANK);
at[axis] = position;
const float low = x[clamp((int)below, 0, last) * x_step[axis]];
const float high = x[clamp((int)below + 1, 0, last) * x_step[axis]];
const float value = {blend};
"""
_MAPPINGS = {
    "asymmetric": "position / factor",
    "align_corners": "(float)position * last / max(length - 1, 1)",
    "half_pixel": "(position + 0.5f) / factor - 0.5f",
    "pytorch_half_pixel": "length > 1 ? (position + 0.5f) / factor - 0.5f : 0",
    "tf_half_pixel_for_nn": "(position + 0.5f) / factor",
}
# A fraction that misses a half by a rounding error is still a tie.
_BLENDS = {
    "linear": "fraction == 0 ? low : (1 - fraction) * low + fraction * high",
    "floor": "low",
    "ceil": "fraction > 0 ? high : low",
    "round_prefer_floor": "fraction > 0.500001f ? high : low",
    "round_prefer_ceil": "fraction > 0.499999f ? high : low",
}


def _ways(node: Node) -> tuple[str, str]:
    mapping = node.attributes.get("coordinate_transformation_mode", "half_pixel")
    mode = node.attributes.get("mode", "nearest")
    rounding = node.attributes.get("nearest_mode", "round_prefer_floor")
    return mapping, rounding if mode == "nearest" else mode


def _unknown_way(node: Node) -> str | None:
    mapping, blend = _ways(node)
    if mapping not in _MAPPINGS or blend not in _BLENDS:
        return f"its kernel has no mode {blend if mapping in _MAPPINGS else mapping}"
    return "its kernel does not antialias" if node.attributes.get("antialias") else None


@emitter("Resize", checks=(only_float32, _unknown_way))
def resize(s: Schedule, node: Node, x: Tensor, *_: Tensor | None) -> Tensor:
    mapping, blend = _ways(node)
    body = _ALONG_AXIS.format(mapping=_MAPPINGS[mapping], blend=_BLENDS[blend])
    order = x.order
    for axis, (length, factor) in enumerate(
        zip(node.output.shape, resize_scales(node), strict=True)
    ):
        if (length, factor) != (x.shape[axis], 1):
            scale = Value(node.graph, "", TensorType(F32, ()))
            scale.known = np.array(factor, object)
            result = s.allocate(F32, replaced(x.shape, axis, length), order)
            for_each_element(
                s,
                "resize",
                body,
                Output(result.permute(order)),
                x=x.permute(order),
                axis=order.index(axis),
                size=x.shape[axis],
                scale=s.tensor(scale),
            )
            x = result
    return x
