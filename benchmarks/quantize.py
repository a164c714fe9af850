"""Bevel's quantizer against ONNX Runtime's static one and NNCF, each with its defaults.

All calibrate on the same real feeds and are judged on others. Every result runs in Bevel, on one
thread, and is timed on the workload's own feeds. Bevel's runs in ONNX Runtime too.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np

import bevel
from benchmarks import real_feeds
from benchmarks.feeds import Feeds
from benchmarks.models import environment
from benchmarks.settings import Row, Settings
from benchmarks.workloads import WORKLOADS
from bevel.tools.agreement import signal_to_noise
from bevel.tools.peers import Engine, open_peer
from bevel.tools.timing import time_in_turn

COLUMNS = {
    "workload": "Workload",
    "quantizer": "Quantizer",
    "decibels": "SNR, dB",
    "peer_decibels": "In ONNX Runtime, dB",
    "ratio": "Speed over float",
    "megabytes": "File, MB",
    "seconds": "Quantizing, processor s",
}
REAL_FEEDS: dict[str, Callable[[], Iterator[Feeds]]] = {
    "minilm-1x128": real_feeds.for_bert,
    "resnet50": real_feeds.for_imagenet,
    "vit": real_feeds.for_imagenet,
    "ocr-det": lambda: real_feeds.printed_lines(320, 320, size=24),
    "ocr-cls": lambda: real_feeds.printed_lines(48, 192, size=36),
}
CALIBRATING, JUDGING = 32, 24
TITLES = {"bevel": "Bevel", "onnxruntime": "ONNX Runtime", "nncf": "NNCF"}


def measure(settings: Settings) -> Iterator[Row]:
    for name in filter(REAL_FEEDS.__contains__, settings.names):
        with tempfile.TemporaryDirectory(prefix="bevel-quantize-") as folder:
            yield from compare(name, settings, Path(folder))


def compare(name: str, settings: Settings, folder: Path) -> Iterator[Row]:
    stream, source = REAL_FEEDS[name](), settings.path(name)
    (folder / "feeds").mkdir()
    for index, feed in enumerate(islice(stream, CALIBRATING)):
        np.savez(folder / f"feeds/{index:02}.npz", **feed)
    judging = list(islice(stream, JUDGING))

    def first_outputs(engine: Engine) -> np.ndarray:
        return np.concatenate([next(iter(engine.run(feed).values())).ravel() for feed in judging])

    expected = first_outputs(open_peer("onnxruntime", source, 1))
    before, timed = Engine("float", bevel.Session(source, threads=1).run), WORKLOADS[name].feeds()
    for quantizer in (q for q in TITLES if q == "bevel" or q in (settings.peers or TITLES)):
        path = folder / f"{quantizer}.onnx"
        row = {"workload": name, "quantizer": TITLES[quantizer]}
        row["seconds"] = quantize(quantizer, source, folder / "feeds", path)
        after = Engine("int8", bevel.Session(path, threads=1).run)
        row["decibels"] = signal_to_noise(first_outputs(after), expected)
        if quantizer == "bevel":
            peer = open_peer("onnxruntime", path, 1)
            row["peer_decibels"] = signal_to_noise(first_outputs(peer), expected)
            row["passed"] = row["peer_decibels"] > row["decibels"] - 1
        for engine in (before, after):
            engine.run(timed[0])
        times = time_in_turn([before, after], timed, settings.seconds, settings.rounds)
        row["ratio"] = times["float"].median_ms / times["int8"].median_ms
        yield row | {"megabytes": path.stat().st_size / 1e6}


def quantize(quantizer: str, source: Path, feeds: Path, out: Path) -> float:
    """Gives the processor seconds that it took."""
    if quantizer == "bevel":
        started = time.process_time()
        bevel.quantize(source, feeds, threads=1).save(out)
        return time.process_time() - started
    python = sys.executable
    if quantizer == "nncf":
        python = str(environment("nncf", "nncf==3.4.*", "onnx", "onnxruntime"))
    command = [python, Path(__file__).with_name("quantize_peers.py"), quantizer, source, feeds, out]
    done = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True)
    return float(done.stdout.split()[-1])
