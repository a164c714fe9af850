"""Plans and profiles as plain text."""

from collections.abc import Iterator, Sequence

from bevel.errors import printable
from bevel.runtime.plan import Plan, PlannedCopy, PlannedPartition, Segment, Timing, numbered
from bevel.runtime.report.wording import (
    UNKNOWN,
    counted,
    exact_bytes,
    few_names,
    grouped_fallbacks,
    scaled,
    segment_title,
    shape_list,
)

_TIMINGS_SHOWN = 40
_WIDEST_COLUMN = 48


def plan_text(plan: Plan) -> str:
    """The totals come last, where a terminal leaves them in view."""
    lines = [f"inputs:  {shape_list(plan.inputs)}", f"outputs: {shape_list(plan.outputs)}"]
    segments = list(numbered(plan.segments))
    for number, segment in segments:
        lines.append("")
        if len(segments) > 1:
            lines += [segment_title(number, segment), *(f"  {x}" for x in _segment(segment))]
        else:
            lines += _segment(segment)
    return "\n".join(map(printable, [*lines, "", *_fallbacks(plan), *_totals(plan)]))


def timings_text(timings: Sequence[Timing]) -> str:
    whole = sum(timing.seconds for timing in timings) or 1.0
    slowest = sorted(timings, key=lambda timing: -timing.seconds)
    rows = [
        (
            f"{timing.seconds * 1e3:.4f}",
            f"{timing.seconds / whole:.1%}",
            f"{timing.gflops:.1f}" if timing.gflops else "",
            timing.backend,
            timing.name + (f" ({timing.calls:,} calls)" if timing.calls > 1 else ""),
            few_names(timing.origins),
        )
        for timing in slowest[:_TIMINGS_SHOWN]
    ]
    lines = _columns([("ms", "share", "GFLOP/s", "backend", "kernel", "nodes"), *rows], ">>><<<")
    if rest := slowest[_TIMINGS_SHOWN:]:
        share = sum(timing.seconds for timing in rest) / whole
        lines.append(f"and {len(rest)} more, {share:.1%} in all; the JSON lists every one")
    return "\n".join(map(printable, lines))


def _segment(segment: Segment) -> Iterator[str]:
    if segment.shape_nodes:
        yield f"shape arithmetic on the host, once a shape: {few_names(segment.shape_nodes)}"
    for step in segment.steps:
        if isinstance(step, PlannedCopy):
            yield f"copy {step.value} from {step.source} to {step.target}, {exact_bytes(step.bytes)}"
        else:
            yield from _partition(step)
    for arena in segment.arenas:
        if arena.buffers:
            bound = "" if arena.lower_bound is None else f", lower bound {arena.lower_bound:,}"
            yield f"arena on {arena.memory}: {exact_bytes(arena.bytes)}{bound}"


def _partition(partition: PlannedPartition) -> Iterator[str]:
    yield (
        f"partition on {partition.backend}: {counted(len(partition.kernels), 'kernel')} from "
        f"{counted(len(partition.origins), 'node')}, {scaled(partition.weight_bytes, 'B')} of weights"
    )
    rows = [
        (
            kernel.name + (" (once a shape)" if kernel.once_per_shape else ""),
            "?" if kernel.flops is None else scaled(kernel.flops, "FLOP") if kernel.flops else "",
            few_names(kernel.origins),
        )
        for kernel in partition.kernels
    ]
    yield from (f"  {line}" for line in _columns(rows, "<><"))


def _fallbacks(plan: Plan) -> Iterator[str]:
    groups = grouped_fallbacks(plan)
    yield "fallbacks:" if groups else "fallbacks: none"
    for (op, backend, reasons), origins in groups.items():
        yield f"  {op} runs on {backend} ({reasons}): {few_names(origins)}"


def _totals(plan: Plan) -> Iterator[str]:
    if whole := sum(plan.flops.values()):
        shares = ", ".join(f"{work / whole:.1%} on {name}" for name, work in plan.flops.items())
        yield f"work:      {scaled(whole, 'FLOP')}; {shares}"
    copied = sum(copy.bytes or 0 for copy in plan.copies)
    yield f"copies:    {f'{len(plan.copies):,}, of {exact_bytes(copied)}' if plan.copies else 'none'}"
    yield f"weights:   {exact_bytes(plan.weight_bytes)}"
    yield f"arena:     {exact_bytes(plan.arena_bytes)}; lower bound {plan.lower_bound:,}"
    if plan.depends_on_data:
        yield f"A size shown as ? {UNKNOWN}. The totals leave such sizes out."


def _columns(rows: Sequence[Sequence[str]], sides: str) -> list[str]:
    widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in zip(*rows, strict=True)]
    return [
        "  ".join(f"{c:{s}{w}}" for c, s, w in zip(row, sides, widths, strict=True)).rstrip()
        for row in rows
    ]
