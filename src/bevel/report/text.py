"""Plans and profiles as plain text."""

from collections.abc import Iterator, Sequence

from bevel.errors import printable
from bevel.report.plan import Plan, PlannedCopy, Segment, Timing, numbered
from bevel.report.wording import (
    arena_title,
    caveats,
    copy_title,
    exact_bytes,
    few_names,
    grouped_fallbacks,
    kernel_and_work,
    partition_contents,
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
            yield copy_title(step)
        else:
            yield f"partition on {step.backend}: {partition_contents(step)}"
            rows = [(*kernel_and_work(k), few_names(k.origins)) for k in step.kernels]
            yield from (f"  {line}" for line in _columns(rows, "<><"))
    yield from (arena_title(arena) for arena in segment.arenas if arena.buffers)


def _fallbacks(plan: Plan) -> Iterator[str]:
    groups = grouped_fallbacks(plan)
    yield "fallbacks:" if groups else "fallbacks: none"
    for (op, backend, reasons), origins in groups.items():
        yield f"  {op} runs on {backend} ({reasons}): {few_names(origins)}"


def _totals(plan: Plan) -> Iterator[str]:
    if whole := sum(plan.flops.values()):
        shares = ", ".join(f"{work / whole:.1%} on {name}" for name, work in plan.flops.items())
        yield f"work:      {scaled(whole, 'FLOP')}; {shares}"
    copied = exact_bytes(sum(copy.bytes or 0 for copy in plan.copies))
    yield f"copies:    {len(plan.copies):,}, of {copied}" if plan.copies else "copies:    none"
    yield f"weights:   {exact_bytes(plan.weight_bytes)}"
    yield f"arena:     {exact_bytes(plan.arena_bytes)}; lower bound {plan.lower_bound:,}"
    yield from caveats(plan)


def _columns(rows: Sequence[Sequence[str]], sides: str) -> list[str]:
    widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in zip(*rows, strict=True)]
    return [
        "  ".join(f"{c:{s}{w}}" for c, s, w in zip(row, sides, widths, strict=True)).rstrip()
        for row in rows
    ]
