"""Orders a panel's words so that two at a time add up in 16 bits.

Without VNNI, widening costs as much as multiplying. Few pairs of words of 7-bit weights could
overflow, so nearly every word has a partner with which it can share that step.
"""

import numpy as np

from bevel.backends.cpu.int8.weights import HEADER_WORDS
from bevel.graph import Array
from bevel.jit.dot import LARGEST_NARROW_SUM
from bevel.jit.values import I32

_ROUNDS = 24
_WORDS_PER_SPARE_PAIR = 16


def in_pairs(panels: Array) -> tuple[Array, Array] | None:
    """[group, panel, word, channel] reordered, and for each panel how to read the inputs.

    That is the number of its words that count, and the offset in bytes of each one's input. A word
    with no partner gets one of zeros. If too many have none, the result is None.
    """
    *counts, length, width = panels.shape
    words = length - HEADER_WORDS
    room = words + 2 * (words // _WORDS_PER_SPARE_PAIR)
    ordered = np.zeros((*counts, HEADER_WORDS + room, width), I32)
    orders = np.zeros((*counts, 1 + room), I32)
    for place in np.ndindex(*counts):
        header, weights = np.split(panels[place], [HEADER_WORDS])
        order = _partners(weights)
        if len(order) > room:
            return None
        chosen = np.where(order[:, None] < 0, 0, weights[order])
        ordered[place][: HEADER_WORDS + len(order)] = np.concatenate([header, chosen])
        orders[place][: 1 + len(order)] = [len(order), *4 * order.clip(0)]
    return ordered, orders


def _partners(words: Array) -> Array:
    """The index of each word, followed by its partner's or by -1. Large ones meet small ones."""
    weights = words.view(np.int8).astype(np.int16)
    sides = np.maximum(np.concatenate([weights, -weights], axis=1), 0)
    reach = sides[:, ::2] + sides[:, 1::2]
    ranked, half = np.argsort(reach.max(axis=1), kind="stable"), len(words) // 2
    small, odd, large = ranked[:half], ranked[half : len(words) - half], ranked[::-1][:half]
    pairs = []
    for _ in range(_ROUNDS):
        fits = (reach[small] + reach[large]).max(axis=1) <= LARGEST_NARROW_SUM
        pairs.append(np.stack([small[fits], large[fits]], axis=1))
        small, large = np.roll(small[~fits], 1), large[~fits]
        if not len(small):
            break
    alone = np.concatenate([small, odd, large])
    return np.concatenate([*pairs, np.stack([alone, np.full_like(alone, -1)], axis=1)]).reshape(-1)
