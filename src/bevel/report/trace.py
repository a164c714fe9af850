"""A profile in Chrome's trace event format, which Perfetto opens. Each backend has a track."""

import json
import os
from collections.abc import Iterator, Sequence
from typing import Any

from bevel.files import atomic_write
from bevel.report.plan import Timing
from bevel.report.wording import node_names


def write_trace(path: str | os.PathLike[str], timings: Sequence[Timing]) -> None:
    trace = {"traceEvents": list(_events(timings)), "displayTimeUnit": "ms"}
    with atomic_write(path) as file:
        file.write(json.dumps(trace).encode())


def _events(timings: Sequence[Timing]) -> Iterator[dict[str, Any]]:
    backends = dict.fromkeys(timing.backend for timing in timings)
    tracks = {backend: {"pid": 1, "tid": tid} for tid, backend in enumerate(backends, start=1)}
    for backend, track in tracks.items():
        yield {"ph": "M", "name": "thread_name", "args": {"name": backend}, **track}
    # Perfetto counts whole nanoseconds, and drops a slice that rounding makes overlap the last.
    start = 0
    for timing in timings:
        nanoseconds = round(timing.seconds * 1e9)
        yield {
            "ph": "X",
            "name": timing.name,
            "cat": timing.backend,
            "ts": start / 1e3,
            "dur": nanoseconds / 1e3,
            "args": {
                "nodes": node_names(timing.origins),
                "flops": int(timing.flops),
                "calls": timing.calls,
            },
            **tracks[timing.backend],
        }
        start += nanoseconds
