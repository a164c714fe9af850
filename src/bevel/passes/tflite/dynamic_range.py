"""LiteRT's dynamic range: floats that meet int8 weights are quantized as they come."""

from collections.abc import Callable, Sequence

import numpy as np

from bevel.graph import Value
from bevel.ops.quantized import MOST_BYTE_PRODUCTS
from bevel.passes.tflite.builder import Builder

_ZERO, _ONE, _TOP = np.float32(0), np.float32(1), np.float32(255)


def is_dynamic_range(b: Builder, x: Value, weights: Value, axis: int) -> bool:
    """`axis` is where the weights have their output channels."""
    quantization, data = b.quantizations.get(weights), weights.data
    return (
        quantization is not None
        and data is not None
        and x.dtype == np.float32
        and data.dtype == np.int8
        and 0 < data.size <= MOST_BYTE_PRODUCTS * data.shape[axis]
        and quantization.axis in (None, axis)
        and not any(quantization.zero_points)
    )


def dynamic_product(
    b: Builder,
    x: Value,
    axes: Sequence[int],
    weights: Value,
    axis: int,
    multiply: Callable[[Value], Value],
) -> Value:
    """Each part of `x` along `axes` gets its own range, as in XNNPACK.

    `multiply` gives the sums from the bytes, with channels first among `axes`, and pads nothing.
    """
    low = b.add("Min", b.add("ReduceMin", x, list(axes)), _ZERO)
    width = b.add("Sub", b.add("Max", b.add("ReduceMax", x, list(axes)), _ZERO), low)
    scale = b.add("Where", b.add("Equal", width, _ZERO), _ONE, b.add("Div", width, _TOP))
    zero_point = b.add("Round", b.add("Div", b.add("Neg", low), scale))
    steps = b.add("Add", b.add("Round", b.add("Div", x, scale)), zero_point)
    sums = multiply(b.cast(b.add("Clip", steps, _ZERO, _TOP), np.uint8))

    channels, filters = (-1, *[1] * (len(axes) - 1)), np.moveaxis(weights.contents, axis, 0)
    totals = filters.reshape(len(filters), -1).sum(axis=1, dtype=np.int32).reshape(channels)
    scales = np.array(b.quantizations[weights].scales, np.float32).reshape(channels)
    centred = b.add("Sub", sums, b.add("Mul", b.cast(zero_point, np.int32), totals))
    return b.add("Mul", b.cast(centred, np.float32), b.add("Mul", scale, scales))
