"""Exported models, driven from C: their speed against a `Session`, their size and their start."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import bevel
from benchmarks.driver import Driver, build, request
from benchmarks.feeds import Feeds
from benchmarks.settings import Row, Settings
from benchmarks.startup import run_process
from benchmarks.workloads import WORKLOADS
from bevel.tools.feeds import save_arrays
from bevel.tools.timing import PAUSE_SECONDS

COLUMNS = {
    "workload": "Workload",
    "threads": "Threads",
    "c_ms": "C, ms",
    "session_ms": "Session, ms",
    "ratio": "Ratio",
    "program_kb": "Program beyond its weights, kB",
    "start_ms": "To the first result, ms",
    "peer": "Peer",
    "peer_ms": "Peer's script, ms",
}


def measure(settings: Settings) -> Iterator[Row]:
    for name in settings.names:
        path, feeds = settings.path(name), WORKLOADS[name].feeds()
        with tempfile.TemporaryDirectory() as folder:
            try:
                program = build(bevel.export(path, folder)[1], flags=["-s", "-lm", "-pthread"])
            except bevel.BevelError as error:
                print(f"Leaving out {name}: {error}", file=sys.stderr)
                continue
            for threads in settings.threads:
                session = bevel.Session(path, threads=threads)
                row = {"workload": name, "threads": threads}
                row |= compare(program, session, feeds, settings)
                if threads == settings.threads[0]:
                    row |= start(name, program, session, feeds[0], settings)
                yield row


def compare(program: Path, session: bevel.Session, feeds: list[Feeds], settings: Settings) -> Row:
    """The two take turns. Each turn gives the median time of each feed, and those are summed."""
    turns = []
    with Driver([program], session, session.threads) as driver:
        pairs = [(driver.run(feed), session.run(feed)) for feed in feeds]
        driver.run(feeds[0])
        turn_ms = 1000 * settings.seconds / settings.rounds / len(feeds)
        runs = max(round(turn_ms / max(driver.milliseconds[0], 1e-3)), 1)

        def in_c(feed: Feeds) -> float:
            driver.run(feed, runs)
            return float(np.median(driver.milliseconds))

        def in_python(feed: Feeds) -> float:
            return statistics.median(milliseconds(session.run, feed) for _ in range(runs))

        for _ in range(settings.rounds):
            for engine in (in_c, in_python):
                time.sleep(PAUSE_SECONDS * (session.threads > 1))
                turns.append(sum(map(engine, feeds)))
    c_ms, session_ms = statistics.median(turns[::2]), statistics.median(turns[1::2])
    passed = all(np.array_equal(ours[n], theirs[n]) for ours, theirs in pairs for n in theirs)
    return {"c_ms": c_ms, "session_ms": session_ms, "ratio": session_ms / c_ms, "passed": passed}


def start(name: str, program: Path, session: bevel.Session, feed: Feeds, settings: Settings) -> Row:
    """Whole processes, each of which reads a feed and computes one result."""
    peer, given = WORKLOADS[name].peers[0], request(session, feed)
    save_arrays(program.with_name("feeds.npz"), feed)
    job = (peer, settings.path(name), program.parent, session.threads)

    def run_program() -> None:
        command = [program, str(session.threads)]
        subprocess.run(command, input=given, stdout=subprocess.DEVNULL, check=True)

    rounds = [(milliseconds(run_program), run_process(*job)[0]) for _ in range(settings.rounds)]
    start_ms, peer_seconds = map(statistics.median, zip(*rounds, strict=True))
    # Given shapes alone, a plan has the weights of every branch.
    plan = session.plan({port: np.shape(array) for port, array in feed.items()})
    beyond = program.stat().st_size - plan.weight_bytes
    return {
        "program_kb": beyond / 1000,
        "start_ms": start_ms,
        "peer": peer,
        "peer_ms": 1000 * peer_seconds,
    }


def milliseconds(function, *arguments) -> float:
    started = time.perf_counter()
    function(*arguments)
    return 1000 * (time.perf_counter() - started)
