"""The type of a value: element type, shape and quantization."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from bevel.dims import Dim
from bevel.errors import printable

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[Dim, ...]


@dataclass(frozen=True, slots=True)
class Quantization:
    """`real = scale * (stored - zero_point)`, for the whole tensor or for each index of `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None = None


@dataclass(frozen=True, slots=True)
class TensorType:
    """`dtype` and `shape` are None where unknown. Strings have NumPy's object dtype.

    `container` is "" for a tensor. Otherwise it says what holds the tensors, outermost first:
    "sequence", "optional", "optional sequence", "map" and so on.
    """

    dtype: DType | None = None
    shape: Shape | None = None
    quantization: Quantization | None = None
    container: str = ""

    @property
    def is_complete(self) -> bool:
        """Whether this is a tensor whose element type and rank are known."""
        return self.dtype is not None and self.shape is not None and not self.container

    def with_shape(self, shape: Iterable[Dim]) -> TensorType:
        return replace(self, shape=tuple(shape))

    def with_dtype(self, dtype: Any) -> TensorType:
        return TensorType(np.dtype(dtype), self.shape)

    def __str__(self) -> str:
        text = "?" if self.dtype is None else "string" if self.dtype == object else self.dtype.name
        text += "[...]" if self.shape is None else f"[{', '.join(map(str, self.shape))}]"
        return printable(f"{self.container} of {text}" if self.container else text)
