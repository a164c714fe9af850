"""A Loop driven from Python, since only running it tells the shapes that it makes."""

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
from bevel.runtime.program import Program
from bevel.runtime.signature import Shapes, open_spec, spec_of

RunProgram = Callable[[Program, Sequence[Any], Sizes], Sequence[Any]]

_PIECE_OVERHEAD = 256


@dataclass(frozen=True)
class HostLoop:
    """`stacked` has the declared type of each scan output of the body, and its axis of trips.

    `body` makes one trip, or if `is_batched`, as many as one `bevel.Loop` has room for.
    """

    name: str
    body: Program
    is_batched: bool
    has_limit: bool
    has_condition: bool
    counter_ranks: tuple[int, int]
    state_count: int
    stacked: tuple[tuple[TensorType, int], ...]
    wanted: tuple[int, ...]

    def run(self, run_program: RunProgram, arguments: Sequence[Any], sizes: Sizes) -> list[Any]:
        rest = list(arguments)
        limit = self._scalar(rest.pop(0), "trip count", "iu") if self.has_limit else INT64_MAX
        going = self._scalar(rest.pop(0), "condition", "b") if self.has_condition else True
        states, captures = rest[: self.state_count], rest[self.state_count :]
        pieces: list[Sequence[Array]] = []
        trip, stacked_bytes, most_bytes = 0, 0, limits.ARENA_BYTES.value
        while trip < limit and going:
            results = run_program(
                self.body, (*self._counters(trip, limit), *states, *captures), sizes
            )
            reached, (condition, *results) = self._progress(trip, results)
            going = self._scalar(condition, "body's condition", "b")
            states, rows = results[: self.state_count], results[self.state_count :]
            if rows:
                pieces.append([self._piece(row, reached - trip) for row in rows])
                stacked_bytes += sum(piece.nbytes + _PIECE_OVERHEAD for piece in pieces[-1])
                if stacked_bytes > most_bytes:
                    limits.ARENA_BYTES.check(stacked_bytes, f"{self.name}: its outputs' size")
            trip = reached
        if self.stacked and not pieces:
            pieces.append(self._no_rows([*self._counters(0, 0), *states, *captures], sizes))
        for column, (_, axis) in zip(zip(*pieces, strict=True), self.stacked, strict=True):
            states.append(self._joined(column, axis))
        return [states[index] for index in self.wanted]

    def first_trip(self, sizes: Sizes) -> list[Stage]:
        """What the body may run on its first trip, compiled now if it can be."""
        types = [value.type for value in self.body.graph.inputs]
        shapes = Shapes(type.shape or () for type in types)(sizes)
        specs = [
            spec and spec._replace(shape=shape)
            for spec, shape in zip(map(open_spec, types), shapes, strict=True)
        ]
        return forecast(self.body, specs, sizes).stages

    def _counters(self, trip: int, limit: int) -> tuple[Array, ...]:
        count = np.array(trip, np.int64, ndmin=self.counter_ranks[0])
        if self.is_batched:
            return count, np.array(limit, np.int64), np.array(True)
        return count, np.array(True, ndmin=self.counter_ranks[1])

    def _progress(self, trip: int, results: Sequence[Any]) -> tuple[int, Sequence[Any]]:
        """The count after a run of the body, and what ONNX's body would have given."""
        return (results[0].item(), results[1:]) if self.is_batched else (trip + 1, results)

    def _scalar(self, array: Any, what: str, kinds: str) -> Any:
        if not isinstance(array, np.ndarray) or array.size != 1 or array.dtype.kind not in kinds:
            kind = "boolean" if kinds == "b" else "integer"
            raise BevelError(f"{self.name}: its {what} must be one {kind}")
        return array.item()

    def _piece(self, rows: Any, count: int) -> Array:
        if not isinstance(rows, np.ndarray):
            raise BevelError(f"{self.name}: a scan output must be a tensor")
        return rows[:count] if self.is_batched else rows[np.newaxis]

    def _joined(self, pieces: Sequence[Array], axis: int) -> Array:
        shapes = list(dict.fromkeys(piece.shape[1:] for piece in pieces))
        if len(shapes) > 1:
            raise BevelError(
                f"{self.name}: a scan output changes from the shape {shapes[0]} to {shapes[1]}"
            )
        if not -pieces[0].ndim <= axis < pieces[0].ndim:
            raise BevelError(f"{self.name}: an output of rank {pieces[0].ndim} has no axis {axis}")
        return np.moveaxis(np.concatenate(pieces), 0, axis)

    def _no_rows(self, arguments: Sequence[Any], sizes: Sizes) -> list[Array]:
        """Scan outputs after no trips. Any dim that a trip would have settled is 0."""
        specs = forecast(self.body, list(map(spec_of, arguments)), sizes).outputs
        inferred = specs[-len(self.stacked) :] or [None] * len(self.stacked)
        empties = []
        for spec, (declared, _) in zip(inferred, self.stacked, strict=True):
            spec = spec or open_spec(declared)
            dtype, shape = spec[:2] if spec else (declared.dtype or np.dtype(np.float32), ())
            row = shape[1:] if self.is_batched else shape
            empties.append(np.empty((0, *(dim or 0 for dim in row)), dtype))
        return empties
