"""Reading a tensor's bytes as another type."""

import numpy as np

from bevel.graph import Array, TensorType, Value
from bevel.ops.checks import check, check_shape
from bevel.ops.registry import meaning, rule


@rule("bevel.Bitcast")
def bitcast(x: Value, *, to: str) -> TensorType:
    """A narrower type adds a last axis, and a wider one takes it away."""
    dtype = np.dtype(to)
    check(not (dtype.hasobject or x.dtype.hasobject), "strings have no fixed bytes")
    if dtype.itemsize > x.dtype.itemsize:
        check_shape(x, *x.shape[:-1], dtype.itemsize // x.dtype.itemsize)
        return TensorType(dtype, x.shape[:-1])
    pieces = x.dtype.itemsize // dtype.itemsize
    return TensorType(dtype, x.shape if pieces == 1 else (*x.shape, pieces))


@meaning("bevel.Bitcast")
def _bitcast(x: Array, *, to: str) -> Array:
    growth, flat = np.dtype(to).itemsize - x.itemsize, np.ravel(x).view(to)
    if growth < 0:
        return flat.reshape(*x.shape, x.itemsize // flat.itemsize)
    return flat.reshape(x.shape[:-1] if growth else x.shape)
