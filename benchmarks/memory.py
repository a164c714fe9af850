"""What weights and compiled code cost a process, on Linux. It has its own models."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import bevel
from benchmarks.models import fetch
from benchmarks.settings import Row, Settings

COLUMNS = {"what": "What", "figure": "Figure", "beside": "Beside", "ratio": "Ratio"}

_LISTS = 9
_SESSIONS = 900


def measure(settings: Settings) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as cache:
        for rows in (further_programs, cold_process, dropped_sessions):
            yield from rows(cache)
    opening_seconds(2)
    few, many = (min(opening_seconds(n) for _ in range(3)) for n in (200, 800))
    yield row("Opening a Concat of 800 lengths, beside 200, s", many, few)


def further_programs(cache: str) -> Iterator[Row]:
    path = fetch("minilm")
    names = [node.output.name for node in bevel.load(path).graph if node.op == "Add"][-_LISTS:]
    variants, lists = run_job(cache, "further_programs", path, *names)
    steps = np.diff([variants[-1], *lists[:_LISTS]])
    yield row("MiniLM: the most that a further variant adds, MB", np.diff(variants).max())
    yield row("MiniLM: the most that a further list of outputs adds, MB", steps.max())
    yield row("MiniLM: nine lists after four rounds, beside one, MB", lists[-1], lists[_LISTS - 1])


def cold_process(cache: str) -> Iterator[Row]:
    engines = ("bevel", "bevel", "onnxruntime")
    cold, warm, peer = (run_job(cache, "one_result", engine, fetch("vit")) for engine in engines)
    yield row("ViT-base: a cold process's peak, beside ONNX Runtime's, MB", cold[0], peer[0])
    yield row("ViT-base: a cold process after its result, beside a warm one, MB", cold[1], warm[1])


def dropped_sessions(cache: str) -> Iterator[Row]:
    levels = run_job(cache, "dropped_sessions", _SESSIONS)
    third = len(levels) // 3
    growth = max(levels[-third:]) - max(levels[third : 2 * third])
    yield row("What a dropped session leaves, after 600 others, kB", growth * 3000 / _SESSIONS)


def opening_seconds(count: int) -> float:
    # Fresh names, since sums of dims are remembered.
    graph, prefix = bevel.Graph(), os.urandom(4).hex()
    pieces = [graph.add_input(f"x{i}", "float32", [f"n{prefix}_{i}"]) for i in range(count)]
    graph.add_output(graph.add("Concat", *pieces, axis=0).output)
    started = time.process_time()
    bevel.Session(bevel.Model(graph), threads=1)
    return time.process_time() - started


def row(what: str, figure: float, beside: float | None = None) -> Row:
    ratio = beside and figure / beside
    return {"what": what, "figure": float(figure), "beside": beside, "ratio": ratio}


def run_job(cache: str, *arguments: object) -> Any:
    command = [sys.executable, "-P", Path(__file__).with_name("footprint.py"), *map(str, arguments)]
    environment = {**os.environ, "BEVEL_CACHE_DIR": cache}
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)
