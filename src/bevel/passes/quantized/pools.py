"""Averages of dequantized values, as sums of the integers."""

import math

import numpy as np

from bevel.graph import Array, Node, Value
from bevel.ops.quantized import converts_bytes
from bevel.ops.reductions import reduced_axes
from bevel.ops.sliding import window_counts
from bevel.ops.window import Window, overhangs, window
from bevel.passes.quantized.movement import REAL, X, fixed_parameters
from bevel.passes.rewrite import Match, Op, rewrite

# Sums of up to this many bytes stay exact in float32.
_MOST_TERMS = 2**24 // 255
_LARGEST_WINDOW = 128


def _fixed_image(x: Value) -> list[int] | None:
    """The sizes after the batch, if they are all known and positive."""
    sizes = [n for n in x.shape[1:] if isinstance(n, int) and n > 0]
    return sizes if len(sizes) == x.rank - 1 >= 2 else None


def _parameters(match: Match) -> tuple[float, float] | None:
    dequantize = match.producer(REAL)
    return fixed_parameters(dequantize) if converts_bytes(dequantize) else None


def _mean(match: Match, sums: Value, count: Array, scale: float) -> Value:
    """Dividing comes first, so that a mean halfway between two steps is exactly that."""
    return match.add("Mul", match.add("Div", match.cast(sums, np.float32), count), scale)


@rewrite(Op("ReduceMean", REAL), shared=True)
def integer_global_mean(match: Match) -> Value | str:
    """Channels may be first or last."""
    x, axes, parameters = match[X], list(reduced_axes(match.node)), _parameters(match)
    sizes = _fixed_image(x)
    if sizes is None or parameters is None:
        return "the image or the scale is not fixed"
    if axes == list(range(1, x.rank - 1)):
        x, sizes = match.transpose(x, (0, x.rank - 1, *axes)), [sizes[-1], *sizes[:-1]]
    elif axes != list(range(2, x.rank)):
        return "it is not over the whole image"
    (scale, zero_point), count = parameters, math.prod(sizes[1:])
    if count > _MOST_TERMS:
        return "its sums could overflow"
    sums = match.reshape(match.add("bevel.ChannelSums", x), match.node.output.shape)
    centred = match.add("Sub", sums, int(zero_point) * count)
    return _mean(match, centred, np.array(count, np.float32), scale)


@rewrite(Op("AveragePool", REAL), shared=True)
def integer_average_pool(match: Match) -> Value | str:
    """A depthwise convolution with ones, to which margins add nothing."""
    node, x, parameters = match.node, match[X], _parameters(match)
    sizes, frame = _fixed_image(x), window(node)
    if sizes is None or parameters is None or node.attributes.get("ceil_mode"):
        return "the image or the scale is not fixed, or it rounds up"
    if x.rank > 4 or math.prod(frame.kernel) > _LARGEST_WINDOW or overhangs(node):
        return "its window is too large"
    sums = match.add(
        "ConvInteger",
        x,
        np.ones((sizes[0], 1, *frame.kernel), np.int8),
        np.array(parameters[1], x.dtype),
        group=sizes[0],
        strides=frame.strides,
        dilations=frame.dilations,
        pads=(*frame.pads_before, *frame.pads_after),
    )
    return _mean(match, sums, _counts(node, frame, sizes[1:]), parameters[0])


def _counts(node: Node, frame: Window, image: list[int]) -> Array:
    """What each window's sum is divided by."""
    if node.attributes.get("count_include_pad") or not any((*frame.pads_before, *frame.pads_after)):
        return np.array(math.prod(frame.kernel), np.float32)
    counts = list(map(node.graph.facts.concrete, node.output.shape[2:]))
    return window_counts(node, frame, image, counts).astype(np.float32)


INTEGER_POOLS = (integer_global_mean, integer_average_pool)
