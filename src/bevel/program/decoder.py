"""A language model's step as a program: new tokens in, the last one's logits out.

Its inputs are the tokens, an empty array whose first dim counts the earlier tokens, a few numbers
that follow from that count, and a buffer for each of the model's pasts, which it writes in place.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from bevel.dims import Evaluator
from bevel.graph import DType
from bevel.program.context import Context
from bevel.program.variants import GraphHolder, Program, Variant

NEW, PAST, CAPACITY = "new tokens", "past tokens", "capacity"
MOST_NUMBERS = 32


class Buffer(NamedTuple):
    """One past. None stands for the capacity."""

    dtype: DType
    shape: tuple[int | None, ...]


class Steady(NamedTuple):
    """For a variant in which no size depends on the past: it serves while its guards hold."""

    guards: Evaluator
    numbers: Evaluator


class Decoder(Program):
    """`vocabulary`, and the most tokens that a step may take, are found by its first steps."""

    def __init__(self, source: GraphHolder, context: Context, buffers: Sequence[Buffer]) -> None:
        super().__init__(source, context)
        self.buffers = tuple(buffers)
        self.steady: dict[Variant, Steady] = {}
        self.vocabulary = 0
        self.most_tokens = 1
