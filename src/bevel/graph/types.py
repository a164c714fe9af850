"""The type of a value: element type, shape and quantization."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from bevel.dims import Dim, Expr, substitute, symbol
from bevel.errors import BevelError, printable, quoted

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[Dim, ...]

_SETTLED = frozenset({int, Expr})
_unnamed = itertools.count()


@dataclass(frozen=True, slots=True)
class Quantization:
    """`real = scale * (stored - zero_point)`, for the whole tensor or for each index of `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None = None

    def __post_init__(self) -> None:
        for field in ("scales", "zero_points"):
            if not isinstance(numbers := getattr(self, field), tuple):
                object.__setattr__(self, field, tuple(np.ravel(numbers).tolist()))

    def check(self, dtype: DType, shape: Shape | None) -> None:
        """Raises unless a tensor of this element type and shape can be quantized so."""
        count = len(self.scales)
        if "int" not in dtype.name:
            raise BevelError(f"only integers can be quantized, not {dtype.name}")
        if not count or count != len(self.zero_points):
            raise BevelError(f"{count} scales do not match {len(self.zero_points)} zero points")
        if not all(0 < scale < np.inf for scale in self.scales):
            raise BevelError("a scale must be positive and finite")
        limits = _integer_limits(dtype)
        if not all(limits.min <= zero <= limits.max for zero in self.zero_points):
            raise BevelError(f"a zero point is outside the range of {dtype.name}")
        if self.axis is None:
            if count > 1:
                raise BevelError(f"{count} scales need an axis")
        elif shape is not None:
            if not -len(shape) <= self.axis < len(shape):
                raise BevelError(f"quantization axis {self.axis} is outside rank {len(shape)}")
            if count not in (1, shape[self.axis]):
                raise BevelError(f"{count} scales do not fit an axis of size {shape[self.axis]}")

    def __str__(self) -> str:
        if len(self.scales) == len(self.zero_points) == 1:
            return f"scale {self.scales[0]:.6g}, zero point {self.zero_points[0]}"
        return f"{len(self.scales)} scales on axis {self.axis}"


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

    def __post_init__(self) -> None:
        """Takes a dtype and dims in the loose forms that `Graph.add_input` does."""
        dtype: Any = self.dtype
        if dtype is not None and not isinstance(dtype, np.dtype):
            object.__setattr__(self, "dtype", _element_type(dtype))
        shape = self.shape
        if shape is not None and (
            type(shape) is not tuple or not _SETTLED.issuperset(map(type, shape))
        ):
            dims = tuple(_dim(dim, f"dim#{next(_unnamed)}") for dim in shape)
            object.__setattr__(self, "shape", dims)

    @property
    def is_complete(self) -> bool:
        """Whether this is a tensor whose element type and rank are known."""
        return self.dtype is not None and self.shape is not None and not self.container

    def with_shape(self, shape: Iterable[Dim]) -> TensorType:
        return TensorType(self.dtype, tuple(shape), self.quantization, self.container)

    def with_sizes(self, sizes: Mapping[str, Dim]) -> TensorType:
        """With these in place of the dims that have their names."""
        return self.with_shape(substitute(dim, sizes) for dim in self.shape) if self.shape else self

    def with_dtype(self, dtype: Any) -> TensorType:
        return TensorType(named_dtype(dtype), self.shape)

    def __str__(self) -> str:
        text = "?" if self.dtype is None else "string" if self.dtype == object else self.dtype.name
        text += "[...]" if self.shape is None else f"[{', '.join(map(str, self.shape))}]"
        return printable(f"{self.container} of {text}" if self.container else text)


def declared_type(
    name: str, dtype: Any, shape: Sequence[Any] | None, quantization: Quantization | None
) -> TensorType:
    """The type of the input `name`, from the loose forms in which a caller may give it."""
    try:
        element = _element_type(dtype)
        dims = (
            None if shape is None else tuple(_dim(d, f"{name}[{i}]") for i, d in enumerate(shape))
        )
        if quantization:
            quantization.check(element, dims)
    except (BevelError, TypeError) as error:
        raise BevelError(f"input {quoted(name)}: {error}") from None
    return TensorType(element, dims, quantization)


def _element_type(dtype: Any) -> DType:
    try:
        found = named_dtype(dtype)
    except TypeError as error:
        raise BevelError(str(error)) from None
    return np.dtype(object) if found.kind in "US" else found


def _dim(dim: Any, unnamed: str) -> Dim:
    if isinstance(dim, Expr):
        return dim
    if dim in (None, -1, "?", ""):
        return symbol(unnamed)
    if isinstance(dim, str):
        return symbol(dim)
    if not isinstance(dim, int | np.integer) or dim < 0:
        raise BevelError(f"{dim!r} is not a size")
    return int(dim)


def as_array(data: Any, beside: Iterable[TensorType] = ()) -> Array:
    """Python's floats take the float type of the values `beside` them, or else float32."""
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise BevelError(f"a constant must be a regular array: {error}") from None
    if isinstance(data, np.ndarray | np.generic):
        if array.dtype.isnative and array.dtype.kind not in "US":
            return array
    elif array.dtype == np.float64:
        dtypes = (t.dtype for t in beside if t.dtype is not None and "float" in t.dtype.name)
        return array.astype(next(dtypes, np.dtype(np.float32)))
    elif array.dtype.hasobject and not all(isinstance(x, str) for x in array.flat):
        raise BevelError(f"{data!r} is neither a value nor an array")
    return array.astype(object if array.dtype.kind in "US" else array.dtype.newbyteorder("="))


def element_bits(dtype: DType) -> int:
    """The bits that one element takes in a file, where small ones are packed."""
    if dtype.itemsize > 1 or dtype.kind in "biu":
        return 8 * dtype.itemsize
    import ml_dtypes

    return int((ml_dtypes.iinfo(dtype) if "int" in dtype.name else ml_dtypes.finfo(dtype)).bits)


def named_dtype(dtype: Any) -> DType:
    """As `np.dtype`, which knows names such as "bfloat16" only after a slow import."""
    try:
        found: DType = np.dtype(dtype)
    except TypeError:
        import ml_dtypes  # noqa: F401

        found = np.dtype(dtype)
    return found


def _integer_limits(dtype: DType) -> Any:
    if dtype.kind in "iu":
        return np.iinfo(dtype)
    import ml_dtypes

    return ml_dtypes.iinfo(dtype)
