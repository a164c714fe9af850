"""The form in which kernels take arrays, and the form in which callers get them."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from bevel.limits import ARENA_BYTES

CONTIGUOUS_AND_ALIGNED = 0x101
"""These two among the bits of `ndarray.flags.num`."""


def is_well_formed(value: Any) -> bool:
    """Whether it is a plain array: aligned, contiguous and in the host's byte order."""
    return (
        type(value) is np.ndarray
        and value.flags.num & CONTIGUOUS_AND_ALIGNED == CONTIGUOUS_AND_ALIGNED
        and value.dtype.isnative
        and value.dtype.kind not in "US"
    )


def well_formed(value: Any) -> Any:
    """A tensor as a well-formed array, copied only if need be; anything else as it is."""
    if not isinstance(value, (np.ndarray, np.generic)) or is_well_formed(value):
        return value
    array = np.asarray(value)
    if array.dtype.kind in "US":
        return array.astype(object)
    if is_well_formed(array):
        return array
    return np.array(array, array.dtype.newbyteorder("="), order="C")


def detached(results: Sequence[Any], others: Iterable[Any]) -> list[Any]:
    """The results, with a copy in place of each that shares its memory with anything else."""
    taken, owned = set(map(id, others)), []
    listed_bytes = 0
    for result in results:
        if isinstance(result, list):
            if result and type(result[0]) is dict:  # Maps are made anew by each run.
                owned.append(result)
                continue
            listed_bytes += sum(getattr(item, "nbytes", 0) for item in result)
            ARENA_BYTES.check(listed_bytes, "the size in bytes of the sequences among the results")
        is_own = (
            isinstance(result, np.ndarray)
            and result.base is None
            and result.flags.writeable
            and id(result) not in taken
        )
        taken.add(id(result))
        owned.append(result if is_own else _copied(result))
    return owned


def _copied(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_copied, value))
    return value.copy() if isinstance(value, np.ndarray) else value
