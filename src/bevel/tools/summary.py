"""A few numbers that describe an array."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bevel.graph import Array
from bevel.tools.feeds.storage import flattened

_SHOWN = 4


@dataclass(frozen=True)
class Summary:
    """The statistics leave out NaNs and infinities, which `not_finite` counts."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    first: list[Any]
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    not_finite: int = 0

    @property
    def type(self) -> str:
        return f"{self.dtype}{list(self.shape)}"

    @property
    def preview(self) -> str:
        words = [f"{x:.4g}" if isinstance(x, float) else str(x)[:20] for x in self.first]
        more = ["..."] if np.prod(self.shape) > len(words) else []
        warning = [f"({self.not_finite} not finite)"] if self.not_finite else []
        return " ".join(words + more + warning)


def summarize(arrays: Mapping[str, Any]) -> Iterator[Summary]:
    return (_summarize(name, array) for name, array in flattened(arrays))


def _summarize(name: str, array: Array) -> Summary:
    is_text = array.dtype.kind in "OSU"
    dtype = "string" if is_text else array.dtype.name
    summary = Summary(name, dtype, array.shape, array.flat[:_SHOWN].tolist())
    if is_text or array.dtype.kind == "c":
        return summary
    numbers = array if array.dtype.kind in "iuf" else array.astype(np.float32)
    finite = numbers[np.isfinite(numbers)]
    summary = replace(summary, not_finite=array.size - finite.size)
    if not finite.size:
        return summary
    mean = float(finite.mean(dtype=np.float64))
    return replace(summary, min=finite.min().item(), max=finite.max().item(), mean=mean)
