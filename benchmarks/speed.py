"""The main table: Bevel and its peers in turn on each workload, with every output checked."""

from collections.abc import Iterator
from pathlib import Path

import bevel
from benchmarks import accuracy
from benchmarks.feeds import Feeds
from benchmarks.peak import peak_gflops
from benchmarks.settings import Row, Settings
from benchmarks.workloads import WORKLOADS
from bevel.tools.peers import Engine, open_peer
from bevel.tools.timing import PAUSE_SECONDS, time_in_turn

COLUMNS = {
    "workload": "Workload",
    "threads": "Threads",
    "bevel_ms": "Bevel, ms",
    "peer": "Fastest peer",
    "peer_ms": "Peer, ms",
    "ratio": "Ratio",
    "gflops": "GFLOP/s",
    "peak_share": "Share of peak",
    "error": "Error",
    "error_limit": "Allowed",
}


def measure(settings: Settings) -> Iterator[Row]:
    for name in settings.names:
        feeds = WORKLOADS[name].feeds()
        for threads in settings.threads:
            yield {"workload": name, "threads": threads, **compare(name, feeds, threads, settings)}


def compare(name: str, feeds: list[Feeds], threads: int, settings: Settings) -> Row:
    workload, path, precision = WORKLOADS[name], settings.path(name), settings.precision
    session = bevel.Session(path, threads=threads, backends=["cpu"], precision=precision)
    # Outputs are checked against the workload's first peer, whether or not that is timed.
    rivals = settings.peers_of(workload)
    names = dict.fromkeys([workload.peers[0], *rivals])
    peers = [open_peer(name, path, threads, precision=precision) for name in names]
    engines = [Engine("bevel", session.run), *peers]
    standard = workload.standard if precision == "float32" else accuracy.BFLOAT16
    errors = errors_of(engines, feeds, standard, path)
    limit = standard.limit(errors[peers[0].name])
    pause = PAUSE_SECONDS if threads > 1 else 0
    timed = [engine for engine in engines if engine.name in ("bevel", *rivals)]
    times = time_in_turn(timed, feeds, settings.seconds, settings.rounds, pause)
    medians = {engine: latency.median_ms for engine, latency in times.items()}
    fastest = min(rivals, key=medians.__getitem__)
    flops = sum(timing.flops for feed in feeds for timing in session.profile(feed, runs=1).timings)
    gflops = flops / medians["bevel"] / 1e6
    return {
        "bevel_ms": medians["bevel"],
        "peer": fastest,
        "peer_ms": medians[fastest],
        "ratio": medians[fastest] / medians["bevel"],
        "gflops": gflops,
        "peak_gflops": (peak := peak_gflops()),
        "peak_share": gflops / (threads * peak),
        "error": errors["bevel"],
        "error_limit": limit,
        "passed": errors["bevel"] <= limit,
        "engines": {e: {**times[e].to_json(), "error": errors[e]} for e in times},
    }


def errors_of(
    engines: list[Engine], feeds: list[Feeds], standard: accuracy.Standard, path: Path
) -> dict[str, float]:
    """Runs each engine once on every feed, which also warms it up."""
    outputs = {engine.name: list(map(engine.run, feeds)) for engine in engines}
    truth = standard.truth(path) if standard.truth else None
    expected = list(map(truth.run, feeds)) if truth else outputs[engines[1].name]
    return {name: standard.error(actual, expected) for name, actual in outputs.items()}
