"""Which feeds a variant fits, and the values that a feed gives its symbols."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from bevel.dims import Evaluator, Expr, Sizes, symbols_of
from bevel.graph import Array, DType, Shape, TensorType


class Spec(NamedTuple):
    """What is known of an argument. None is for a dim, or elements, that are not known yet."""

    dtype: DType
    shape: tuple[int | None, ...]
    contents: Array | None = None


def spec_of(argument: Any) -> Spec | None:
    """None for a sequence, a map or an empty optional."""
    if isinstance(argument, np.ndarray):
        return Spec(argument.dtype, argument.shape, argument)
    return None


def open_spec(declared: TensorType) -> Spec | None:
    """What a complete type, or a container's, says of every argument."""
    if declared.container or declared.dtype is None or declared.shape is None:
        return None
    return Spec(declared.dtype, tuple(None if isinstance(d, Expr) else d for d in declared.shape))


def elements(array: Array) -> list[Any]:
    """An array's elements, as the values of symbols."""
    numbers: list[Any] = (array.view(np.uint8) if array.dtype == bool else array).ravel().tolist()
    return numbers


class Sizer:
    """Evaluates dims, giving None for those that depend on a symbol without a value."""

    def __init__(self, dims: Iterable[Any]) -> None:
        dims = list(dims)
        self._evaluate = Evaluator(dims)
        self._symbols = symbols_of(dims)
        self._each = [dim.symbols if isinstance(dim, Expr) else frozenset() for dim in dims]

    def __call__(self, sizes: Sizes) -> list[Any]:
        try:
            return self._evaluate(sizes)
        except KeyError:
            missing = self._symbols - sizes.keys()
        numbers = self._evaluate({**sizes, **dict.fromkeys(missing, 1)})
        return [
            number if missing.isdisjoint(symbols) else None
            for number, symbols in zip(numbers, self._each, strict=True)
        ]


class Shapes:
    """Evaluates several shapes at once."""

    def __init__(self, shapes: Iterable[Shape]) -> None:
        shapes = list(shapes)
        self._sizer = Sizer(chain.from_iterable(shapes))
        self._spans: list[slice] = []
        start = 0
        for shape in shapes:
            self._spans.append(slice(start, start := start + len(shape)))

    def __call__(self, sizes: Sizes) -> list[tuple[Any, ...]]:
        dims = tuple(self._sizer(sizes))
        return [dims[span] for span in self._spans]


class Signature:
    """The types that a variant assumed of its inputs, and the guards on their symbols.

    `axes` says which (input, axis) gives a symbol its value; `reads` names the symbols that stand
    for an input's elements. Any other symbol comes from the program that calls this one.
    """

    def __init__(
        self,
        types: Sequence[TensorType],
        axes: dict[str, tuple[int, int]],
        reads: dict[int, list[str]],
        guards: Iterable[Expr],
    ) -> None:
        self.types = tuple(types)
        self.axes = axes
        self.reads = reads
        self.guards = frozenset(guards)
        self._kinds = [_kind(open_spec(type)) for type in types]
        self._shapes = Shapes(type.shape or () for type in types)
        self._guards = Sizer(self.guards)

    def same_as(self, other: Signature) -> bool:
        return (self.types, self.reads, self.guards) == (other.types, other.reads, other.guards)

    def match(self, specs: Sequence[Spec | None], inherited: Sizes) -> dict[str, Any] | None:
        """The symbols' values, as far as they are known; None if the arguments cannot fit."""
        if list(map(_kind, specs)) != self._kinds:
            return None
        shapes = [spec.shape if spec else () for spec in specs]
        sizes = dict(inherited)
        for name, (index, axis) in self.axes.items():
            if shapes[index][axis] is not None:
                sizes[name] = shapes[index][axis]
        expected = self._shapes(sizes)
        if expected != shapes and not all(map(_may_be_equal, expected, shapes)):
            return None
        for index, names in self.reads.items():
            spec = specs[index]
            if spec is not None and spec.contents is not None:
                if spec.contents.size != len(names):
                    return None
                sizes.update(zip(names, elements(spec.contents), strict=True))
        return None if 0 in self._guards(sizes) else sizes


def _kind(spec: Spec | None) -> tuple[DType, int] | None:
    return None if spec is None else (spec.dtype, len(spec.shape))


def _may_be_equal(first: tuple[Any, ...], second: tuple[Any, ...]) -> bool:
    return all(a is None or b is None or a == b for a, b in zip(first, second, strict=True))
