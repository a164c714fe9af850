"""Seconds and peak memory of a whole process that reaches one result, cold and warm."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.feeds import Feeds
from benchmarks.settings import Row, Settings
from benchmarks.workloads import WORKLOADS
from bevel.tools.feeds import save_arrays

COLUMNS = {
    "workload": "Workload",
    "cold_s": "Cold start, s",
    "warm_s": "Warm start, s",
    "bevel_mb": "Peak memory, MB",
    "peer": "Peer",
    "peer_s": "Peer's start, s",
    "peer_mb": "Peer's memory, MB",
    "cold_ratio": "Cold start, times the peer's",
    "warm_ratio": "Warm start, times the peer's",
}


def measure(settings: Settings) -> Iterator[Row]:
    for name in settings.names:
        yield {"workload": name, **start(name, WORKLOADS[name].feeds()[0], settings)}


def summary(rows: list[Row]) -> Iterator[str]:
    for kind in ("cold", "warm") if rows else ():
        mean = statistics.geometric_mean(row[f"{kind}_ratio"] for row in rows)
        yield f"Geometric mean of {len(rows)} {kind} starts: {mean:.2f} times the peer's time"


def start(name: str, feeds: Feeds, settings: Settings) -> Row:
    """In each round, one of Bevel's processes finds an empty cache, and the next what that left."""
    peer, rounds = WORKLOADS[name].peers[0], []
    for _ in range(settings.rounds):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            save_arrays(folder / "feeds.npz", feeds)
            job = (settings.path(name), folder, settings.threads[0])
            cold_seconds, _ = run_process("bevel", *job)
            rounds.append((cold_seconds, *run_process("bevel", *job), *run_process(peer, *job)))
    medians = map(statistics.median, zip(*rounds, strict=True))
    row = dict(zip(("cold_s", "warm_s", "bevel_mb", "peer_s", "peer_mb"), medians, strict=True))
    ratios = {f"{kind}_ratio": row[f"{kind}_s"] / row["peer_s"] for kind in ("cold", "warm")}
    return {"peer": peer, **row, **ratios}


def run_process(engine: str, model: Path, folder: Path, threads: int) -> tuple[float, float]:
    script = Path(__file__).with_name("first_result.py")
    command = [sys.executable, "-P", script, engine, model, folder / "feeds.npz", str(threads)]
    environment = {**os.environ, "BEVEL_CACHE_DIR": str(folder / "cache")}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    started = time.perf_counter()
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{engine} failed on {model}:\n{done.stderr}")
    return time.perf_counter() - started, float(done.stdout)
