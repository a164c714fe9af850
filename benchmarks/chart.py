"""`python -m benchmarks.chart RESULTS.json OUT.svg` draws the ratios as bars."""

import json
import math
import sys
from collections.abc import Iterator
from html import escape
from pathlib import Path

from benchmarks.settings import Row

WIDTH, LEFT, RIGHT, TOP, BAR, GAP = 720, 120, 50, 64, 11, 8
COLOURS = ["#2563eb", "#f59e0b", "#059669", "#9333ea"]


def draw(rows: list[Row]) -> str:
    names = list(dict.fromkeys(row["workload"] for row in rows))
    counts = sorted({row["threads"] for row in rows})
    pitch = BAR * len(counts) + GAP
    bottom = TOP + pitch * len(names)
    longest = math.ceil(2 * max(1, *(row["ratio"] for row in rows))) / 2
    unit = (WIDTH - LEFT - RIGHT) / longest
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 30}" '
        'font-family="sans-serif" font-size="12" fill="#1f2937">',
        '<rect width="100%" height="100%" fill="white"/>',
        text(LEFT, 20, "Fastest peer's time over Bevel's (longer is better)", 'font-size="15"'),
        *legend(counts),
        *grid(longest, unit, bottom),
    ]
    for index, name in enumerate(names):
        parts.append(text(LEFT - 8, TOP + pitch * (index + 0.5), name, 'text-anchor="end"'))
    for row in rows:
        series, length = counts.index(row["threads"]), row["ratio"] * unit
        y = TOP + pitch * names.index(row["workload"]) + BAR * series
        parts.append(bar(LEFT, y, length, series))
        parts.append(text(LEFT + length + 4, y + BAR - 2, f"{row['ratio']:.2f}", 'font-size="10"'))
    parts.append(rule(LEFT + unit, bottom, "#111827"))
    return "\n".join([*parts, "</svg>\n"])


def legend(counts: list[int]) -> Iterator[str]:
    for series, count in enumerate(counts):
        yield bar(LEFT + 110 * series, 34, 16, series)
        yield text(LEFT + 110 * series + 22, 43, f"{count} thread{'s' * (count != 1)}")


def grid(longest: float, unit: float, bottom: int) -> Iterator[str]:
    step = 0.5 if longest <= 5 else math.ceil(longest / 10)
    for tick in (step * n for n in range(int(longest / step) + 1)):
        yield rule(LEFT + tick * unit, bottom, "#e5e7eb")
        yield text(LEFT + tick * unit, bottom + 16, f"{tick:g}×", 'text-anchor="middle"')


def bar(x: float, y: float, length: float, series: int) -> str:
    colour = COLOURS[series % len(COLOURS)]
    return f'<rect x="{x}" y="{y}" width="{length:.1f}" height="{BAR - 1}" fill="{colour}"/>'


def rule(x: float, bottom: int, colour: str) -> str:
    return f'<path d="M{x:.1f} {TOP - 6}V{bottom}" stroke="{colour}"/>'


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(words)}</text>'


if __name__ == "__main__":
    results, picture = map(Path, sys.argv[1:])
    picture.write_text(draw(json.loads(results.read_text())["speed"]), encoding="utf-8")
