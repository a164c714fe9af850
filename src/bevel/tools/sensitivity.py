"""Rounding errors put into a model on purpose, to see how much its own outputs move."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bevel.graph import Array, Model, scopes


def nudged_model(model: Model, random: np.random.Generator) -> Model:
    """Only matrices and filters change: a vector may hold scales that settle a size."""
    twin = model.copy()
    for _, graph in scopes(twin.graph):
        for value in graph.constants:
            if value.data is not None and sum(size > 1 for size in value.data.shape) > 1:
                value.data = value.known = _nudged(value.data, random)
    return twin


def nudged_feeds(feeds: Mapping[str, Any], random: np.random.Generator) -> dict[str, Any]:
    return {
        name: _nudged(x, random) if isinstance(x, np.ndarray) and x.ndim > 1 else x
        for name, x in feeds.items()
    }


def _nudged(array: Array, random: np.random.Generator) -> Array:
    """Each float moves to a neighbour. Whole numbers stay, as they may be masks or counts."""
    if array.dtype.kind != "f":
        return array
    ends = np.array([0, np.inf], array.dtype)[random.integers(0, 2, array.shape, np.int8)]
    moved: Array = np.nextafter(array, np.copysign(ends, array))
    return np.where(array == np.rint(array), array, moved)
