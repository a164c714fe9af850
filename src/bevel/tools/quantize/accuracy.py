"""How near a model's outputs are to the float model's, over some feeds."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bevel.errors import BevelError, quoted
from bevel.graph import Array, Model
from bevel.runtime.session import Session
from bevel.tools.feeds.storage import flattened
from bevel.tools.masks import Mask
from bevel.tools.quantize.feeds import Feed, run_feed

# A mask's fill, which would drown any error.
_HUGE = 1e30


class Judge:
    """Labels and other whole numbers count only in a model that gives nothing else."""

    def __init__(self, model: Model, session: Session, feeds: Sequence[Feed]) -> None:
        self.feeds, self._model = feeds, model
        self._truths = [run_feed(session, feed) for feed in feeds]
        kinds = {name: _numbers(item).dtype.kind for name, item in self._truths[0].items()}
        self.outputs = [name for name, kind in kinds.items() if kind == "f"]
        self.outputs = self.outputs or [name for name, kind in kinds.items() if kind in "biu"]
        if not self.outputs:
            raise BevelError("it has no output of numbers by which to judge it")
        for feed, truth in zip(feeds, self._truths, strict=True):
            for name in self.outputs:
                if np.isnan(_numbers(truth[name])).any():
                    raise BevelError(f"{feed.label} gives a NaN in {quoted(name)}")

    def energies(self, index: int, found: Mapping[str, Any]) -> Array:
        """[output, (signal, noise)] for one feed. An output of another shape is all noise."""
        mask, rows = Mask(self._model, self.feeds[index].arrays), []
        for name in self.outputs:
            pair = mask.counted(
                self._model.graph.values[name], found[name], self._truths[index][name]
            )
            actual, expected = (_numbers(item).astype(np.float64) for item in pair)
            counts = np.abs(expected) < _HUGE
            errors = (actual[counts] if actual.shape == expected.shape else 0) - expected[counts]
            rows.append(
                [expected[counts] @ expected[counts], np.nan_to_num(errors @ errors, nan=_HUGE)]
            )
        return np.array(rows)

    def measure(self, session: Session) -> Array:
        """[feed, output, (signal, noise)]."""
        runs = (session.run(feed.arrays) for feed in self.feeds)
        return np.array([self.energies(index, found) for index, found in enumerate(runs)])


def _numbers(item: Any) -> Array:
    parts = [array.reshape(-1) for _, array in flattened({"": item})]
    return np.concatenate(parts) if parts else np.zeros(0)


def noise_shares(energies: Array) -> Array:
    """For each output, its noise over its signal in all the feeds together."""
    signal, noise = np.moveaxis(energies.sum(axis=0), -1, 0)
    return np.asarray(noise / np.maximum(signal, 1 / _HUGE))


def decibels(noise_share: float) -> float:
    with np.errstate(divide="ignore"):
        return float(-10 * np.log10(noise_share))
