"""A Loop driven from Python, since only running it tells the shapes that it makes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bevel import limits
from bevel.dims import INT64_MAX, Sizes
from bevel.errors import BevelError
from bevel.graph import Array
from bevel.program.arrays import well_formed
from bevel.program.forecast import forecast
from bevel.program.signature import open_spec, spec_of
from bevel.program.variants import HostLoop

RunTrip = Callable[[Sequence[Any]], Sequence[Any]]

_PIECE_OVERHEAD = 256


def run_loop(
    loop: HostLoop, run_trip: RunTrip, arguments: Sequence[Any], sizes: Sizes
) -> list[Any]:
    rest = list(arguments)
    limit = _scalar(loop, rest.pop(0), "trip count", "iu") if loop.has_limit else INT64_MAX
    going = _scalar(loop, rest.pop(0), "condition", "b") if loop.has_condition else True
    states, captures = rest[: loop.state_count], rest[loop.state_count :]
    pieces: list[Sequence[Array]] = []
    lists = [(index, _own_list(loop, states[index])) for index in loop.listed]
    trip, stacked_bytes, most_bytes = 0, 0, limits.ARENA_BYTES.value
    # A batch of trips gives the count that it reached before what ONNX's body would have given.
    settings, first = _settings(loop, limit), 1 + loop.is_batched
    end = first + loop.state_count
    sequences = [(captures[index], name) for index, name in loop.itemized]
    while trip < limit and going:
        arrays = [
            np.array(trip, np.int64, ndmin=loop.counter_ranks[0]),
            *settings,
            *states,
            *captures,
        ]
        for sequence, name in sequences:
            arrays.append(_item(sequence, trip, name))
        results = run_trip(arrays)
        reached = results[0].item() if loop.is_batched else trip + 1
        if (flag := results[first - 1]) is not settings[-1]:
            going = _scalar(loop, flag, "body's condition", "b")
        states = [*results[first:end]]
        for index, items in lists:
            if not isinstance(item := states[index], np.ndarray):
                raise BevelError(f"{loop.name}: a sequence's item must be a tensor")
            items.append(item)
            states[index], stacked_bytes = items, stacked_bytes + item.nbytes + _PIECE_OVERHEAD
        if loop.stacked:
            pieces.append([_piece(loop, row, reached - trip) for row in results[end:]])
            stacked_bytes += sum(piece.nbytes + _PIECE_OVERHEAD for piece in pieces[-1])
        if stacked_bytes > most_bytes:
            limits.ARENA_BYTES.check(stacked_bytes, f"{loop.name}: its outputs' size")
        trip = reached
    if loop.stacked and not pieces:
        counter = np.array(0, np.int64, ndmin=loop.counter_ranks[0])
        pieces.append(_no_rows(loop, [counter, *_settings(loop, 0), *states, *captures], sizes))
    for column, (_, axis) in zip(zip(*pieces, strict=True), loop.stacked, strict=True):
        states.append(_joined(loop, column, axis))
    return [states[index] for index in loop.wanted]


def _item(sequence: Any, place: int, name: str) -> Any:
    if not isinstance(sequence, list):
        raise BevelError(f"{name}: its input must be a sequence")
    if place >= len(sequence):
        raise BevelError(f"{name}: position {place} is out of range for {len(sequence)} tensor(s)")
    return well_formed(sequence[place])


def _own_list(loop: HostLoop, sequence: Any) -> list[Array]:
    if not isinstance(sequence, list):
        raise BevelError(f"{loop.name}: its body inserts into a state that is no sequence")
    return list(sequence)


def _settings(loop: HostLoop, limit: int) -> tuple[Array, ...]:
    """The body's inputs between the counter and the states."""
    if loop.is_batched:
        return np.array(limit, np.int64), np.array(True)
    return (np.array(True, ndmin=loop.counter_ranks[1]),)


def _scalar(loop: HostLoop, array: Any, what: str, kinds: str) -> Any:
    if not isinstance(array, np.ndarray) or array.size != 1 or array.dtype.kind not in kinds:
        kind = "boolean" if kinds == "b" else "integer"
        raise BevelError(f"{loop.name}: its {what} must be one {kind}")
    return array.item()


def _piece(loop: HostLoop, rows: Any, count: int) -> Array:
    if not isinstance(rows, np.ndarray):
        raise BevelError(f"{loop.name}: a scan output must be a tensor")
    return rows[:count] if loop.is_batched else rows[np.newaxis]


def _joined(loop: HostLoop, pieces: Sequence[Array], axis: int) -> Array:
    shapes = list(dict.fromkeys(piece.shape[1:] for piece in pieces))
    if len(shapes) > 1:
        raise BevelError(
            f"{loop.name}: a scan output changes from the shape {shapes[0]} to {shapes[1]}"
        )
    if not -pieces[0].ndim <= axis < pieces[0].ndim:
        raise BevelError(f"{loop.name}: an output of rank {pieces[0].ndim} has no axis {axis}")
    return np.moveaxis(np.concatenate(pieces), 0, axis)


def _no_rows(loop: HostLoop, arguments: Sequence[Any], sizes: Sizes) -> list[Array]:
    """Scan outputs after no trips. Any dim that a trip would have settled is 0."""
    given = list(map(spec_of, arguments))
    specs = [] if loop.itemized else forecast(loop.body, given, sizes).outputs
    inferred = specs[-len(loop.stacked) :] or [None] * len(loop.stacked)
    empties = []
    for spec, (declared, _) in zip(inferred, loop.stacked, strict=True):
        spec = spec or open_spec(declared)
        dtype, shape = spec[:2] if spec else (declared.dtype or np.dtype(np.float32), ())
        row = shape[1:] if loop.is_batched else shape
        empties.append(np.empty((0, *(dim or 0 for dim in row)), dtype))
    return empties
