"""The integers that each layer would have, before it is decided which layers get them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from bevel.graph import Array
from bevel.tools.quantize.layers import Layer, Site
from bevel.tools.quantize.ranges import Encoding, encoding_for
from bevel.tools.quantize.rounding import (
    BLOCK,
    Feedback,
    feedback_for,
    table_to_bytes,
    to_bytes,
    to_four_bits,
)
from bevel.tools.quantize.statistics import Statistics

# In steps of the sums, a convolution's bias must leave room for them in 32 bits.
_LARGEST_BIAS = 2**28


class Weights(NamedTuple):
    """`bias` makes up for the mean error of the rest. Only four-bit codes have zero points."""

    codes: Array
    scales: Array
    bias: Array
    zero_points: Array | None = None


@dataclass
class Recipe:
    weights: dict[Layer, Weights] = field(default_factory=dict)
    encodings: dict[Site, Encoding] = field(default_factory=dict)


def make_recipe(
    layers: Sequence[Layer],
    statistics: dict[Site, Statistics],
    in_four_bits: bool,
    progress: Callable[[int, int], None],
) -> Recipe:
    """It empties `statistics` on the way, to give their memory back."""
    recipe, readers = Recipe(), dict[Site, list[Layer]]()
    for layer in layers:
        if layer.kind == "table":
            recipe.weights[layer] = Weights(*table_to_bytes(layer.weights[:, 0].T), layer.bias)
        else:
            readers.setdefault(layer.site, []).append(layer)
    for site, group in readers.items():
        seen = statistics.pop(site)
        if in_four_bits:
            feedback = feedback_for(seen, np.ones_like(seen.mean))
        else:
            recipe.encodings[site] = encoding_for(group, seen)
            feedback = feedback_for(seen, recipe.encodings[site].spread)
        for layer in group:
            recipe.weights[layer] = (
                _four_bits(layer, seen, feedback)
                if in_four_bits
                else _bytes(layer, seen.mean, recipe.encodings[site], feedback)
            )
            progress(len(recipe.weights), len(layers))
    return recipe


def _bytes(layer: Layer, mean: Array, encoding: Encoding, feedback: Feedback) -> Weights:
    centre, spread, step, _ = encoding
    least = np.abs(layer.bias) / (step * _LARGEST_BIAS) if step else np.zeros_like(layer.bias)
    codes, scales = to_bytes(layer.weights * spread[:, None, None], feedback, least)
    wanted = mean @ layer.weights.sum(axis=1)
    given = (mean - centre) / spread @ codes.sum(axis=1, dtype=np.float32) * scales
    return Weights(codes, scales, layer.bias + wanted - given)


def _four_bits(layer: Layer, seen: Statistics, feedback: Feedback) -> Weights:
    weights, variances = layer.weights[:, 0], (seen.deviation**2).astype(np.float32)
    codes, scales, zero_points = to_four_bits(weights, feedback, variances + variances.mean())
    blocks = np.arange(len(codes)) // BLOCK
    errors = weights - (codes - zero_points.astype(np.float32)[blocks]) * scales[blocks]
    return Weights(codes, scales, layer.bias + seen.mean @ errors, zero_points)
