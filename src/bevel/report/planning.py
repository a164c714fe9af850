"""Working out a plan from the variants that some shapes may need."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from bevel.backends import Memory
from bevel.dims import Expr, Sizes
from bevel.program.buffers import ArenaMap, HostMemory
from bevel.program.entry import Entry
from bevel.program.forecast import Stage, first_trip, forecast
from bevel.program.signature import Sizer, Spec
from bevel.program.variants import Copy, HostLoop, Partition
from bevel.report.plan import (
    Plan,
    PlannedArena,
    PlannedBuffer,
    PlannedCopy,
    PlannedKernel,
    PlannedPartition,
    Segment,
    numbered,
)

_RELATIONS = {"zero": ("==", "!="), "nonnegative": (">=", "<")}


def make_plan(entry: Entry, shapes: Mapping[str, Any]) -> Plan:
    specs = entry.specs(shapes)
    stages, outputs = forecast(entry.program, specs, {})
    return plan_of(entry, specs, stages, outputs)


def plan_of(
    entry: Entry,
    inputs: Sequence[Spec | None],
    stages: Sequence[Stage],
    outputs: Sequence[Spec | None],
) -> Plan:
    segments = tuple(map(_segment, stages))
    every = [segment for _, segment in numbered(segments)]
    arenas = [arena for segment in every for arena in segment.arenas]
    memories = {arena.memory for arena in arenas}
    shapes = [spec and spec.shape for spec in outputs] or [None] * len(entry.outputs)
    return Plan(
        inputs={port.name: s and s.shape for port, s in zip(entry.ports, inputs, strict=True)},
        outputs=dict(zip(entry.outputs, shapes, strict=False)),
        segments=segments,
        arena_bytes=sum(max(a.bytes or 0 for a in arenas if a.memory == m) for m in memories),
        lower_bound=sum(max(a.lower_bound or 0 for a in arenas if a.memory == m) for m in memories),
        weight_bytes=sum(p.weight_bytes for segment in every for p in segment.partitions),
        depends_on_data=any(shape is None or None in shape for shape in shapes)
        or any(arena.bytes is None for arena in arenas)
        or len(every) > len(segments),
    )


def _segment(stage: Stage) -> Segment:
    variant, sizes = stage.variant, stage.sizes
    steps: list[PlannedPartition | PlannedCopy] = []
    tick = 0
    for step in variant.steps:
        if isinstance(step, Copy):
            ends = (HostMemory.name, step.device.name)[:: 1 if step.inward else -1]
            (size,) = Sizer([step.size])(sizes)
            steps.append(PlannedCopy(step.value, ends[0], ends[1], tick, size))
            tick += 1
        else:
            steps.append(_partition(step, variant.arena_maps[step.arena_map].memory, tick, sizes))
            tick += step.ticks
    for host in variant.host_steps:
        kernels = (PlannedKernel(host.op, host.origins, None),)
        stages = first_trip(host.function, sizes) if isinstance(host.function, HostLoop) else ()
        body = tuple(map(_segment, stages))
        steps.append(
            PlannedPartition(host.backend, HostMemory.name, tick, host.origins, kernels, 0, body)
        )
        tick += 1
    return Segment(
        depth=stage.depth,
        conditions=tuple(_condition(b) for b in variant.branches if not b.symbols <= sizes.keys()),
        steps=tuple(steps),
        arenas=tuple(_arena(arena_map, sizes) for arena_map in variant.arena_maps),
        fallbacks=tuple(variant.fallbacks),
        shape_nodes=variant.shape_nodes,
    )


def _condition(branch: Expr) -> str:
    """Such as "sr<0> == 16000", where `<0>` picks an element of an input."""
    opposite = 1 - branch
    is_negated = branch.op == "sum" and isinstance(opposite, Expr) and opposite.op != "sum"
    test = opposite if is_negated and isinstance(opposite, Expr) else branch
    if test.op not in _RELATIONS:
        return f"not {test}" if is_negated else str(test)
    (left,) = test.args
    number = dict(left.args).get((), 0) if left.op == "sum" else 0
    return f"{left - number} {_RELATIONS[test.op][is_negated]} {-number}"


def _partition(step: Partition, memory: Memory | None, tick: int, sizes: Sizes) -> PlannedPartition:
    compiled = step.compiled
    flops = Sizer(kernel.flops for kernel in compiled.kernels)(sizes)
    kernels = tuple(
        PlannedKernel(kernel.name, kernel.origins, count, kernel.once_per_shape)
        for kernel, count in zip(compiled.kernels, flops, strict=True)
    )
    place = (memory or HostMemory).name
    # Only the kernels tell of the nodes in a body that runs inside the partition.
    origins = tuple(dict.fromkeys(chain(step.origins, *(kernel.origins for kernel in kernels))))
    return PlannedPartition(step.backend, place, tick, origins, kernels, compiled.weight_bytes)


def _arena(arena_map: ArenaMap, sizes: Sizes) -> PlannedArena:
    rounded = arena_map.byte_sizes(sizes)
    exact = Sizer(buffer.size for buffer in arena_map.buffers)(sizes)
    offsets, total = ([None] * len(exact), None) if rounded is None else arena_map.place(rounded)
    buffers = tuple(
        PlannedBuffer(buffer.name, offset, size, buffer.first, buffer.last)
        for buffer, offset, size in zip(arena_map.buffers, offsets, exact, strict=True)
    )
    bound = None if rounded is None else arena_map.lower_bound(rounded)
    return PlannedArena((arena_map.memory or HostMemory).name, total, bound, buffers)
