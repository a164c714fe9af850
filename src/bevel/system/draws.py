"""How often a seeded random node has drawn, which is what makes each of its runs differ."""

import itertools
from typing import Any

import numpy as np

# The key in a node's `meta`.
DRAWS = "draws"


class Draws:
    """One node's count, shared by a session's variants and threads. A stored one starts again.

    Kernels add to `word`, and Python takes from `numbers`.
    """

    def __init__(self) -> None:
        self.word = np.zeros(1, np.int64)
        self.numbers = itertools.count()

    def __reduce__(self) -> tuple[Any, ...]:
        return Draws, ()
