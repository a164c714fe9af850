"""What calibration learns of the values that layers read, in memory that their width decides."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np

from bevel.errors import BevelError, quoted
from bevel.graph import Array, Model
from bevel.runtime.session import Session
from bevel.tools.masks import Mask
from bevel.tools.quantize.feeds import Feed, run_feed
from bevel.tools.quantize.layers import Layer, Site

_EXTREMES = 64
_SAMPLED_ROWS, _KEPT_ROWS = 256, 16
# Channels are correlated in spans of at most this many, so the cost grows only with their number.
_WIDEST_SPAN, _SPAN_UNIT = 1024, 32


class Statistics:
    """Of each channel. Extremes are of all rows, and kept for each feed; the rest is of samples."""

    def __init__(self, channels: int) -> None:
        self.feeds = self.rows = self.sampled = 0
        self._lows = np.full((_EXTREMES, channels), np.inf, np.float32)
        self._highs = -self._lows
        self._origin = np.zeros(channels, np.float32)
        self._sums, self._nonzero = np.zeros(channels), np.zeros(channels)
        count = -(-channels // _WIDEST_SPAN)
        width = -(-channels // (count * _SPAN_UNIT)) * _SPAN_UNIT
        self.spans = [slice(a, b) for a, b in pairwise([*range(0, channels, width), channels])]
        self._products = [np.zeros((s.stop - s.start,) * 2, np.float32) for s in self.spans]
        self._waiting: list[Array] = []
        self._kept: dict[int, Array] = {}

    def add(self, rows: Array) -> bool:
        """False if they are not finite."""
        low, high, slot = rows.min(axis=0), rows.max(axis=0), self.feeds % _EXTREMES
        if not np.isfinite(high - low).all():
            return False
        np.minimum(self._lows[slot], low, out=self._lows[slot])
        np.maximum(self._highs[slot], high, out=self._highs[slot])
        chosen = np.random.default_rng(self.feeds).permutation(len(rows))[:_SAMPLED_ROWS]
        sample = rows[chosen]
        if not self.feeds:  # Squares about this lose no digits to a large mean.
            self._origin = sample.mean(axis=0)
        self._kept[slot] = sample[:_KEPT_ROWS].copy()
        self._nonzero += np.count_nonzero(sample, axis=0)
        sample -= self._origin
        self._sums += sample.sum(axis=0)
        self._waiting.append(sample)
        self.feeds, self.rows = self.feeds + 1, self.rows + len(rows)
        self.sampled += len(sample)
        if sum(map(len, self._waiting)) >= _SAMPLED_ROWS:
            self._catch_up()
        return True

    def _catch_up(self) -> None:
        if self._waiting:
            rows, self._waiting = np.concatenate(self._waiting), []
            for span, products in zip(self.spans, self._products, strict=True):
                products += rows[:, span].T @ rows[:, span]

    @property
    def extremes(self) -> tuple[Array, Array]:
        """[feed, channel]."""
        return self._lows[: self.feeds], self._highs[: self.feeds]

    @property
    def typical(self) -> Array:
        """[row, channel], drawn at random from the feeds."""
        return np.concatenate(list(self._kept.values()))

    @property
    def rows_in_a_feed(self) -> float:
        return self.rows / self.feeds

    @property
    def nonzero_in_a_feed(self) -> Array:
        return self._nonzero / self.sampled * self.rows_in_a_feed

    @property
    def mean(self) -> Array:
        return (self._origin + self._sums / self.sampled).astype(np.float32)

    @property
    def deviation(self) -> Array:
        self._catch_up()
        squares = np.concatenate([products.diagonal() for products in self._products])
        variances = squares / self.sampled - (self._sums / self.sampled) ** 2
        return np.asarray(np.sqrt(np.maximum(variances, 0)))

    def covariances(self) -> list[Array]:
        """One for each span."""
        self._catch_up()
        drift = (self._sums / self.sampled).astype(np.float32)
        return [
            products / np.float32(self.sampled) - np.outer(drift[span], drift[span])
            for span, products in zip(self.spans, self._products, strict=True)
        ]


class Calibration:
    """One session of the float model, which gives the value of each site with its channels last."""

    def __init__(self, model: Model, layers: Iterable[Layer], threads: int | None) -> None:
        self._model, probed = model, model.copy()
        graph, self._names = probed.graph, {}
        for site, layer in {x.site: x for x in layers if x.kind != "table"}.items():
            value = graph.values[site[0]]
            if layer.kind == "conv":
                value = graph.add("Transpose", value, perm=[0, *range(2, layer.rank), 1]).output
            self._names[site] = value.name
        self._wanted = list(
            dict.fromkeys([*self._names.values(), *(v.name for v in graph.outputs)])
        )
        self._session = Session(probed, threads=threads)
        self.statistics: dict[Site, Statistics] = {}

    def add(self, feed: Feed) -> None:
        found, mask = run_feed(self._session, feed, self._wanted), Mask(self._model, feed.arrays)
        for site, name in self._names.items():
            array = found[name]
            where = mask.where(self._model.graph.values[site[0]], array.shape)
            rows = array.reshape(-1, array.shape[-1])
            if where is not None and site[1] == -1:
                rows = rows[where.any(axis=-1).reshape(-1)]
            if not len(rows):
                continue
            if site not in self.statistics:
                self.statistics[site] = Statistics(rows.shape[1])
            with np.errstate(invalid="ignore", over="ignore"):
                if not self.statistics[site].add(rows):
                    raise BevelError(f"{feed.label} gives a NaN or infinity in {quoted(site[0])}")
