"""How far one engine's outputs are from another's."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

TOLERANCE = 2e-4


def relative_error(actual: Any, expected: Any) -> float:
    """The largest difference over the largest expected magnitude; the worst, for dicts and lists.

    It is infinite where shapes or strings differ, or where only one side is NaN or infinite.
    """
    if isinstance(expected, Mapping):
        if not isinstance(actual, Mapping) or not actual.keys() >= expected.keys():
            return math.inf
        return relative_error([actual[key] for key in expected], list(expected.values()))
    if isinstance(expected, list):
        if not isinstance(actual, list) or len(actual) != len(expected):
            return math.inf
        return max(map(relative_error, actual, expected), default=0.0)
    actual, expected = np.asarray(actual), np.asarray(expected)
    if actual.shape != expected.shape:
        return math.inf
    if expected.dtype.kind in "OSU":
        return 0.0 if np.array_equal(actual, expected) else math.inf
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    actual, expected = actual.astype(wide), expected.astype(wide)
    finite = np.isfinite(expected) & np.isfinite(actual)
    if not finite.all():
        if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
            return math.inf
        actual, expected = actual[finite], expected[finite]
    difference = float(np.abs(actual - expected).max(initial=0))
    return difference / (float(np.abs(expected).max(initial=0)) or 1.0)
