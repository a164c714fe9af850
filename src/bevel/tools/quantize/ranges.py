"""How a value becomes bytes: a factor for each channel that evens them out, and then a range."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bevel.graph import Array
from bevel.tools.quantize.layers import Layer
from bevel.tools.quantize.statistics import Statistics

# A channel that calibration hardly saw may yet be as large as the others.
_LEAST_SHARE = 0.1
# A feed's extreme stands for its neighbours too, and for the larger ones of feeds to come.
_WEIGHT_OF_EXTREMES = 4


class Encoding(NamedTuple):
    """Layers read `(x - centre) / spread`, and their weights and biases make up for it.

    Without a `step`, each row gets a range of its own as the model runs.
    """

    centre: Array
    spread: Array
    step: float | None = None
    zero_point: int = 0


def encoding_for(readers: Sequence[Layer], seen: Statistics) -> Encoding:
    """Rounding errors are least where a channel's values and its weights stand out alike."""
    squares = sum(np.einsum("ctf,ctf->c", x.weights, x.weights) for x in readers)
    norms, (lows, highs) = np.sqrt(squares), seen.extremes
    is_image = readers[0].kind == "conv"
    # An image's margins are zeros, so its channels cannot be moved.
    centre = np.zeros_like(seen.mean) if is_image else seen.mean
    reach = np.maximum(highs.max(axis=0) - centre, centre - lows.min(axis=0))
    size = reach if is_image else np.sqrt(reach * seen.deviation)
    spread = np.sqrt(_evened(size) / _evened(norms)).astype(np.float32)
    if not is_image:
        return Encoding(centre, spread)
    costs = (spread * _evened(norms)) ** 2
    return Encoding(centre, spread, *_range(seen, spread, costs))


def _evened(sizes: Array) -> Array:
    """Relative to their mean, and none far below it."""
    mean = sizes.mean(dtype=np.float64)
    return np.maximum(sizes / mean, _LEAST_SHARE) if mean > 1e-30 else np.ones_like(sizes)


def _range(seen: Statistics, spread: Array, costs: Array) -> tuple[float, int]:
    """The step and zero point that balance the error of rounding against that of clipping.

    The extremes show a long tail, and typical rows a crowded end, such as the white of a page.
    """
    lows, highs, typical = (array / spread for array in (*seen.extremes, seen.typical))
    rounded = float(costs @ seen.nonzero_in_a_feed)
    counts = np.repeat(
        [_WEIGHT_OF_EXTREMES / len(lows), seen.rows_in_a_feed / len(typical)],
        [len(lows), len(typical)],
    )

    def best_end(values: Array, other: float) -> float:
        ends = max(float(values.max()), 0) * np.geomspace(1, 0.1, 40)
        rows, channels = np.nonzero(values > ends[-1])
        large, weights = values[rows, channels], counts[rows] * costs[channels]
        clipping = [np.maximum(large - end, 0) ** 2 @ weights for end in ends]
        return float(ends[np.argmin(rounded * ((ends + other) / 255) ** 2 / 12 + clipping)])

    above = best_end(np.concatenate([highs, typical]), max(-float(lows.min()), 0))
    below = best_end(-np.concatenate([lows, typical]), above)
    step = float(np.float32((above + below) / 255))
    return (step, round(below / step)) if step > 1e-30 else (1.0, 0)
