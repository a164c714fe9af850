"""The form in which kernels take arrays, and the form in which callers get them."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np


def well_formed(value: Any) -> Any:
    """A tensor as an aligned, contiguous array in the host's byte order; anything else as it is."""
    if not isinstance(value, np.ndarray | np.generic):
        return value
    array = np.asarray(value)
    if array.dtype.kind in "US":
        return array.astype(object)
    flags = array.flags
    if flags.c_contiguous and flags.aligned and array.dtype.isnative:
        return array
    return np.array(array, array.dtype.newbyteorder("="), order="C")


def detached(results: Sequence[Any], others: Iterable[Any]) -> list[Any]:
    """The results, with a copy in place of each that shares its memory with anything else."""
    taken = set(map(id, others))

    def own(result: Any, shared: bool) -> Any:
        if isinstance(result, list):
            return [own(item, True) for item in result]
        if not isinstance(result, np.ndarray):
            return result
        if shared or result.base is not None or id(result) in taken or not result.flags.writeable:
            return result.copy()
        taken.add(id(result))
        return result

    return [own(result, False) for result in results]
