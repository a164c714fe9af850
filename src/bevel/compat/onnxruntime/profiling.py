"""A profile as ONNX Runtime writes one: a list of trace events, in whole microseconds."""

import json
import os
from collections.abc import Iterator, Sequence
from typing import Any

from bevel.compat.onnxruntime.options import CPU_PROVIDER
from bevel.files import atomic_write
from bevel.report.plan import Timing


def write_profile(path: str, timings: Sequence[Timing]) -> None:
    with atomic_write(path) as file:
        file.write(json.dumps(list(_events(timings))).encode())


def _events(timings: Sequence[Timing]) -> Iterator[dict[str, Any]]:
    """A kernel that does the work of several nodes goes by the first of them."""
    common = {"pid": os.getpid(), "tid": os.getpid(), "ph": "X"}
    start = 0
    for timing in timings:
        nodes = [origin.name or f"{origin.op}_{origin.id}" for origin in timing.origins]
        first = timing.origins[0] if timing.origins else None
        details = {
            "op_name": first.op.rpartition(".")[2] if first else timing.name,
            "node_index": str(first.id if first else -1),
            "provider": timing.backend.partition("onnxruntime:")[2] or CPU_PROVIDER,
            "backend": timing.backend,
            "kernel": timing.name,
            "nodes": nodes,
        }
        name, length = f"{[*nodes, timing.name][0]}_kernel_time", round(timing.seconds * 1e6)
        yield {"cat": "Node", "name": name, "ts": start, "dur": length, "args": details, **common}
        start += length
    yield {"cat": "Session", "name": "model_run", "ts": 0, "dur": start, "args": {}, **common}
