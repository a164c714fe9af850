"""Plans and profiles as JSON's types."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from bevel.graph import Origin
from bevel.report.plan import Plan, PlannedArena, PlannedPartition, Timing, numbered
from bevel.report.wording import node_names


def plan_record(plan: Plan) -> dict[str, Any]:
    """The lists are flat, and each of their items names its segment."""
    segments = list(numbered(plan.segments))
    return {
        "inputs": {name: _shape(shape) for name, shape in plan.inputs.items()},
        "outputs": {name: _shape(shape) for name, shape in plan.outputs.items()},
        "arena_bytes": plan.arena_bytes,
        "lower_bound": plan.lower_bound,
        "weight_bytes": plan.weight_bytes,
        "depends_on_data": plan.depends_on_data,
        "flops": plan.flops,
        "segments": [
            {
                "segment": number,
                "depth": segment.depth,
                "conditions": list(segment.conditions),
                "shape_nodes": _nodes(segment.shape_nodes),
            }
            for number, segment in segments
        ],
        "partitions": [{"segment": n, **_partition(p)} for n, s in segments for p in s.partitions],
        "copies": [{"segment": n, **asdict(copy)} for n, s in segments for copy in s.copies],
        "fallbacks": [
            {
                "segment": number,
                "op": fallback.op,
                "nodes": _nodes(fallback.origins),
                "backend": fallback.backend,
                "reasons": dict(fallback.reasons),
            }
            for number, segment in segments
            for fallback in segment.fallbacks
        ],
        "arenas": [{"segment": n, **_arena(arena)} for n, s in segments for arena in s.arenas],
    }


def timing_records(timings: Sequence[Timing]) -> list[dict[str, Any]]:
    whole = sum(timing.seconds for timing in timings) or 1.0
    return [
        {
            "name": timing.name,
            "backend": timing.backend,
            "nodes": node_names(timing.origins),
            "calls": timing.calls,
            "ms": timing.seconds * 1e3,
            "share": timing.seconds / whole,
            "gflops": timing.gflops,
        }
        for timing in sorted(timings, key=lambda timing: -timing.seconds)
    ]


def _shape(shape: tuple[int | None, ...] | None) -> list[int | None] | None:
    return None if shape is None else list(shape)


def _nodes(origins: Sequence[Origin]) -> list[dict[str, Any]]:
    return [origin._asdict() for origin in origins]


def _partition(partition: PlannedPartition) -> dict[str, Any]:
    return {
        "backend": partition.backend,
        "memory": partition.memory,
        "tick": partition.tick,
        "weight_bytes": partition.weight_bytes,
        "nodes": _nodes(partition.origins),
        "kernels": [
            {
                "name": kernel.name,
                "flops": kernel.flops,
                "once_per_shape": kernel.once_per_shape,
                "nodes": _nodes(kernel.origins),
            }
            for kernel in partition.kernels
        ],
    }


def _arena(arena: PlannedArena) -> dict[str, Any]:
    return asdict(arena) | {"buffers": list(map(asdict, arena.buffers))}
