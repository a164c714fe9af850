"""A plan, and perhaps a profile, as one page. It has no script, and loads nothing."""

import os
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files

from bevel.files import atomic_write
from bevel.graph import Origin
from bevel.report.charts import arena_map, timeline
from bevel.report.colours import NEUTRAL, PALETTE, backend_colours
from bevel.report.markup import Markup, table, tag
from bevel.report.plan import Plan, PlannedCopy, PlannedPartition, Segment, Timing, numbered
from bevel.report.wording import (
    arena_title,
    caveats,
    copy_title,
    counted,
    few_names,
    grouped_fallbacks,
    kernel_and_work,
    node_names,
    partition_contents,
    scaled,
    segment_title,
    shape_list,
)

_META = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)
_OPEN_KERNELS = 24


def write_page(
    path: str | os.PathLike[str], title: str, plan: Plan, timings: Sequence[Timing]
) -> None:
    title = title or "Plan"
    style = Markup(files(__package__).joinpath("page.css").read_text("utf-8"))
    head = tag("head", _META, tag("title", title), tag("style", style))
    page = tag("html", head, tag("body", tag("h1", title), *_body(plan, timings)), lang="en")
    with atomic_write(path) as file:
        file.write(f"<!doctype html>\n{page}\n".encode())


def _body(plan: Plan, timings: Sequence[Timing]) -> Iterator[Markup]:
    yield tag("p", f"Inputs: {shape_list(plan.inputs)}")
    yield tag("p", f"Outputs: {shape_list(plan.outputs)}")
    yield _figures(plan, timings)
    yield from (tag("p", caveat) for caveat in caveats(plan))
    if timings:
        yield tag("section", tag("h2", "Where the time went"), *_time(timings), id="time")
    if groups := grouped_fallbacks(plan):
        rows = [(*key, _nodes(origins)) for key, origins in groups.items()]
        listed = table(("operator", "runs on", "because", "nodes"), rows, "<<<<")
        yield tag("section", tag("h2", "Fallbacks"), listed, id="fallbacks")
    colours = backend_colours(partition.backend for partition in plan.partitions)
    segments = list(numbered(plan.segments))
    for number, segment in segments:
        heading = segment_title(number, segment) if len(segments) > 1 else "Memory and partitions"
        yield tag("section", tag("h2", heading), *_segment(segment, colours))


def _figures(plan: Plan, timings: Sequence[Timing]) -> Markup:
    copied = sum(copy.bytes or 0 for copy in plan.copies)
    figures = {
        f"arena; lower bound {scaled(plan.lower_bound, 'B')}": scaled(plan.arena_bytes, "B"),
        "weights": scaled(plan.weight_bytes, "B"),
        "work": scaled(sum(plan.flops.values()), "FLOP"),
        counted(len(plan.partitions), "partition"): ", ".join(plan.flops) or "none",
        f"in {counted(len(plan.copies), 'copy', 'copies')}": scaled(copied, "B"),
    }
    if timings:
        figures["in kernels and copies"] = f"{sum(t.seconds for t in timings) * 1e3:.4g} ms"
    cards = (tag("div", tag("b", figure), label) for label, figure in figures.items())
    return tag("div", *cards, class_="figures")


def _time(timings: Sequence[Timing]) -> Iterator[Markup]:
    whole = sum(timing.seconds for timing in timings) or 1.0
    groups: dict[tuple[str, str], list[Timing]] = {}
    for timing in timings:
        groups.setdefault(_kind(timing), []).append(timing)
    kinds = [
        Timing(
            name,
            backend,
            (),
            sum(t.flops for t in each),
            0,
            sum(t.seconds for t in each),
            sum(t.calls for t in each),
        )
        for (backend, name), each in groups.items()
    ]
    kinds.sort(key=lambda kind: -kind.seconds)
    colours = {_kind(kind): c for kind, c in zip(kinds, PALETTE, strict=False)}

    def row(timing: Timing, last: str) -> tuple[str, ...]:
        rate = f"{timing.gflops:.1f}" if timing.gflops else ""
        cost = f"{timing.seconds * 1e3:.4f}", f"{timing.seconds / whole:.1%}", rate
        return timing.name, timing.backend, f"{timing.calls:,}", *cost, last

    def bar(kind: Timing) -> Markup:
        colour = colours.get(_kind(kind), NEUTRAL)
        width = 320 * kind.seconds / whole
        return tag("span", class_="bar", style=f"width: {width:.0f}px; background: {colour}")

    header = ("kernel", "backend", "calls", "ms", "share", "GFLOP/s")
    slowest = sorted(timings, key=lambda timing: -timing.seconds)
    yield timeline(timings, [colours.get(_kind(timing), NEUTRAL) for timing in timings])
    yield table((*header, ""), (row(kind, bar(kind)) for kind in kinds), "<<>>>><")
    each = table((*header, "nodes"), (row(t, _nodes(t.origins)) for t in slowest), "<<>>>><")
    yield tag("details", tag("summary", "Every kernel, the slowest first"), each)


def _kind(timing: Timing) -> tuple[str, str]:
    return timing.backend, "between memories" if timing.backend == "copy" else timing.name


def _segment(segment: Segment, colours: Mapping[str, str]) -> Iterator[Markup]:
    for arena in segment.arenas:
        if arena.buffers:
            yield tag("h3", arena_title(arena))
        if arena.bytes:
            yield arena_map(arena, segment, colours)
    yield tag("h3", "Steps")
    if segment.shape_nodes:
        count = counted(len(segment.shape_nodes), "node")
        yield tag("p", f"shape arithmetic on the host, once a shape: {count}", class_="shapes")
    is_short = sum(len(partition.kernels) for partition in segment.partitions) <= _OPEN_KERNELS
    for step in segment.steps:
        if isinstance(step, PlannedCopy):
            yield tag("p", copy_title(step), class_="copy")
        else:
            yield _partition(step, colours[step.backend], is_open=is_short)


def _partition(partition: PlannedPartition, colour: str, *, is_open: bool) -> Markup:
    rows = [
        (str(tick), *kernel_and_work(kernel), _nodes(kernel.origins))
        for tick, kernel in enumerate(partition.kernels, partition.tick)
    ]
    return tag(
        "details",
        tag("summary", tag("b", partition.backend), f": {partition_contents(partition)}"),
        table(("step", "kernel", "work", "nodes"), rows, "><><"),
        class_="partition",
        style=f"border-color: {colour}",
        open="" if is_open else None,
    )


def _nodes(origins: Sequence[Origin]) -> str:
    if len(origins) <= 2:
        return few_names(origins)
    return tag("details", tag("summary", few_names(origins)), ", ".join(node_names(origins)))
