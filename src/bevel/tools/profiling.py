"""Showing a profile: a row for each kernel, and a trace that Perfetto opens."""

import json
import os
from collections.abc import Iterator, Sequence
from typing import Any

from bevel.files import atomic_write
from bevel.graph import Origin
from bevel.runtime.plan import Profile


def node_names(origins: Sequence[Origin]) -> list[str]:
    return [origin.name or f"{origin.op} #{origin.id}" for origin in origins]


def kernel_rows(profile: Profile) -> list[dict[str, Any]]:
    """The slowest kernel first."""
    whole = profile.seconds or 1.0
    return [
        {
            "name": timing.name,
            "backend": timing.backend,
            "nodes": node_names(timing.origins),
            "calls": timing.calls,
            "ms": timing.seconds * 1e3,
            "share": timing.seconds / whole,
            "gflops": timing.flops / timing.seconds / 1e9 if timing.seconds else 0.0,
        }
        for timing in sorted(profile.timings, key=lambda timing: -timing.seconds)
    ]


def write_trace(profile: Profile, path: str | os.PathLike[str]) -> None:
    """In Chrome's trace event format, with a track for each backend."""
    trace = {"traceEvents": list(_events(profile)), "displayTimeUnit": "ms"}
    with atomic_write(path) as file:
        file.write(json.dumps(trace).encode())


def _events(profile: Profile) -> Iterator[dict[str, Any]]:
    backends = dict.fromkeys(timing.backend for timing in profile.timings)
    tracks = {backend: {"pid": 1, "tid": tid} for tid, backend in enumerate(backends, start=1)}
    for backend, track in tracks.items():
        yield {"ph": "M", "name": "thread_name", "args": {"name": backend}, **track}
    for timing in profile.timings:
        yield {
            "ph": "X",
            "name": timing.name,
            "cat": timing.backend,
            "ts": timing.start * 1e6,
            "dur": timing.seconds * 1e6,
            "args": {"nodes": node_names(timing.origins), "flops": int(timing.flops)},
            **tracks[timing.backend],
        }
