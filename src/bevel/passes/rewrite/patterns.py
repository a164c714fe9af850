"""Patterns: descriptions of how a value is computed."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

from bevel.graph import Value
from bevel.ops.traits import traits_of

Bindings: TypeAlias = "dict[Pattern, Value]"


def scalar(value: Value | None) -> float | None:
    """The number in a constant of one element."""
    array = None if value is None else value.constant
    if array is None or array.size != 1 or array.dtype.kind in "OcSU":
        return None
    return float(array.reshape(()))


class Pattern:
    """Any value. A pattern that appears twice stands for the same value in both places.

    `+`, `-`, `*` and `/` describe those operators, and `|` offers alternatives.
    """

    roots: frozenset[str] = frozenset()

    def bind(self, value: Value | None, found: Bindings) -> Iterator[Bindings]:
        """Every way to extend `found` so that this pattern stands for `value`."""
        if self in found:
            if found[self] is value:
                yield found
        elif value is not None:
            yield from self._bind_parts(value, {**found, self: value})

    def _bind_parts(self, value: Value, found: Bindings) -> Iterator[Bindings]:
        yield found

    def __add__(self, other: Pattern | float) -> Pattern:
        return Op("Add", self, other)

    def __sub__(self, other: Pattern | float) -> Pattern:
        return Op("Sub", self, other)

    def __mul__(self, other: Pattern | float) -> Pattern:
        return Op("Mul", self, other)

    def __truediv__(self, other: Pattern | float) -> Pattern:
        return Op("Div", self, other)

    def __or__(self, other: Pattern) -> Pattern:
        return _Either(self, other)


class Constant(Pattern):
    """A value whose elements are the same for every feed."""

    def _bind_parts(self, value: Value, found: Bindings) -> Iterator[Bindings]:
        if value.constant is not None:
            yield found


class Scalar(Pattern):
    """A constant of one element, of any rank: `number`, or any number if that is None."""

    def __init__(self, number: float | None = None, *, tolerance: float = 0) -> None:
        self.number = number
        self.tolerance = tolerance

    def _bind_parts(self, value: Value, found: Bindings) -> Iterator[Bindings]:
        actual = scalar(value)
        if actual is not None and (
            self.number is None or math.isclose(actual, self.number, rel_tol=self.tolerance)
        ):
            yield found


class Op(Pattern):
    """The first output of one of `ops`, whose leading inputs fit `inputs`. Others are free."""

    def __init__(self, ops: str | Iterable[str], *inputs: Pattern | float) -> None:
        self.roots = frozenset([ops] if isinstance(ops, str) else ops)
        self.inputs = [x if isinstance(x, Pattern) else Scalar(x) for x in inputs]

    def _bind_parts(self, value: Value, found: Bindings) -> Iterator[Bindings]:
        node = value.producer
        if node is None or node.op not in self.roots or value is not node.output:
            return
        operands = [node.input(index) for index in range(len(self.inputs))]
        commutes = traits_of(node.op).commutative and len(operands) == 2
        if commutes and len(node.inputs) != 2:
            return
        yield from _bind_all(self.inputs, operands, found)
        if commutes and operands[0] is not operands[1]:
            yield from _bind_all(self.inputs, operands[::-1], found)


class _Either(Pattern):
    def __init__(self, *choices: Pattern) -> None:
        self.choices = choices
        self.roots = frozenset().union(*(choice.roots for choice in choices))

    def _bind_parts(self, value: Value, found: Bindings) -> Iterator[Bindings]:
        for choice in self.choices:
            yield from choice.bind(value, found)


def _bind_all(
    patterns: Sequence[Pattern], values: Sequence[Value | None], found: Bindings
) -> Iterator[Bindings]:
    if not patterns:
        yield found
        return
    for more in patterns[0].bind(values[0], found):
        yield from _bind_all(patterns[1:], values[1:], more)
