"""Results as Markdown, and the machine that they were measured on."""

import os
import platform
import statistics
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from benchmarks.peak import peak_gflops
from benchmarks.settings import Row

PEER_TITLES = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO", "litert": "LiteRT"}


def describe_machine() -> dict[str, str]:
    facts = {"processor": processor_name(), "cores": str(os.cpu_count())}
    facts["FMA peak"] = f"{peak_gflops():.0f} GFLOP/s a core"
    facts["python"] = platform.python_version()
    for package in ("bevel", "onnxruntime", "openvino", "ai-edge-litert", "onnxruntime-genai"):
        with suppress(metadata.PackageNotFoundError):
            facts[package] = metadata.version(package)
    return facts


def processor_name() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def header(columns: dict[str, str]) -> str:
    return f"{_line(columns.values())}\n{_line('---' for _ in columns)}"


def row_line(columns: dict[str, str], row: Row) -> str:
    line = _line(_cell(key, row.get(key)) for key in columns)
    return line if row.get("passed", True) else f"{line} WRONG OUTPUT"


def geometric_means(rows: list[Row]) -> Iterator[str]:
    for threads in sorted({row["threads"] for row in rows}):
        ratios = [row["ratio"] for row in rows if row["threads"] == threads]
        mean = statistics.geometric_mean(ratios)
        yield f"Geometric mean of {len(ratios)} ratios, threads={threads}: {mean:.2f}×"


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _cell(key: str, value: object) -> str:
    if not isinstance(value, float):
        return "" if value is None else PEER_TITLES.get(str(value), str(value))
    if key.endswith("ratio"):
        return f"{value:.2f}×"
    if key.endswith("share"):
        return f"{value:.0%}"
    if key.startswith("error"):
        return f"{value:.2g}"
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}"
