"""Finding keys in a sorted table."""

import numpy as np

from bevel.graph import Array, TensorType, Value
from bevel.ops.checks import check, check_rank
from bevel.ops.registry import meaning, rule


@rule("bevel.Find")
def find(keys: Value, wanted: Value) -> TensorType:
    """The place of each wanted key, or the number of keys where it is missing."""
    check_rank(keys, 1)
    check(keys.dtype == wanted.dtype, "the keys must be of one type")
    return TensorType(np.dtype(np.int64), wanted.shape)


@meaning("bevel.Find")
def _find(keys: Array, wanted: Array) -> Array:
    first, end = (np.searchsorted(keys, wanted, side) for side in ("left", "right"))
    return np.where(first < end, first, len(keys)).astype(np.int64)
