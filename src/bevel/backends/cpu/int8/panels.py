"""The right factor of an integer product, in panels that are as wide as a tile."""

from typing import Any, NamedTuple

import numpy as np

from bevel.backends.cpu.int8.pairing import in_pairs
from bevel.backends.cpu.int8.tile import Panel, Tile
from bevel.backends.cpu.int8.weights import HEADER_WORDS, as_words, first_sums, headers
from bevel.backends.tensor import Tensor
from bevel.graph import Array
from bevel.jit.dot import NARROW, factors_for, has_narrow_dot
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Pointer
from bevel.jit.target import Target
from bevel.jit.values import I32, Vec


class Panels(NamedTuple):
    """A kernel's argument. A filter has runs of `length` words.

    `offsets` and `ends` are those of paired words, with a row of ends for each panel.
    Without `headers`, sums start from 0.
    """

    words: Any
    length: Any
    headers: Any = None
    offsets: Any = None
    ends: Any = None

    def at(self, k: Kernel, index: Vec, runs: Vec, zero: Pointer | None, tile: Tile) -> Panel:
        width = tile.vectors * k.lanes
        starts = k.stack(width, I32)
        for v in range(0, width, k.lanes):
            first = k.vector(0, I32)
            if zero is not None:
                header = self.headers + index * HEADER_WORDS * width + v
                first = first_sums(header, width, zero[0], tile.factors, k.lanes)
            (starts + v).store(first)
        if self.ends is None:
            return Panel(self.words + index * runs * self.length * width, starts, None, None)
        return Panel(self.words, starts, self.offsets, self.ends + index * (2 * runs + 1))


def packed(target: Target, filters: Array, bias: Array) -> tuple[Tile, Panels]:
    """`filters` is [group, channel, run, depth], and `bias` has a number for each channel."""
    channels, factors = filters.shape[1], factors_for(target, filters)
    tile, paired = Tile.best(target, NARROW, channels), None
    if has_narrow_dot(target):
        terms = _in_panels(_whole_words(filters), tile.vectors * target.lanes)
        paired = in_pairs(terms.view(filters.dtype).reshape(-1, *terms.shape[-2:], 4))
    if paired is None:
        tile = Tile.best(target, factors, channels)
        words = _in_panels(as_words(filters, factors), tile.vectors * target.lanes)
    else:
        words = paired.words
    starts = headers(filters.reshape(len(bias), -1), bias).reshape(-1, channels, HEADER_WORDS)
    panels = Panels(
        Tensor.of(words),
        -(-filters.shape[-1] // tile.factors.terms),
        Tensor.of(_in_panels(starts, tile.vectors * target.lanes)),
    )
    if paired is None:
        return tile, panels
    each = 2 * filters.shape[2]
    ends = np.lib.stride_tricks.sliding_window_view(paired.ends, each + 1)[::each].copy()
    return tile, panels._replace(offsets=Tensor.of(paired.offsets), ends=Tensor.of(ends))


def _whole_words(filters: Array) -> Array:
    """Each four weights as one element, since NumPy moves those far quicker."""
    if spare := -filters.shape[-1] % 4:
        filters = np.pad(filters, [(0, 0)] * 3 + [(0, spare)])
    return np.ascontiguousarray(filters).view(f"u{4 * filters.itemsize}")


def _in_panels(words: Array, width: int) -> Array:
    """[group, channel, ...] as [group, panel, ..., channel], with zeros to fill the last panel."""
    groups, channels, *others = words.shape
    if spare := -channels % width:
        words = np.concatenate([words, np.zeros((groups, spare, *others), words.dtype)], axis=1)
    return np.ascontiguousarray(np.moveaxis(words.reshape(groups, -1, width, *others), 2, -1))
