"""What a graph asks of later layers, which it cannot import. `bevel.linking` supplies them."""

from collections.abc import Callable
from typing import Any


class Services:
    """`import bevel` sets these."""

    define: Callable[[Any, list[int]], None]
    """Checks a new node, and types its outputs. Python's own numbers were given at some ports."""
    infer_types: Callable[[Any, bool], None]
    """Types a graph's values. Unless strict, a node that is not valid is passed over."""
    write: Callable[[Any, Any], None]
    """Saves a model at a path."""


services = Services()
