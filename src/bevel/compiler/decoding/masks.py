"""What a model's masks do, found by computing them.

Exporters spell a causal mask in too many ways to match. But it depends on nothing but the two
lengths, so it is computed for some, from the shortest to the longest that the variant may serve.
"""

from collections.abc import Sequence

import numpy as np

from bevel.backends.reference.interpreter import Interpreted
from bevel.compiler.decoding.step import P, S
from bevel.compiler.specialize.carving import carve, needed_nodes
from bevel.dims import Evaluator, Facts, less_equal, substitute
from bevel.errors import BevelError
from bevel.graph import Array, Value
from bevel.program.decoder import CAPACITY, NEW, PAST

# The mildest penalty with which exporters hide a key.
_HIDDEN = -10000.0
_PROBED_TOKENS = (1, 2, 7)


def window_of(masks: Sequence[Value]) -> int | None:
    """How many keys the masks of a `bevel.Attention` show each query, with 0 for all.

    None if they do more than that.
    """
    samples, window = _samples(masks), 0
    for sizes, (mask, *keep) in samples:
        total = sizes[PAST] + sizes[NEW]
        ages = np.arange(sizes[PAST], total)[:, None] - np.arange(total)
        shown, hidden = (mask == 0) & (keep[0] if keep else True), mask <= _HIDDEN
        if not window and hidden[0, 0, -1].any():
            window = max(int(shown[0, 0, -1].sum()), 1)
        if not ((ages < 0) | np.where(ages < (window or total), shown, hidden)).all():
            return None
    return window if samples else None


def is_never_set(flags: Value) -> bool:
    samples = _samples([flags])
    return bool(samples) and not any(array.any() for _, (array,) in samples)


def _samples(values: Sequence[Value]) -> list[tuple[dict[str, int], list[Array]]]:
    """The values at some lengths, the longest first. None, if they depend on more than those."""
    graph = values[0].graph
    part, inputs = carve(graph, needed_nodes(list(graph), values), values)
    if inputs:
        return []
    program, samples = Interpreted(part), []
    for sizes in _lengths(graph.facts):
        arrays = [np.empty([substitute(n, sizes) for n in v.shape], v.dtype) for v in values]
        try:
            program.reshape(sizes, ())((*arrays, None))
        except BevelError:
            return []
        samples.append((sizes, arrays))
    for sizes, _ in samples[:1]:
        graph.facts.decide(less_equal(P + S, sizes[PAST] + sizes[NEW]), usually=True)
    return samples


def _lengths(facts: Facts) -> list[dict[str, int]]:
    """Lengths that pass the guards, the longest first."""
    guards, hints = Evaluator(facts.guards), facts.hints

    def sizes(new: int, total: int) -> dict[str, int]:
        return {**hints, NEW: new, PAST: total - new}

    low, high = hints[PAST] + hints[NEW], hints[CAPACITY]
    counts = [n for n in _PROBED_TOKENS if n <= low and all(guards(sizes(n, low)))] or [hints[NEW]]
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if all(guards(sizes(counts[0], middle))) else (low, middle - 1)
    totals = dict.fromkeys([low, *(max(low * n // 7, 1) for n in range(6, 0, -1)), 13, 7, 2, 1])
    tried = (sizes(new, total) for total in totals for new in counts if new <= total <= low)
    return [each for each in tried if all(guards(each))]
