"""Rearranges words of weights so that PMADDUBSW, which sums in 16 bits, is exact on any input.

A word that could overflow by itself is cut into halves, which read the same inputs. Then, since
widening costs as much as multiplying, words get partners with which they can share that step. In
trained filters few words need cutting, and most find a partner.
"""

from functools import cache, reduce
from typing import NamedTuple

import numpy as np

from bevel.graph import Array
from bevel.jit.dot import LARGEST_NARROW_SUM
from bevel.jit.values import I8, I16, I32, U8, U16

# With more words than this for each, products of 16-bit numbers are quicker.
_MOST_GROWTH = 1.4
_DISTANCES = (1, 2, 1, 3, 2, 4)


class Paired(NamedTuple):
    """`words` is [word, channel], and `offsets` has the place in its run of each one's input.

    Run `i` has its pairs from `ends[2 * i]`, and single words from the next end to the one after.
    """

    words: Array
    offsets: Array
    ends: Array


def in_pairs(runs: Array) -> Paired | None:
    """`runs` is [run, word, channel, term]. The result is None if too many words need cutting."""
    count, length = runs.shape[:2]
    words, places = runs.reshape(count * length, -1), np.arange(count * length)
    while words.dtype != I8 and (wide := _any((words < -128) | (words > 127))).any():
        words, places = _cut(words, places, wide)
    words = words.astype(I8, copy=False)
    reach = _reach(words)
    large = _any(reach > LARGEST_NARROW_SUM)
    if len(words) + large.sum() > _MOST_GROWTH * count * length:
        return None
    if large.any():
        words, places = _cut(words, places, large)
        reach = np.concatenate([reach, _reach(words[len(reach) :])])
        reach[np.flatnonzero(large)] = _reach(words[np.flatnonzero(large)])

    paired, single = _partners(reach, places // length, np.argsort(places, kind="stable"))
    lists = np.concatenate([places[paired] // length * 2, places[single] // length * 2 + 1])
    order = np.concatenate([paired, single])[np.argsort(lists, kind="stable")]
    ends = np.bincount(lists + 1, minlength=2 * count + 1).cumsum()
    return Paired(words.take(order, 0).view(I32), (places[order] % length * 4).astype(I32), ends)


def _cut(words: Array, places: Array, chosen: Array) -> tuple[Array, Array]:
    """Moves half of each chosen word into a new one at the end."""
    halves = words[chosen] >> 1
    words = np.concatenate([words, halves])
    words[np.flatnonzero(chosen)] -= halves
    return words, np.concatenate([places, places[chosen]])


def _reach(words: Array) -> Array:
    """For each 16-bit sum, the total of its positive weights and that of its negative ones."""
    return _reaches().take(words.view(U16), mode="wrap").view(U8)


@cache
def _reaches() -> Array:
    """`_reach` of every two weights, as 16 bits."""
    weights = np.arange(256, dtype=U8).view(I8).astype(I16)
    up, down = (np.add.outer(side, side) for side in (weights.clip(0), (-weights).clip(0)))
    return np.stack([up, down], axis=-1).clip(max=255).astype(U8).view(U16).reshape(-1)


def _any(flags: Array) -> Array:
    """Of each row. NumPy reduces short rows slowly, so this goes by columns of eight flags."""
    found: Array = reduce(np.bitwise_or, flags.view(np.uint64).T) != 0
    return found


def _partners(reach: Array, runs: Array, left: Array) -> tuple[Array, Array]:
    """The indices of the pairs, partner after partner, and of the rest. Neighbours go first."""
    pairs = []
    for distance in _DISTANCES:
        first = np.arange(len(left) - distance)
        first = first[first // distance % 2 == 0]
        a, b = left[first], left[first + distance]
        fits = (runs[a] == runs[b]) & ~_any(
            reach.take(a, 0) > LARGEST_NARROW_SUM - reach.take(b, 0)
        )
        pairs.append(np.stack([a[fits], b[fits]], axis=1).reshape(-1))
        left = np.delete(left, [first[fits], first[fits] + distance])
    return np.concatenate(pairs), left
