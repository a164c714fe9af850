"""Matrix products, and convolutions as products that read their windows in place."""

import math

import numpy as np

from bevel.backends.cpu.int8.panels import packed
from bevel.backends.cpu.int8.product import Offsets, Source, Windows, multiply
from bevel.backends.cpu.int8.results import Results
from bevel.backends.cpu.int8.staging import staged
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor
from bevel.graph import Array
from bevel.jit.dot import factors_for, has_byte_dot
from bevel.jit.values import I32
from bevel.ops.window import Window

# With this many filters, a quicker product pays for one more filter that sums each window.
_MANY_FILTERS = 64


def convolve(
    s: Schedule, x: Tensor, zero: Tensor, weights: Array, frame: Window, groups: int, out: Results
) -> None:
    """`x` is a dense [batch, *image, channels], and `weights` are [filters, *kernel, depth]."""
    depth, stride, offsets = weights.shape[-1], frame.strides[-1], None
    if groups == 1 and len(weights) >= _MANY_FILTERS and has_byte_dot(s.target):
        weights, offsets = _narrowed(s, x, zero, weights, frame, out)
    if groups == 1 and (frame.dilations[-1] == 1 or frame.kernel[-1] == 1):
        fold = out.foldable(s.target.lanes) if stride <= frame.kernel[-1] else 1
        weights, out, stride = _side_by_side(weights, fold, stride), out.folded(fold), stride * fold
        weights = weights.reshape(*weights.shape[:-2], 1, -1)
    (out, bias), (*taps, length) = out.without_bias(), weights.shape[1:]
    tile, panels = packed(s.target, weights.reshape(groups, -1, math.prod(taps), length), bias)
    has_margins = any(amount != 0 for amount in (*frame.pads_before, *frame.pads_after))
    is_matrix = groups == 1 and not has_margins and {*frame.kernel, *frame.strides} == {1}
    # Layers that are staged whole get a source too, so that all have one kernel.
    source = None if x.dtype == tile.factors.inputs else Source(x, length if is_matrix else 0)
    needs_staging = not is_matrix if source else length % tile.factors.terms
    if has_margins or needs_staging:
        x = staged(s, x, zero, tile.factors.inputs, frame.pads_before, frame.pads_after)

    steps = (1, *frame.strides[:-1], stride)
    strides = tuple(a * b for a, b in zip(x.strides[:-1], steps, strict=True))
    tap_strides = tuple(a * b for a, b in zip(x.strides[1:-1], frame.dilations, strict=True))
    windows = Windows(x, zero, out.image, strides, tuple(taps), tap_strides, depth, source)
    multiply(s, windows, tile, panels, groups, out, offsets)


def _narrowed(
    s: Schedule, x: Tensor, zero: Tensor, weights: Array, frame: Window, out: Results
) -> tuple[Array, Offsets | None]:
    """Centres filters that their zero points have pushed out of the range of quick products."""
    if factors_for(s.target, weights).terms == 4:
        return weights, None
    axes = tuple(range(1, weights.ndim))
    low, high = (end(axes, keepdims=True).astype(np.int16) for end in (weights.min, weights.max))
    middles = (low + high + 1) // 2
    if factors_for(s.target, np.stack([low, high]) - middles).terms != 4:
        return weights, None
    sums = Results(s.allocate(I32, (*out.image, 1)), out.image, 1)
    convolve(s, x, zero, np.ones_like(weights[:1]), frame, 1, sums)
    return weights - middles, Offsets(Tensor.of(middles.reshape(-1).astype(I32)), sums.tensor)


def _side_by_side(weights: Array, count: int, stride: int) -> Array:
    """Filters that give `count` neighbouring pixels at once, from the window that covers them."""
    if count == 1:
        return weights
    others = [(0, 0)] * (weights.ndim - 2)
    shifts = [(i * stride, (count - 1 - i) * stride) for i in range(count)]
    return np.concatenate([np.pad(weights, [*others, shift, (0, 0)]) for shift in shifts])
