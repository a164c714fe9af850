"""Rounding weights so that a layer's results change least, though the weights may change more.

Channels are rounded in turn. Each one's error is passed on to those still to come, as far as their
inputs are correlated with its own: the method of GPTQ, in the form that needs no inverse.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from bevel.graph import Array
from bevel.jit.dot import LARGEST_NARROW_SUM
from bevel.tools.quantize.statistics import Statistics

BLOCK = 32
_LEAST_SCALE = 1e-20
_NARROWINGS = (1.0, 0.94, 0.88, 0.8)

Feedback = list[Array]
"""For each span of channels: [channel, earlier channel], how much of its error is taken on."""


class Blocks(NamedTuple):
    """`codes` are [channel, filter], and the others [block, filter]."""

    codes: Array
    scales: Array
    zero_points: Array


def feedback_for(seen: Statistics, spread: Array) -> Feedback:
    """Correlations that few rows have shown are trusted less."""
    shares = []
    for span, covariance in zip(seen.spans, seen.covariances(), strict=True):
        matrix = (covariance / np.outer(spread[span], spread[span])).astype(np.float64)
        variances = np.maximum(matrix.diagonal(), 0)
        doubt = 0.02 + len(matrix) / (len(matrix) + seen.sampled) / 2
        np.fill_diagonal(matrix, variances + doubt * (variances + variances.mean()) + 1e-30)
        upper = np.linalg.cholesky(matrix[::-1, ::-1])[::-1, ::-1]
        shares.append(np.ascontiguousarray((upper / upper.diagonal()).T, np.float32))
    return shares


def _in_turn(
    weights: Array, feedback: Feedback, begin: Callable[[int, Array], Callable[[int, Array], Array]]
) -> None:
    """`begin` is shown each block of channels, and gives the function that rounds one of them."""
    first = 0
    for shares in feedback:
        errors = np.empty((len(shares), weights.shape[1]), np.float32)
        for start in range(0, len(shares), BLOCK):
            block = slice(start, min(start + BLOCK, len(shares)))
            wanted = weights[first:][block] + shares[block, :start] @ errors[:start]
            nearest = begin(first + start, wanted)
            for row, own in enumerate(wanted, start):
                own += shares[row, start:row] @ errors[start:row]
                errors[row] = weights[first + row] - nearest(first + row, own)
        first += len(shares)


def to_bytes(weights: Array, feedback: Feedback, least: Array) -> tuple[Array, Array]:
    """Codes like `weights`, [channel, tap, filter], and a scale of `least` or more for each filter.

    Without VNNI, x86 adds the products of two neighbouring channels in 16 bits, and ONNX Runtime
    lets that sum saturate. No two neighbours here are large enough, which costs less than a bit.
    """
    channels = len(weights)
    largest = LARGEST_NARROW_SUM // 2 if channels % 2 else 127
    scales = np.maximum(np.abs(weights).max(axis=(0, 1)) / largest, np.maximum(least, _LEAST_SCALE))
    if channels % 2 == 0:
        sums = np.abs(weights[::2] + weights[1::2]).max(axis=(0, 1))
        scales = np.maximum(scales, sums / LARGEST_NARROW_SUM)
    scales = scales.astype(np.float32)
    steps = np.ascontiguousarray(weights / scales).reshape(channels, -1)
    codes = np.empty(steps.shape, np.int8)

    def nearest(channel: int, wanted: Array) -> Array:
        rounded = np.minimum(np.maximum(np.rint(wanted), -largest), largest)
        if channel % 2:
            other = codes[channel - 1].astype(np.float32)
            pair = np.minimum(np.maximum(rounded + other, -LARGEST_NARROW_SUM), LARGEST_NARROW_SUM)
            rounded = pair - other
        codes[channel] = rounded
        return np.asarray(rounded)

    _in_turn(steps, feedback, lambda first, block: nearest)
    return codes.reshape(weights.shape), scales


def to_four_bits(weights: Array, feedback: Feedback, importance: Array) -> Blocks:
    """`weights` are [channel, filter]. An error in a channel counts by its `importance`."""
    shape = (-(-len(weights) // BLOCK), weights.shape[1])
    result = Blocks(np.empty(weights.shape, np.uint8), np.empty(shape, "f4"), np.empty(shape, "u1"))

    def begin(first: int, block: Array) -> Callable[[int, Array], Array]:
        trials = list(_ranges(block, importance[first : first + BLOCK]))
        errors, scales, zeros = np.array(trials).swapaxes(0, 1)
        best = errors.argmin(axis=0), np.arange(shape[1])
        scale, zero = scales[best], zeros[best]
        result.scales[first // BLOCK], result.zero_points[first // BLOCK] = scale, zero

        def nearest(channel: int, wanted: Array) -> Array:
            codes = np.minimum(np.maximum(np.rint(wanted / scale) + zero, 0), 15)
            result.codes[channel] = codes
            return np.asarray((codes - zero) * scale)

        return nearest

    _in_turn(np.ascontiguousarray(weights), feedback, begin)
    return result


def _ranges(block: Array, importance: Array) -> Iterator[tuple[Array, Array, Array]]:
    """The error, scale and zero point of each filter, for its whole range and for narrower ones."""
    low, high = np.minimum(block.min(axis=0), 0), np.maximum(block.max(axis=0), 0)
    whole = np.maximum((high - low) / 15, _LEAST_SCALE)
    zero = np.rint(-low / whole)
    for share in _NARROWINGS:
        steps = block / (scale := whole * share)
        steps -= np.minimum(np.maximum(np.rint(steps), -zero), 15 - zero)
        yield importance @ (steps * steps) * share**2, scale, zero


def table_to_bytes(table: Array) -> tuple[Array, Array]:
    """With a scale for each row, as a column."""
    scales = np.maximum(np.abs(table).max(axis=1, keepdims=True) / 127, _LEAST_SCALE)
    return np.rint(table / scales).astype(np.int8), scales
