"""The page's two pictures, in SVG: an arena over time, and a run kernel by kernel."""

import re
from collections.abc import Iterator, Mapping, Sequence

from bevel.graph.captions import Captions
from bevel.report.colours import NEUTRAL
from bevel.report.markup import Markup, tag
from bevel.report.plan import PlannedArena, PlannedCopy, Segment, Timing
from bevel.report.wording import exact_bytes, few_names, scaled

_WIDTH, _LEFT, _RIGHT, _TOP = 1000, 64, 8, 20
_MAP_HEIGHT, _STRIP_HEIGHT = 360, 36
_INNER = _WIDTH - _LEFT - _RIGHT
_GRID = 4
_MADE_UP_NAME = re.compile(r"_[tv]\d+|$")
_SMALLEST_LETTERS, _LARGEST_LETTERS, _FEWEST_LETTERS = 5, 10, 4
_LETTER_WIDTH = 0.6  # Of a monospaced font, as a share of its size.


def arena_map(arena: PlannedArena, segment: Segment, colours: Mapping[str, str]) -> Markup:
    """Each buffer is a box, in the colour of the backend that first writes it."""
    assert arena.bytes and arena.lower_bound is not None
    steps = dict(_ticks(segment, colours))
    count = 1 + max([*steps, *(buffer.last for buffer in arena.buffers)])
    across, up, bottom = _INNER / count, _MAP_HEIGHT / arena.bytes, _TOP + _MAP_HEIGHT
    names = _names(arena, segment)
    parts, captions = [], Captions(names)
    for size in (arena.bytes * line / _GRID for line in range(_GRID + 1)):
        parts.append(_rule(bottom - size * up, "grid"))
        parts.append(_label(scaled(size, "B"), _LEFT - 6, bottom - size * up + 4, "end"))
    for buffer, title in zip(arena.buffers, names, strict=True):
        if buffer.bytes and buffer.offset is not None:
            maker, colour = steps.get(buffer.first, ("", NEUTRAL))
            about = (
                f"{buffer.name}: {exact_bytes(buffer.bytes)} at offset {buffer.offset:,}, "
                f"steps {buffer.first} to {buffer.last}, from {maker}"
            )
            x, width = _LEFT + buffer.first * across, (buffer.last + 1 - buffer.first) * across
            y = bottom - (buffer.offset + buffer.bytes) * up
            parts.append(_box(x, y, width, buffer.bytes * up, colour, about, "buffer"))
            parts += _inscription(title, buffer.bytes, captions, (x, y, width, buffer.bytes * up))
    for tick, (name, colour) in steps.items():
        about = f"step {tick}: {name}"
        parts.append(_box(_LEFT + tick * across, bottom + 6, across, 8, colour, about, "step"))
    for tick in range(0, count, -(-count // 10)):
        parts.append(_label(str(tick), _LEFT + (tick + 0.5) * across, bottom + 28, "middle"))
    bound = bottom - arena.lower_bound * up
    parts += [
        _rule(bound, "bound"),
        _label("offset", _LEFT - 6, _TOP - 10, "end"),
        _label("dashed: the lower bound", _WIDTH - _RIGHT, _TOP - 10, "end"),
        _label("step", _LEFT - 6, bottom + 28, "end"),
    ]
    return _picture(parts, bottom + 34, f"The arena on {arena.memory}: offset against time")


def _names(arena: PlannedArena, segment: Segment) -> list[str]:
    """A buffer that the file has no name for goes by the last of the nodes that fill it."""
    writers = {
        tick: max(kernel.origins)
        for step in segment.steps
        if not isinstance(step, PlannedCopy)
        for tick, kernel in enumerate(step.kernels, step.tick)
        if kernel.origins
    }
    names = []
    for buffer in arena.buffers:
        node = writers.get(buffer.first) if _MADE_UP_NAME.match(buffer.name) else None
        names.append(buffer.name if node is None else node.name or f"{node.op} {node.id}")
    return names


def _inscription(name: str, count: int, captions: Captions, box: Sequence[float]) -> list[Markup]:
    """A buffer's name and, with room for it, its size. In a tall box they read upwards."""
    x, y, width, height = box
    along, across = max(width, height), min(width, height)
    size = min(_LARGEST_LETTERS, across)
    room = int((along - 2) / (_LETTER_WIDTH * size))
    if size < _SMALLEST_LETTERS or room < _FEWEST_LETTERS:
        return []
    text = f"{name}, {scaled(count, 'B')}"
    text = text if len(text) <= room else captions.shorten(name, room)
    place = f"translate({x + width / 2:.1f} {y + height / 2:.1f}) rotate({-90 * (height > width)})"
    return [tag("text", text, transform=place, style=f"font-size: {size:.1f}px", class_="name")]


def timeline(timings: Sequence[Timing], colours: Sequence[str]) -> Markup:
    whole = sum(timing.seconds for timing in timings) or 1.0
    across = _WIDTH / whole
    parts = [
        _box(
            timing.start * across,
            0,
            timing.seconds * across,
            _STRIP_HEIGHT,
            colour,
            f"{timing.name}, {timing.seconds * 1e3:.4g} ms: {few_names(timing.origins)}",
            "timing",
        )
        for timing, colour in zip(timings, colours, strict=True)
    ]
    for line, anchor in enumerate(["start", *["middle"] * (_GRID - 1), "end"]):
        text = f"{whole * line / _GRID * 1e3:.3g} ms"
        parts.append(_label(text, _WIDTH * line / _GRID, _STRIP_HEIGHT + 15, anchor))
    return _picture(parts, _STRIP_HEIGHT + 20, "One run, kernel by kernel")


def _ticks(segment: Segment, colours: Mapping[str, str]) -> Iterator[tuple[int, tuple[str, str]]]:
    for step in segment.steps:
        if isinstance(step, PlannedCopy):
            yield step.tick, (f"the copy of {step.value} to {step.target}", NEUTRAL)
        else:
            for tick, kernel in enumerate(step.kernels, step.tick):
                yield tick, (f"{kernel.name} ({few_names(kernel.origins)})", colours[step.backend])


def _picture(parts: Sequence[Markup], height: int, about: str) -> Markup:
    svg = tag("svg", *parts, viewBox=f"0 0 {_WIDTH} {height}", role="img", aria_label=about)
    return tag("div", svg, class_="scroll")


def _box(
    x: float, y: float, width: float, height: float, colour: str, about: str, kind: str
) -> Markup:
    sides = {"x": x, "y": y, "width": width, "height": height}
    rounded = {name: f"{side:.2f}" for name, side in sides.items()}
    return tag("rect", tag("title", about), fill=colour, class_=kind, **rounded)


def _rule(y: float, kind: str) -> Markup:
    return tag("line", x1=_LEFT, x2=_WIDTH - _RIGHT, y1=f"{y:.2f}", y2=f"{y:.2f}", class_=kind)


def _label(text: str, x: float, y: float, anchor: str) -> Markup:
    return tag("text", text, x=f"{x:.1f}", y=f"{y:.1f}", text_anchor=anchor)
