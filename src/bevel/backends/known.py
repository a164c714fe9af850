"""The arrays of values whose elements follow from the symbols."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np

from bevel.dims import Evaluator, Sizes
from bevel.graph import Array, DType, Value


class KnownValues:
    """Gives an array for each of some values that have `known`, once the symbols are bound."""

    def __init__(self, values: Iterable[Value]) -> None:
        self.layouts: list[tuple[DType, tuple[int, ...], int]] = []
        elements: list[Any] = []
        for value in values:
            self.layouts.append((value.dtype, value.contents.shape, value.contents.size))
            elements += value.contents.ravel().tolist()
        self.evaluate = Evaluator(elements)

    def __call__(self, sizes: Sizes) -> list[Array]:
        elements = iter(self.evaluate(sizes))
        return [
            _array(list(islice(elements, count)), dtype).reshape(shape)
            for dtype, shape, count in self.layouts
        ]


def _array(elements: list[Any], dtype: DType) -> Array:
    try:
        return np.array(elements, dtype)
    except OverflowError:
        # Expressions are exact, while the model's own integers wrap around.
        return np.array([element % (1 << 64) for element in elements], np.uint64).astype(dtype)
