"""What MiniLM's first run at a sequence length costs beyond a repeated one."""

import statistics
import time
from collections.abc import Iterator

import numpy as np

import bevel
from benchmarks import feeds
from benchmarks.models import fetch
from benchmarks.settings import Row, Settings

COLUMNS = {
    "threads": "Threads",
    "lengths": "Lengths",
    "first_ms": "Never seen, ms",
    "repeated_ms": "Repeated, ms",
    "extra_ms": "Median extra, ms",
}
LENGTHS = range(4, 64)


def measure(settings: Settings) -> Iterator[Row]:
    for threads in settings.threads:
        session = bevel.Session(fetch("minilm"), threads=threads, backends=["cpu"])
        session.run(feeds.minilm(1, LENGTHS.stop))
        shuffled = np.random.default_rng(0).permutation(LENGTHS)
        pairs = [first_and_repeated(session, feeds.minilm(1, int(n))) for n in shuffled]
        yield {
            "threads": threads,
            "lengths": f"{LENGTHS[0]} to {LENGTHS[-1]}",
            "first_ms": statistics.median(first for first, _ in pairs),
            "repeated_ms": statistics.median(repeated for _, repeated in pairs),
            "extra_ms": statistics.median(first - repeated for first, repeated in pairs),
        }


def first_and_repeated(session: bevel.Session, feed: feeds.Feeds) -> tuple[float, float]:
    milliseconds = []
    for _ in range(4):
        started = time.perf_counter()
        session.run(feed)
        milliseconds.append((time.perf_counter() - started) * 1e3)
    return milliseconds[0], statistics.median(milliseconds[1:])
