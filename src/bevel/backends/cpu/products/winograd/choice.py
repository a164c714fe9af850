"""Whether a convolution gains from Winograd's method, and with which tiles."""

from itertools import product as combinations
from math import prod

import numpy as np

from bevel.backends.cpu.products.precision import in_bfloat16
from bevel.backends.cpu.products.winograd.transforms import PAIRS, Transform
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import typical
from bevel.dims import Dim, ceil_div
from bevel.graph import Array, Node, Shape, present
from bevel.ops.window import Window, window

Method = tuple[Transform, Transform]

MOST_TILES = 48
_FEWEST_TILES = 16
_BLOCK_ELEMENTS = 64 * 1024
_MOST_POINTS = 36
_BYTES_PER_CYCLE = 7
_CACHED_BYTES = 512 * 1024
# Rounding errors are larger than a direct convolution's, so a small gain is not taken.
_WORTHWHILE = 0.8
# The transformed products stay in float32, while a direct one would be twice as quick.
_BFLOAT16_SHARE = 0.6


def method_for(s: Schedule, node: Node) -> Method | None:
    """The transforms of rows and of columns that promise to be quickest, if any pay."""
    weights = present(node.inputs)[1].constant
    if weights is None or node.attributes.get("group", 1) != 1:
        return None
    return best_method(s, weights, window(node), node.output.shape[2:])


def best_method(s: Schedule, weights: Array, frame: Window, sizes: Shape) -> Method | None:
    """For a Conv of one group, whose result is an image of `sizes`."""
    if weights.ndim > 4:
        return None
    outputs, channels = map(int, weights.shape[:2])
    if set(frame.strides) != {1} or channels < 16 or not outputs or not np.isfinite(weights).all():
        return None
    if _counts_exactly(weights):
        return None
    frame, image = frame.as_2d(), [1, *map(typical, sizes)][-2:]
    vectors, depth = -(-outputs // s.target.lanes), -(-channels // s.target.lanes)

    def cycles(tiles: int, points: int, tiles_at_once: int) -> float:
        size = 4 * points * channels * outputs
        passes = 1 if size < _CACHED_BYTES else -(-tiles // tiles_at_once)
        return max(tiles * points * channels * vectors / 2, passes * size / _BYTES_PER_CYCLE)

    def estimate(method: Method) -> float:
        axes = zip(image, method, frame.dilations, strict=True)
        tiles = prod(typical(tile_count(max(n, 1), t, d)) for n, t, d in axes)
        points = method[0].points * method[1].points
        moving = tiles * (points * (5 * depth + 8 * vectors) + 60)
        return cycles(tiles, points, block_tiles(points, channels)) + moving

    options = combinations(*map(_transforms, frame.kernel))
    methods = [(a, b) for a, b in options if 1 < a.points * b.points <= _MOST_POINTS]
    best = min(methods, key=estimate, default=None)
    direct = cycles(max(prod(image), 1), prod(frame.kernel), 4 * MOST_TILES)
    direct *= _BFLOAT16_SHARE if in_bfloat16(s) else 1
    return best if best and estimate(best) < _WORTHWHILE * direct else None


def _counts_exactly(weights: Array) -> bool:
    """Whether the filters were designed, as ones or a blur are, and not trained.

    A model may then rely on exact sums, above all on zeros where a mask is empty.
    """
    taps = weights[0, 0].size
    is_whole = all(np.array_equal(each, np.rint(each)) for each in weights)
    return is_whole or all(
        len(set(np.abs(each).ravel().tolist()) - {0}) <= taps for each in weights
    )


def _transforms(taps: int) -> list[Transform]:
    if taps == 1:
        return [Transform(1, 1)]
    return [Transform(points - taps + 1, taps) for points in PAIRS if 1 <= points - taps <= 4]


def tile_count(size: Dim, transform: Transform, dilation: int) -> Dim:
    return ceil_div(size, transform.outputs * dilation) * dilation


def block_tiles(points: int, channels: int) -> int:
    return min(max(_BLOCK_ELEMENTS // (points * channels), _FEWEST_TILES), MOST_TILES)
