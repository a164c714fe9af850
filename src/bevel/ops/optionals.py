"""Optional values. An empty one is None, and any other is what it holds."""

from typing import Any

import numpy as np

from bevel.graph import Array
from bevel.ops.checks import check
from bevel.ops.registry import meaning


@meaning("Optional")
def _optional(x: Any = None) -> list[Any]:
    return [x]


@meaning("OptionalHasElement")
def _has_element(x: Any = None) -> Array:
    return np.array(x is not None)


@meaning("OptionalGetElement")
def _get_element(x: Any) -> list[Any]:
    check(x is not None, "its optional input is empty")
    return [x]
