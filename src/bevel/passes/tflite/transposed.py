"""Transposed convolutions, cropped to the size that the operator asks for."""

from collections.abc import Sequence

import numpy as np

from bevel.errors import BevelError
from bevel.graph import Array, Node, Value
from bevel.passes.tflite.builder import Builder, lowers
from bevel.passes.tflite.layers import real_bias
from bevel.passes.tflite.windows import channels_first, channels_last, per_axis

_FILTER_ORDERS = {"TRANSPOSE_CONV": (3, 0, 1, 2), "CONV_3D_TRANSPOSE": (4, 3, 0, 1, 2)}


@lowers(*_FILTER_ORDERS)
def transposed_convolution(
    b: Builder,
    shape: Value,
    weights: Value,
    x: Value,
    bias: Value | None = None,
    *,
    node: Node,
    padding: str = "SAME",
) -> Value:
    order = _FILTER_ORDERS[node.op_type]
    strides, dilations = (
        per_axis(node, f, len(order)) for f in ("stride_{}", "dilation_{}_factor")
    )
    filters = b.transposed(b.signed(weights, x), order)
    size = b.add("Slice", b.vector(shape), [1], [len(order) - 1])
    cropped = _cropped(b, size, _reach(b, filters, dilations), strides, padding == "SAME")
    return _spread(b, x, filters, bias, strides, dilations, b.add("Div", cropped, 2), size)


@lowers("tflite.custom.Convolution2DTransposeBias")
def mediapipe_transposed_convolution(
    b: Builder, x: Value, weights: Value, bias: Value, *, custom_options: Array
) -> Value:
    """The options are a C struct: the padding (1 is SAME), then the strides across and down."""
    padding, across, down = np.frombuffer(custom_options.tobytes(), "<i4", 3).tolist()
    if min(across, down) < 1:
        raise BevelError("its strides must be at least 1")
    filters = b.transposed(weights, _FILTER_ORDERS["TRANSPOSE_CONV"])
    strides, size, reach = (
        (down, across),
        b.add("Shape", x, start=1, end=3),
        _reach(b, filters, (1, 1)),
    )
    cropped = _cropped(b, size, reach, strides, padding == 1)
    size = b.add("Sub", b.add("Add", b.add("Mul", b.add("Sub", size, 1), strides), reach), cropped)
    return _spread(b, x, filters, bias, strides, (1, 1), b.add("Div", cropped, 2), size)


def _reach(b: Builder, filters: Value, dilations: Sequence[int]) -> list[int]:
    return [(b.size(filters, axis) - 1) * step + 1 for axis, step in enumerate(dilations, 2)]


def _cropped(
    b: Builder, size: Value, reach: list[int], strides: Sequence[int], is_same: bool
) -> Value:
    if not is_same:
        return b.constant([0] * len(reach), np.int64)
    overhang = b.add("Mod", b.add("Sub", size, 1), strides)
    return b.add("Max", b.add("Sub", [width - 1 for width in reach], overhang), 0)


def _spread(
    b: Builder,
    x: Value,
    filters: Value,
    bias: Value | None,
    strides: tuple[int, ...],
    dilations: tuple[int, ...],
    start: Value,
    size: Value,
) -> Value:
    """The part of the full transposed convolution that has this start and size."""
    operands = (b.real(channels_first(b, x)), b.real(filters), real_bias(b, bias, x, filters))
    window = {"strides": strides} | ({"dilations": dilations} if max(dilations) > 1 else {})
    if start.constant is None or size.constant is None or {*map(type, x.shape[1:-1])} != {int}:
        extra = tuple(stride - 1 for stride in strides)
        y = b.add("ConvTranspose", *operands, output_padding=extra, **window)
        y = b.add("Slice", y, start, b.add("Add", start, size), list(range(2, x.rank)))
        # A Slice is content with less than it was asked for.
        whole = b.add("Concat", b.add("Shape", y, end=2), size, axis=0)
        y = b.add("Reshape", y, whole, allowzero=1)
    else:
        full = (np.array(x.shape[1:-1]) - 1) * strides + _reach(b, filters, dilations)
        after = (full - start.constant - size.constant).tolist()
        pads = (*start.constant.tolist(), *(max(n, 0) for n in after))
        extra = tuple(max(-n, 0) for n in after)
        y = b.add("ConvTranspose", *operands, pads=pads, output_padding=extra, **window)
    return channels_last(b, b.result(y), x.rank)
