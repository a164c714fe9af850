"""Choosing the next token from its logits."""

import math
from numbers import Integral

import numpy as np

from bevel.errors import BevelError, quoted
from bevel.graph import Array

_NUMBERS = (int, float, np.integer, np.floating)


class Sampler:
    """Divides by the temperature, keeps the `top_k` likeliest, and of those the `top_p` share."""

    def __init__(
        self, temperature: float | None, top_k: int | None, top_p: float | None, seed: int | None
    ) -> None:
        if temperature is None:
            temperature = 0.0 if top_k is None and top_p is None else 1.0
        if not isinstance(temperature, _NUMBERS) or not 0 <= temperature < math.inf:
            raise BevelError(f"temperature must be 0 or more, not {quoted(temperature)}")
        if top_p is not None and not (isinstance(top_p, _NUMBERS) and 0 < top_p <= 1):
            raise BevelError(f"top_p must be above 0 and at most 1, not {quoted(top_p)}")
        self._temperature = float(temperature)
        self._top_k = None if top_k is None else whole_number("top_k", top_k, 0)
        self._top_p = 1.0 if top_p is None else float(top_p)
        seed = None if seed is None else whole_number("seed", seed, 0)
        self._random = np.random.default_rng(seed) if temperature else None

    def choose(self, logits: Array) -> int:
        best = int(logits.argmax())
        if not math.isfinite(logits[best]):
            raise BevelError(f"the model's largest logit is {logits[best]}")
        if self._random is None or self._top_k == 1:
            return best
        tokens = None
        if self._top_k and self._top_k < logits.size:
            tokens = np.sort(np.argpartition(logits, -self._top_k)[-self._top_k :])
        with np.errstate(all="ignore"):
            gaps = (logits if tokens is None else logits[tokens]) - logits[best]
            weights = np.exp(gaps / max(self._temperature, 1e-30))
        places, totals = _nucleus(weights, self._top_p)
        index = totals.searchsorted(self._random.random() * totals[-1], side="right")
        place = places[min(index, len(places) - 1)]
        return int(place if tokens is None else tokens[place])


def _nucleus(weights: Array, share: float) -> tuple[Array, Array]:
    """The fewest places that hold a share of the weight, and their running total."""
    total = float(weights.sum(dtype=np.float64))
    # Those below this bound hold less than the rest of the weight between them: no need to sort.
    places = np.flatnonzero(weights > (1 - share) * total / weights.size * 0.999)
    if share == 1:
        return places, weights[places].cumsum(dtype=np.float64)
    places = places[np.argsort(-weights[places], kind="stable")]
    totals = weights[places].cumsum(dtype=np.float64)
    count = totals.searchsorted(share * total) + 1
    return places[:count], totals[:count]


def whole_number(name: str, number: object, least: int, most: float = math.inf) -> int:
    if (
        isinstance(number, bool)
        or not isinstance(number, Integral)
        or not least <= int(number) <= most
    ):
        span = f"of {least} or more" if most == math.inf else f"from {least} to {most}"
        raise BevelError(f"{name} must be a whole number {span}, not {quoted(number)}")
    return int(number)
