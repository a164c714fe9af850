"""The time that int8 saves on a layer, from its sizes and the processor's instructions.

An estimate, unlike a timing, gives the same file each time, however busy the machine is. Its unit
is the time of one multiply-add in float32, and `rows` are the pixels or tokens that a layer reads.
"""

import math

from bevel.jit.dot import has_byte_dot
from bevel.jit.target import host_target
from bevel.tools.quantize.layers import Layer

_ROUNDING_AN_INPUT, _SCALING_A_SUM, _STORING_A_FLOAT = 5, 3, 4
_BYTE_PRODUCT, _BYTE_PRODUCT_WITH_DOT = 0.55, 0.3
# From memory, which is all that a product of a few rows waits for.
_READING_A_WEIGHT = 7
# What Winograd's method makes of a float convolution's work, and of the size of its weights.
_WINOGRAD_WORK, _WINOGRAD_WEIGHTS, _WINOGRAD_CHANNELS = 0.38, 4, 16


def float_time(layer: Layer, rows: float) -> float:
    channels, taps, filters = layer.weights.shape
    work: float = rows / _stride(layer) * channels * taps * filters
    reading = _READING_A_WEIGHT * layer.weights.size
    if taps >= 9 and _stride(layer) == 1 and channels >= _WINOGRAD_CHANNELS:
        return min(work + reading, work * _WINOGRAD_WORK + reading * _WINOGRAD_WEIGHTS)
    return work + reading


def saved_time(layer: Layer, rows: float) -> float:
    channels, taps, filters = layer.weights.shape
    product = _BYTE_PRODUCT_WITH_DOT if has_byte_dot(host_target()) else _BYTE_PRODUCT
    each = math.ceil(channels / 4) * 4 * taps * product + _SCALING_A_SUM
    time: float = rows / _stride(layer) * filters * each + rows * channels * _ROUNDING_AN_INPUT
    return float_time(layer, rows) - time - _READING_A_WEIGHT / 4 * layer.weights.size


def saved_by_shortcut(elements: float) -> float:
    return elements * (_STORING_A_FLOAT + _ROUNDING_AN_INPUT)


def _stride(layer: Layer) -> int:
    return int(math.prod(layer.node.attributes.get("strides", ())))
