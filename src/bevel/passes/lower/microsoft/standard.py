"""Operators that ONNX Runtime had before ONNX did, or has with the channels last."""

import numpy as np

from bevel.graph import Node, Value
from bevel.passes.lower.registry import lowering
from bevel.passes.rewrite import Patch

_SAME_NAME = ("GatherND", "Trilu", "Range")
_OF_IMAGES = {"QLinearConv": "QLinearConv", "NhwcMaxPool": "MaxPool"}


@lowering(*(f"com.microsoft.{op}" for op in _SAME_NAME))
def renamed(patch: Patch, *inputs: Value | None, node: Node) -> Value:
    operands = list(inputs)
    if node.op_type == "GatherND" and (indices := node.input(1)):
        operands[1] = patch.cast(indices, np.int64)
    if node.op_type == "Range":
        operands = [x and patch.reshape(x, ()) for x in inputs]
        return patch.add("Range", *operands[:2], (operands[2:] and operands[2]) or 1)
    return patch.add(node.op_type, *operands, **node.attributes)


@lowering("com.microsoft.GridSample")
def grid_sample(patch: Patch, *inputs: Value | None, node: Node, mode: str = "bilinear") -> Value:
    return patch.add("GridSample", *inputs, **node.attributes | {"mode": mode.removeprefix("bi")})


@lowering(*(f"com.microsoft.{op}" for op in _OF_IMAGES))
def of_images(patch: Patch, *inputs: Value | None, node: Node) -> Value | None:
    attributes, x = dict(node.attributes), node.input(0)
    if x is None or x.rank < 3:
        return None
    is_last = attributes.pop("channels_last", node.op_type.startswith("Nhwc"))
    order = (0, x.rank - 1, *range(1, x.rank - 1)) if is_last else range(x.rank)
    y = patch.add(_OF_IMAGES[node.op_type], patch.transpose(x, order), *inputs[1:], **attributes)
    return patch.transpose(y, np.argsort(order))
