"""Winograd's minimal filtering along one axis: m outputs of r taps in m + r - 1 products.

Both sides are evaluated as polynomials at 0, at pairs ±p and at infinity (Toom-Cook). The pairs
share their even and odd parts, and lie near 1, which keeps the rounding error small.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bevel.graph import Array
from bevel.jit.values import Vec, fma

PAIRS = {4: (1.0,), 6: (0.625, 1.5), 8: (0.5, 1.0, 2.0)}


class Transform(NamedTuple):
    """With one tap it changes nothing."""

    outputs: int
    taps: int

    @property
    def points(self) -> int:
        return self.outputs + self.taps - 1

    def of_filter(self) -> Array:
        """The matrix [points, taps] that transforms a filter."""
        if self.taps == 1:
            return np.ones((1, 1))
        finite = np.array([0, *(sign * p for p in PAIRS[self.points] for sign in (1, -1))])
        gaps = (finite[:, None] - finite + np.eye(len(finite))).prod(axis=1)
        rows = np.vander(finite, self.taps, increasing=True) / gaps[:, None]
        return np.vstack([rows, np.eye(self.taps)[-1]])

    def forward(self, inputs: Sequence[Vec]) -> list[Vec]:
        if self.taps == 1:
            return list(inputs)
        pairs = PAIRS[self.points]
        results = [_with_roots(pairs, inputs[0::2])]
        for p in pairs:
            others = [q for q in pairs if q != p]
            even, odd = _with_roots(others, inputs[2::2]), _with_roots(others, inputs[1:-1:2])
            results += [_plus(even, p, odd), _plus(even, -p, odd)]
        return [*results, _with_roots(pairs, inputs[1::2])]

    def back(self, products: Sequence[Vec]) -> list[Vec]:
        if self.taps == 1:
            return list(products)
        both = list(zip(products[1:-1:2], products[2::2], strict=True))
        parts = [a + b for a, b in both], [a - b for a, b in both]
        results = []
        for power in range(self.outputs):
            ends = {0: products[0], self.outputs - 1: products[-1]}
            total = ends.get(power)
            for p, part in zip(PAIRS[self.points], parts[power % 2], strict=True):
                total = part * p**power if total is None else _plus(total, p**power, part)
            assert total is not None
            results.append(total)
        return results


def _with_roots(roots: Sequence[float], terms: Sequence[Vec]) -> Vec:
    """Weights the terms by the coefficients, lowest first, of the product of all (y - root²)."""
    total = terms[-1]
    weights = np.polynomial.polynomial.polyfromroots([root * root for root in roots])
    for weight, term in zip(weights[:-1], terms[:-1], strict=True):
        total = _plus(total, float(weight), term)
    return total


def _plus(total: Vec, weight: float, term: Vec) -> Vec:
    return (
        total + term if weight == 1 else total - term if weight == -1 else fma(term, weight, total)
    )
