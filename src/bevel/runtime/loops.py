"""A Loop whose shapes may change from trip to trip, and so is driven from Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bevel import limits
from bevel.dims import INT64_MAX, Sizes
from bevel.errors import BevelError
from bevel.graph import Array, TensorType
from bevel.runtime.forecast import Stage, forecast
from bevel.runtime.placement import Unsupported
from bevel.runtime.program import Program
from bevel.runtime.signature import Shapes, open_spec, spec_of

RunProgram = Callable[[Program, Sequence[Any], Sizes], Sequence[Any]]


@dataclass(frozen=True)
class HostLoop:
    """`stacked` has the declared type of each scan output of the body, and its axis of trips."""

    name: str
    body: Program
    has_limit: bool
    has_condition: bool
    counter_shapes: tuple[Sequence[int], ...]
    state_count: int
    stacked: tuple[tuple[TensorType, int], ...]
    wanted: tuple[int, ...]

    def run(self, run_program: RunProgram, arguments: Sequence[Any], sizes: Sizes) -> list[Any]:
        rest = list(arguments)
        limit = self._scalar(rest.pop(0), "trip count", "iu") if self.has_limit else INT64_MAX
        going = self._scalar(rest.pop(0), "condition", "b") if self.has_condition else True
        states, captures = rest[: self.state_count], rest[self.state_count :]
        rows: list[Sequence[Any]] = []
        trip, stacked_bytes, most_bytes = 0, 0, limits.ARENA_BYTES.value
        while trip < limit and going:
            results = run_program(self.body, (*self._counters(trip), *states, *captures), sizes)
            going = self._scalar(results[0], "body's condition", "b")
            states = list(results[1 : 1 + self.state_count])
            trip += 1
            if self.stacked:
                rows.append(results[1 + self.state_count :])
                stacked_bytes += sum(getattr(row, "nbytes", 0) for row in rows[-1])
                if stacked_bytes > most_bytes:
                    limits.ARENA_BYTES.check(stacked_bytes, f"{self.name}: its outputs' size")
        if self.stacked and not rows:
            rows_of_each = self._no_rows([*self._counters(0), *states, *captures], sizes)
        else:
            rows_of_each = [self._stack(column) for column in zip(*rows, strict=True)]
        for array, (_, axis) in zip(rows_of_each, self.stacked, strict=True):
            if not -array.ndim <= axis < array.ndim:
                raise BevelError(f"{self.name}: an output of rank {array.ndim} has no axis {axis}")
            states.append(np.moveaxis(array, 0, axis))
        return [states[index] for index in self.wanted]

    def first_trip(self, sizes: Sizes) -> list[Stage]:
        """What the body may run on its first trip, compiled now if it can be."""
        types = [value.type for value in self.body.graph.inputs]
        shapes = Shapes(type.shape or () for type in types)(sizes)
        specs = [
            spec and spec._replace(shape=shape)
            for spec, shape in zip(map(open_spec, types), shapes, strict=True)
        ]
        try:
            return forecast(self.body, specs, sizes).stages
        except Unsupported:
            raise
        except BevelError:
            # The loop may make no trip at all.
            return []

    def _counters(self, trip: int) -> tuple[Array, Array]:
        count_shape, condition_shape = self.counter_shapes
        return (
            np.array(trip, np.int64, ndmin=len(count_shape)),
            np.array(True, ndmin=len(condition_shape)),
        )

    def _scalar(self, array: Any, what: str, kinds: str) -> Any:
        if not isinstance(array, np.ndarray) or array.size != 1 or array.dtype.kind not in kinds:
            kind = "boolean" if kinds == "b" else "integer"
            raise BevelError(f"{self.name}: its {what} must be one {kind}")
        return array.item()

    def _stack(self, rows: Sequence[Any]) -> Array:
        if not all(isinstance(row, np.ndarray) for row in rows):
            raise BevelError(f"{self.name}: a scan output must be a tensor")
        if other := next(((r.shape,) for r in rows if r.shape != rows[0].shape), None):
            raise BevelError(
                f"{self.name}: a scan output changes from the shape {rows[0].shape} to {other[0]}"
            )
        return np.stack(rows)

    def _no_rows(self, arguments: Sequence[Any], sizes: Sizes) -> list[Array]:
        """Scan outputs after no trips. Any dim that a trip would have settled is 0."""
        try:
            specs = forecast(self.body, list(map(spec_of, arguments)), sizes).outputs
        except BevelError:
            specs = []
        inferred = specs[1 + self.state_count :] or [None] * len(self.stacked)
        empties = []
        for spec, (declared, _) in zip(inferred, self.stacked, strict=True):
            spec = spec or open_spec(declared)
            dtype, shape = spec[:2] if spec else (declared.dtype or np.dtype(np.float32), ())
            empties.append(np.empty((0, *(dim or 0 for dim in shape)), dtype))
        return empties
