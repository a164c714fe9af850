"""Timing engines fairly: in turn, in several rounds, so that all meet the same drift."""

import gc
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from bevel.tools.peers import Engine

# The idle threads of an engine spin for a while, and would slow the next one.
PAUSE_SECONDS = 0.1


@dataclass(frozen=True)
class Latency:
    """Milliseconds for one pass over the feeds."""

    runs: int
    min_ms: float
    median_ms: float
    p90_ms: float
    p99_ms: float

    def to_json(self) -> dict[str, float]:
        return asdict(self)


def time_in_turn(
    engines: Sequence[Engine],
    feeds: Sequence[Mapping[str, Any]],
    seconds: float,
    rounds: int = 5,
    pause: float = PAUSE_SECONDS,
) -> dict[str, Latency]:
    """Gives each engine `seconds` in all, and at least one pass a round. Warm them up first."""
    samples: dict[str, list[float]] = {engine.name: [] for engine in engines}
    for _ in range(rounds):
        for engine in engines:
            if len(engines) > 1:
                time.sleep(pause)
            samples[engine.name] += _sample(engine, feeds, seconds / rounds)
    return {name: _summarize(times) for name, times in samples.items()}


def _sample(engine: Engine, feeds: Sequence[Mapping[str, Any]], seconds: float) -> list[float]:
    call, clock, times = engine.call, time.perf_counter, []
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        deadline = clock() + seconds
        while True:
            start = clock()
            for feed in feeds:
                call(feed)
            end = clock()
            times.append(end - start)
            if end >= deadline:
                return times
    finally:
        if was_collecting:
            gc.enable()


def _summarize(seconds: list[float]) -> Latency:
    quantiles = np.percentile(seconds, [0, 50, 90, 99]) * 1e3
    return Latency(len(seconds), *map(float, quantiles))
