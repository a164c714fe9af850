"""Convolutions and pooling, which ONNX defines with channels first."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bevel.dims import trunc_div
from bevel.errors import BevelError
from bevel.graph import Node, Quantization, Value
from bevel.passes.tflite.builder import Builder, lowers
from bevel.passes.tflite.dynamic_range import dynamic_product, is_dynamic_range
from bevel.passes.tflite.layers import real_bias

# LiteRT averages the stored integers and rounds halves away from zero. Dividing by this does the
# same under round-to-even, for any window of fewer than 2,000 elements.
_JUST_UNDER_ONE = np.float32(1 - 2**-20)


def channels_first(b: Builder, x: Value) -> Value:
    return b.transposed(x, (0, x.rank - 1, *range(1, x.rank - 1)))


def channels_last(b: Builder, y: Value, rank: int = 4) -> Value:
    return b.transposed(y, (0, *range(2, rank), 1))


def per_axis(node: Node, field: str, rank: int = 4) -> tuple[int, ...]:
    sizes = tuple(node.attributes.get(field.format(axis), 1) for axis in "dhw"[5 - rank :])
    if min(sizes, default=0) < 1:
        raise BevelError(f"its {field.format('*')} must be at least 1, not {sizes}")
    return sizes


def _window(node: Node, x: Value, kernel: Sequence[int]) -> dict[str, Any]:
    """ONNX's attributes for an operator's window on `x`, with explicit pads where sizes allow."""
    strides = per_axis(node, "stride_{}", x.rank)
    dilations = per_axis(node, "dilation_{}_factor", x.rank)
    window: dict[str, Any] = {"kernel_shape": tuple(kernel), "strides": strides}
    if max(dilations) > 1:
        window["dilations"] = dilations
    if node.attributes.get("padding", "SAME") != "SAME":
        return window
    totals = []
    for size, width, stride, dilation in zip(
        x.shape[1:-1], kernel, strides, dilations, strict=True
    ):
        overhang = 0 if stride == 1 or width == 1 else (size - 1) % stride
        if not isinstance(overhang, int):
            return {**window, "auto_pad": "SAME_UPPER"}
        totals.append(max((width - 1) * dilation - overhang, 0))
    return {**window, "pads": (*(t // 2 for t in totals), *(t - t // 2 for t in totals))}


def _nothing(b: Builder, x: Value, window: Mapping[str, Any], channels: int) -> Value | None:
    """The empty result that LiteRT gives where a `VALID` window is larger than its image."""
    dilations = window.get("dilations", (1,) * (x.rank - 2))
    axes = zip(x.shape[1:-1], window["kernel_shape"], dilations, window["strides"], strict=True)
    counts = [
        trunc_div(n - (width - 1) * gap - 1 + stride, stride) for n, width, gap, stride in axes
    ]
    if b.node.attributes.get("padding", "SAME") == "SAME" or 0 not in counts:
        return None
    shape = (x.shape[0], *counts, channels)
    sizes = [size for size in shape if isinstance(size, int) and size >= 0]
    return b.constant(np.zeros(sizes), b.node.output.dtype) if len(sizes) == x.rank else None


_FILTER_ORDERS = {
    "CONV_2D": (0, 3, 1, 2),
    "DEPTHWISE_CONV_2D": (3, 0, 1, 2),
    "CONV_3D": (4, 3, 0, 1, 2),
}


@lowers(*_FILTER_ORDERS)
def convolution(
    b: Builder, x: Value, weights: Value, bias: Value | None = None, *, node: Node
) -> Value:
    order = _FILTER_ORDERS[node.op_type]
    if x.rank != len(order) or weights.rank != len(order):
        raise BevelError(f"its input and filter must have rank {len(order)}")
    depth, *kernel = (b.size(weights, axis) for axis in order[1:])
    channels, weights = b.size(x, -1), b.signed(weights, x)
    bias = real_bias(b, bias, x, weights)
    window, group = _window(node, x, kernel), max(channels // depth, 1)
    if empty := _nothing(b, x, window, b.size(weights, order[0])):
        return empty
    planes, filters = channels_first(b, x), b.transposed(weights, order)
    if group == 1 and "auto_pad" not in window and is_dynamic_range(b, x, filters, 0):
        y = _dynamic_convolution(b, planes, filters, bias, **window)
    else:
        y = b.add("Conv", b.real(planes), b.real(filters), bias, group=group, **window)
    return channels_last(b, b.result(y), x.rank)


def _dynamic_convolution(
    b: Builder,
    x: Value,
    filters: Value,
    bias: Value | None,
    pads: Sequence[int] = (),
    **window: Any,
) -> Value:
    """Pads first, since each image has a zero point of its own."""
    count = x.rank - 2
    if any(pads):
        x = b.add("Pad", x, [0, 0, *pads[:count], 0, 0, *pads[count:]])
    y = dynamic_product(
        b, x, range(1, count + 2), filters, 0, lambda q: b.add("ConvInteger", q, filters, **window)
    )
    return y if bias is None else b.add("Add", y, b.add("Reshape", bias, [-1, *[1] * count]))


@lowers("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D")
def pool(b: Builder, x: Value, *, node: Node, filter_height: int, filter_width: int) -> Value:
    window = _window(node, x, (filter_height, filter_width))
    if isinstance(x.shape[-1], int) and (empty := _nothing(b, x, window, x.shape[-1])):
        return empty
    y = _pooled(b, x, node, window)
    if node.attributes.get("padding", "SAME") != "SAME":
        # ONNX Runtime's reading keeps one window that overhangs by less than a stride.
        for axis, width, stride in zip(
            (1, 2), window["kernel_shape"], window["strides"], strict=True
        ):
            if stride > 1 and not isinstance(x.shape[axis], int):
                count = b.add("Div", b.add("Add", b.length(x, axis), stride - width), stride)
                y = b.add("Slice", y, [0], count, [axis])
    return y


def _pooled(b: Builder, x: Value, node: Node, window: Mapping[str, Any]) -> Value:
    planes = channels_first(b, x)
    if node.op_type == "MAX_POOL_2D":
        y = b.add("MaxPool", b.real(planes), **window)
    elif node.op_type == "L2_POOL_2D":
        reals = b.real(planes)
        y = b.add("Sqrt", b.add("AveragePool", b.add("Mul", reals, reals), **window))
    elif x in b.quantizations:
        mean = b.add("AveragePool", b.dequantized(planes, Quantization((1.0,), (0,))), **window)
        stored = b.add("QuantizeLinear", mean, _JUST_UNDER_ONE, b.like(x, 0))
        if node.attributes.get("fused_activation_function", "NONE") == "NONE":
            return channels_last(b, stored)
        y = b.dequantized(stored, b.quantizations[x])
    else:
        y = b.add("AveragePool", planes, **window)
    return channels_last(b, b.result(y))


@lowers("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def regroup_depth(b: Builder, x: Value, *, node: Node, block_size: int) -> Value:
    op = node.op_type.title().replace("_", "")
    return channels_last(b, b.add(op, channels_first(b, x), blocksize=block_size))
