"""Finding keys in a sorted table, and the different rows of a matrix."""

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


@rule("bevel.Distinct")
def distinct(rows: Value) -> list[TensorType]:
    """Sorts rows into kinds, numbered by value if `sorted` and else as they first appear.

    It gives each kind's first row, each row's kind, each kind's size, and the number of kinds.
    There is room for as many kinds as rows. All NaNs are equal, and the largest.
    """
    check_rank(rows, 2)
    return [TensorType(np.dtype(np.int64), (size,)) for size in (*[rows.shape[0]] * 3, 1)]


@meaning("bevel.Distinct")
def _distinct(rows: Array, *, sorted: int) -> list[Array]:
    ranks = np.unique(rows, return_inverse=True)[1].reshape(rows.shape)
    _, firsts, kinds, sizes = np.unique(ranks, True, True, True, axis=0)
    order = np.arange(len(firsts)) if sorted else firsts.argsort()
    firsts, sizes = (np.pad(x[order], (0, len(rows) - len(order))) for x in (firsts, sizes))
    results = firsts, order.argsort()[kinds.ravel()], sizes, [len(order)]
    return [np.array(x, np.int64) for x in results]
