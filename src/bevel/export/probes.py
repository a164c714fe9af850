"""Shapes at which a model may be valid though it misses the guards of every variant so far.

A variant takes the usual answer wherever sizes could change the model's meaning: that a dim is not
1 or 0, that a window fits, that a Resize does resize. A session meets the other cases in its feeds.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from bevel.dims import Expr, substitute, symbols_of
from bevel.dims.expr import terms
from bevel.dims.integer import linear
from bevel.program.signature import Spec
from bevel.program.variants import Program

Point: TypeAlias = dict[str, int]
"""A size for each name among the inputs' dims."""

_USUAL_SIZE = 64
_LARGEST_SIZE = 1 << 16


class Probes:
    """It looks at the program's variants anew for each shape, so the caller may add to them."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._types = [value.type for value in program.graph.inputs]
        self._names = sorted(symbols_of(dim for type in self._types for dim in type.shape or ()))

    def usual_point(self) -> Point:
        """One that passes the first variant's guards, if mending them one by one finds it."""
        guards = [guard for guard in self._usual_guards() if guard.symbols <= {*self._names}]

        def missed(point: Point) -> list[Expr]:
            return [guard for guard in guards if substitute(guard, point) == 0]

        point = dict.fromkeys(self._names, _USUAL_SIZE)
        while faults := missed(point):
            mended = (
                point | dict.fromkeys(names, size)
                for names in self._tied()
                for guard in faults
                for size in _edges(guard, point, names)
            )
            better = next((each for each in mended if len(missed(each)) < len(faults)), None)
            if better is None:
                break
            point = better
        return point

    def near(self, point: Point) -> Iterator[tuple[Point, list[Spec | None]]]:
        """Those that differ from a point in one dim, or in dims that the guards hold equal."""
        changes = [(changed, "") for changed in (point, *self._changed(point))]
        # Files also give one name to dims that need not be equal.
        for changed, parted in changes + [(point, name) for name in point]:
            specs = self._specs(changed, parted)
            if not self._is_served(specs) and not self._is_misfit(changed):
                yield changed, specs

    def _changed(self, point: Point) -> Iterator[Point]:
        variants = self._program.variants
        guards = {guard for variant in variants for guard in variant.signature.guards}
        for names in self._tied():
            edges = {size for guard in guards for size in _edges(guard, point, names)}
            for size in (1, 0, *sorted(edges)):
                yield point | dict.fromkeys(names, size)
        yield from (point | {name: 1} for name in point)

    def _tied(self) -> list[tuple[str, ...]]:
        """The names, in groups that the guards hold equal."""
        tied: dict[str, tuple[str, ...]] = {name: (name,) for name in self._names}
        for guard in self._usual_guards():
            if _ties_inputs(guard) and guard.symbols <= tied.keys():
                joined = tuple(sorted({each for name in guard.symbols for each in tied[name]}))
                tied.update(dict.fromkeys(joined, joined))
        return list(dict.fromkeys(tied.values()))

    def _specs(self, point: Point, parted: str = "") -> list[Spec | None]:
        """Each dim that has the name `parted` gets a size of its own."""
        sizes = dict(point)

        def size_of(dim: Any) -> Any:
            size = substitute(dim, sizes)
            if parted in symbols_of([dim]):
                sizes[parted] += _USUAL_SIZE
            return size

        return [
            None if type.dtype is None else Spec(type.dtype, tuple(map(size_of, type.shape or ())))
            for type in self._types
        ]

    def _is_served(self, specs: Sequence[Spec | None]) -> bool:
        return self._program.has_variants_for(specs, {})

    def _is_misfit(self, point: Point) -> bool:
        """Whether two computed sizes that must meet do not. They could only by broadcasting."""
        return any(
            guard.op == "zero" and not _ties_inputs(guard) and substitute(guard, point) == 0
            for guard in self._usual_guards()
        )

    def _usual_guards(self) -> Iterator[Expr]:
        """In an order that is the same in every process, so that the object is too."""
        for variant in self._program.variants[:1]:
            guards = variant.signature.guards - set(variant.branches)
            yield from sorted(guards, key=lambda guard: guard.digest)


def _edges(guard: Expr, point: Point, names: Sequence[str]) -> tuple[int, ...]:
    """The sizes on either side of where a comparison turns, as some dims grow together."""
    atom = linear(guard)[2]
    if atom is None or atom.op not in ("zero", "nonnegative") or not atom.symbols <= point.keys():
        return ()

    def is_past(size: int) -> bool:
        return bool(substitute(atom.args[0], point | dict.fromkeys(names, size)) >= 0)

    at_largest = is_past(_LARGEST_SIZE)
    if is_past(0) == at_largest:
        return ()
    edge = bisect_left(range(_LARGEST_SIZE), True, key=lambda size: is_past(size) == at_largest)
    return edge - 1, edge


def _ties_inputs(guard: Expr) -> bool:
    """Whether it says that a dim equals another, or a number."""
    if guard.op != "zero":
        return False
    parts = {m: c for m, c in terms(guard.args[0]).items() if m}
    is_plain = all(len(m) == 1 and m[0].op == "symbol" for m in parts)
    return is_plain and sorted(parts.values()) in ([1], [-1, 1])
