"""From the elements of a file to those of an input."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from bevel.errors import BevelError
from bevel.graph import Array, DType, Quantization
from bevel.program.feeds import Port, convert


def fit(content: Any, port: Port, steps: list[str]) -> Any:
    """Rounds or quantizes real numbers, and adds to `steps` what it did. Shapes are not checked."""
    if isinstance(content, list):
        return [fit(item, port, steps) for item in content]
    if isinstance(content, dict):
        return {key: fit(item, port, steps).item() for key, item in content.items()}
    if content is None or port.dtype is None:
        return content
    array, dtype = content, port.dtype
    if array.dtype.kind == "V" and not array.dtype.isbuiltin and array.itemsize == dtype.itemsize:
        # What `np.save` leaves of a type that NumPy lacks.
        array = array.view(dtype) if dtype.isbuiltin == 2 else array
    if _is_float(array.dtype) and port.quantization:
        return _quantized(array, port.quantization, dtype, steps)
    if array.dtype == dtype:
        return array
    if _is_float(dtype) and (_is_float(array.dtype) or array.dtype.kind == "i"):
        return _rounded(array, dtype, steps)
    if dtype.isbuiltin == 2 and array.dtype.kind in "iu" and (array.astype(dtype) == array).all():
        return array.astype(dtype)
    return convert(port._replace(shape=None, container=""), array)


def read_raw(path: Path, port: Port, steps: list[str]) -> Array:
    """Elements of the input's type, in row-major order. They settle its last open dim."""
    dtype, size = port.dtype, path.stat().st_size
    if dtype is None or dtype.hasobject or port.container:
        raise BevelError("raw bytes can stand only for a tensor of numbers")
    shape = ("?",) if port.shape is None else port.shape
    free = [axis for axis, dim in enumerate(shape) if isinstance(dim, str)]
    if sum(axis > 0 for axis in free) > 1:
        raise BevelError("raw bytes do not tell their shape; give --shape")
    sizes = [dim if isinstance(dim, int) else 1 for dim in shape]
    unit = math.prod(sizes) * dtype.itemsize
    if free and unit and size and size % unit == 0:
        sizes[free[-1]] = size // unit
    elif size != unit:
        wanted = f"{'a multiple of ' * bool(free)}{unit:,}"
        raise BevelError(f"it has {size:,} bytes, and the input takes {wanted}")
    steps.append("raw bytes")
    return np.fromfile(path, dtype).reshape(sizes)


def _is_float(dtype: DType) -> bool:
    return "float" in dtype.name


def _rounded(array: Array, dtype: DType, steps: list[str]) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        result = array.astype(dtype)
        lost = np.isfinite(array) & ~np.isfinite(result)
        is_exact = np.array_equal(result.astype(array.dtype), array, equal_nan=True)
    if lost.any():
        raise BevelError(f"it holds {float(array[lost].flat[0]):g}, which is beyond {dtype.name}")
    steps.append(f"{'converted' if is_exact else 'rounded'} from {array.dtype.name}")
    return result


def _quantized(array: Array, quantization: Quantization, dtype: DType, steps: list[str]) -> Array:
    sizes = [1] * array.ndim
    if len(quantization.scales) > 1 and quantization.axis is not None:
        quantization.check(dtype, array.shape)
        sizes[quantization.axis] = -1
    if np.isnan(array).any():
        raise BevelError("it holds NaN, which cannot be quantized")
    scales, zeros = (np.reshape(x, sizes) for x in (quantization.scales, quantization.zero_points))
    stored = np.rint(array.astype(np.float64) / scales) + zeros
    result = np.clip(stored, np.iinfo(dtype).min, np.iinfo(dtype).max)
    steps.append(f"quantized with {quantization}")
    if clipped := np.count_nonzero(result != stored):
        steps.append(f"{clipped:,} of {array.size:,} values clipped")
    return np.asarray(result, dtype)
