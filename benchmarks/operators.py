"""Each operator alone beside ONNX Runtime, to find those that would slow a whole model."""

import fnmatch
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import bevel
from benchmarks.operator_cases import Case, all_cases
from benchmarks.settings import Row, Settings
from bevel.tools.agreement import TOLERANCE, relative_error
from bevel.tools.peers import Engine, open_peer
from bevel.tools.timing import PAUSE_SECONDS, time_in_turn

COLUMNS = {
    "operator": "Operator",
    "inputs": "Inputs",
    "threads": "Threads",
    "bevel_us": "Bevel, µs",
    "peer_us": "ONNX Runtime, µs",
    "ratio": "Ratio",
    "error": "Error",
}
# There are hundreds of cases, and each is far shorter than a workload.
_SHARE_OF_TIME = 1 / 30
_RANDOM = ("RandomNormalLike", "RandomUniformLike", "Bernoulli")


def choose(patterns: Sequence[str]) -> list[Case]:
    cases = list(all_cases())
    for pattern in patterns:
        if not fnmatch.filter((case.operator for case in cases), pattern):
            sys.exit(f"no operator is named {pattern!r}; benchmarks/operators.txt lists them")
    return [c for c in cases if any(fnmatch.fnmatch(c.operator, p) for p in patterns or ["*"])]


def measure(settings: Settings) -> Iterator[Row]:
    for case in choose(settings.operators):
        for threads in settings.threads:
            label = {"operator": case.operator + case.attributes, "inputs": case.inputs}
            yield {**label, "threads": threads, **compare(case, threads, settings)}


def compare(case: Case, threads: int, settings: Settings) -> Row:
    """A case for which ONNX Runtime has no kernel is timed alone."""
    model, feeds = case.build()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "case.onnx")
        path.write_bytes(model.SerializeToString())
        engines = [Engine("bevel", bevel.Session(path, threads=threads).run)]
        ours = engines[0].run(feeds)
        try:
            engines.append(open_peer("onnxruntime", path, threads))
        except bevel.BevelError as refusal:
            if "NOT_IMPLEMENTED" not in str(refusal):
                raise
    row: Row = {}
    if engines[1:] and case.operator not in _RANDOM:
        error = relative_error([ours], [engines[1].run(feeds)])
        row = {"error": error, "passed": error <= TOLERANCE}
    seconds, pause = settings.seconds * _SHARE_OF_TIME, PAUSE_SECONDS if threads > 1 else 0
    times = time_in_turn(engines, [feeds], seconds, settings.rounds, pause)
    row["bevel_us"] = times["bevel"].median_ms * 1e3
    if "onnxruntime" in times:
        row["peer_us"] = times["onnxruntime"].median_ms * 1e3
        row["ratio"] = row["peer_us"] / row["bevel_us"]
    return row


def summary(rows: list[Row]) -> Iterator[str]:
    compared = sorted((row for row in rows if "ratio" in row), key=lambda row: row["ratio"])
    slower = [row for row in compared if row["ratio"] < 1]
    yield f"{len(slower)} of {len(compared)} cases are slower than ONNX Runtime"
    for row in slower[:10]:
        yield f"- {row['ratio']:.2f}× {row['operator']} {row['inputs']}"
