"""Proving that a model whose batch was freed treats each row as the original did alone."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bevel.dims import symbols_of
from bevel.errors import BevelError, quoted
from bevel.graph import Model, Value, present
from bevel.runtime.session import Session
from bevel.tools.agreement import default_tolerance, relative_error
from bevel.tools.equivalence import Feeds
from bevel.tools.feeds import make_feeds

_ROWS = 3


def prove(
    original: Model,
    freed: Model,
    sizes: Mapping[str, int],
    threads: int | None,
    tolerance: float | None,
) -> list[str]:
    """Says what was shown for each freed size. Raises if the model is wrong at another."""
    before, after = (Session(model, threads=threads) for model in (original, freed))
    tolerance = default_tolerance(original) if tolerance is None else tolerance
    shown = []
    for name, size in sizes.items():
        is_batch = "batch" in name.lower() or any(_axis(v, name) == 0 for v in freed.graph.inputs)
        other = size * (_ROWS if is_batch else 2)
        feeds = make_feeds(freed, dims={**sizes, name: other})
        found = after.run(feeds)
        if not is_batch:
            shown.append(f"{name} = {other} runs; only the original's {size} could be compared")
            continue
        rows = [_row(feeds, freed.graph.inputs, name, index) for index in range(_ROWS)]
        alone = [before.run(row) for row in rows]
        if wrong := _first_wrong(found, alone, freed.graph.outputs, tolerance):
            inner = _shared_values(original, freed)
            names = [value.name for value in inner]
            alone = [before.run(row, names) for row in rows]
            wrong = _first_wrong(after.run(feeds, names), alone, inner, tolerance) or wrong
            raise BevelError(
                f"{wrong.producer} mixes the rows of a batch: with {name} = {other}, "
                f"{quoted(wrong.name)} is not what the rows give one by one"
            )
        shown.append(f"{name} = {other} gives what its rows do, {size} at a time")
    return shown


def _axis(value: Value, name: str) -> int | None:
    dims = value.type.shape or ()
    return next((axis for axis, dim in enumerate(dims) if name in symbols_of([dim])), None)


def _row(feeds: Feeds, inputs: Sequence[Value], name: str, index: int) -> Feeds:
    axes = {value.name: _axis(value, name) for value in inputs}
    return {
        key: x if (axis := axes[key]) is None else np.split(x, _ROWS, axis)[index]
        for key, x in feeds.items()
    }


def _shared_values(original: Model, freed: Model) -> list[Value]:
    made = (value for node in freed.graph for value in present(node.outputs))
    return [v for v in made if v.name in original.graph.values and v.known is None]


def _first_wrong(
    batch: Feeds, rows: Sequence[Feeds], values: Sequence[Value], tolerance: float
) -> Value | None:
    for value in values:
        if not _agrees(batch[value.name], [row[value.name] for row in rows], tolerance):
            return value
    return None


def _agrees(batch: Any, rows: Sequence[Any], tolerance: float) -> bool:
    """The rows follow each other along some axis, or alternate where it holds more than them."""
    if not isinstance(batch, np.ndarray):
        return relative_error(batch, [item for row in rows for item in row]) <= tolerance
    if all(relative_error(batch, row) <= tolerance for row in rows):
        return True
    for axis in range(batch.ndim):
        others = {np.delete(x.shape, axis).tobytes() for x in (batch, *rows) if x.ndim > axis}
        if len(others) > 1 or any(row.ndim != batch.ndim for row in rows):
            continue
        joined = [np.concatenate(rows, axis)]
        if len({row.shape for row in rows}) == 1 and joined[0].shape == batch.shape:
            joined.append(np.stack(rows, axis + 1).reshape(batch.shape))
        if any(relative_error(batch, each) <= tolerance for each in joined):
            return True
    return False
