"""A 4-bit language model beside onnxruntime-genai and llama.cpp: speed, memory and perplexity."""

import importlib.util
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np

from benchmarks import decoders
from benchmarks.decoders import ENGINES, LONG_PROMPT, NEW_TOKENS, prompt_of
from benchmarks.models import fetch
from benchmarks.settings import Row, Settings
from bevel.tools.timing import PAUSE_SECONDS

COLUMNS = {
    "measure": "Measure",
    "threads": "Threads",
    "bevel": "Bevel",
    "genai": "onnxruntime-genai",
    "ratio": "Ratio",
    "llama": "llama.cpp",
    "llama_ratio": "Ratio",
}
_PROMPT, _SHORT_PROMPT, _SCORED_TOKENS = 512, 64, 512
_MOST_PERPLEXITY, _LEAST_AGREEMENT = 1.02, 0.9


def measure(settings: Settings) -> Iterator[Row]:
    folder = settings.decoder or fetch("smollm2")
    paths = {"bevel": folder, "genai": folder}
    if settings.decoder is None and importlib.util.find_spec("llama_cpp"):
        paths |= dict.fromkeys(["llama", "llama-flash"], fetch("smollm2-gguf"))
    for threads in settings.threads:
        engines = {name: ENGINES[name](path, threads) for name, path in paths.items()}
        timings = {
            f"A prompt of {_PROMPT}, tokens/s": _time_prompt,
            f"A token after {_SHORT_PROMPT}, tokens/s": partial(_time_tokens, past=_SHORT_PROMPT),
            f"A token after {LONG_PROMPT:,}, tokens/s": partial(_time_tokens, past=LONG_PROMPT),
        }
        for title, timing in timings.items():
            yield _row(title, threads, _in_turn(engines, timing, settings.rounds), max)
    peaks = {name: _peak(name, path, threads) for name, path in paths.items()}
    yield _row("Peak memory, MB", threads, peaks, min)
    yield from _quality(engines["bevel"], engines["genai"], folder)


def _row(title: str, threads: int | None, figures: dict[str, float], best: Any) -> Row:
    """llama.cpp counts with the better of its two kinds of attention."""
    row = {"measure": title, "threads": threads, **figures}
    row["ratio"] = figures["bevel"] / figures["genai"]
    if "llama" in figures:
        row["llama"] = best(figures["llama"], figures["llama-flash"])
        row["llama_ratio"] = figures["bevel"] / row["llama"]
    return row


def _in_turn(
    engines: dict[str, Any], timing: Callable[[Any], Iterator[float]], rounds: int
) -> dict[str, float]:
    """The median of each engine's rates. A first turn, which warms it up, does not count."""
    turns = {name: timing(engine) for name, engine in engines.items()}
    rates: dict[str, list[float]] = {name: [] for name in engines}
    for _ in range(rounds + 1):
        for name, turn in turns.items():
            time.sleep(PAUSE_SECONDS)
            rates[name].append(next(turn))
    return {name: statistics.median(each[1:]) for name, each in rates.items()}


def _rate(count: int, work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return count / (time.perf_counter() - started)


def _time_prompt(engine: Any) -> Iterator[float]:
    while True:
        engine.rewind(0)
        yield _rate(_PROMPT, partial(engine.feed, prompt_of(_PROMPT)))


def _time_tokens(engine: Any, past: int) -> Iterator[float]:
    *earlier, last = prompt_of(past)
    engine.rewind(0)
    engine.feed(earlier)
    while True:
        engine.feed([last])
        yield _rate(NEW_TOKENS, partial(engine.generate, NEW_TOKENS))
        engine.rewind(len(earlier))


def _peak(name: str, path: Path, threads: int) -> float:
    """Bevel's cache is warm by now."""
    command = [sys.executable, decoders.__file__, name, str(path), str(threads)]
    return float(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split()[-1])


def _quality(ours: Any, theirs: Any, folder: Path) -> Iterator[Row]:
    """On a page of Python's language reference, a token at a time."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
    tokens = list(tokenizer.encode(" ".join(topics["execmodel"].split())).ids)[: _SCORED_TOKENS + 1]
    perplexities, choices = {}, []
    for name, engine in (("bevel", ours), ("genai", theirs)):
        engine.rewind(0)
        logits = np.array([engine.feed([token]).copy() for token in tokens[:-1]])
        logits -= logits.max(axis=1, keepdims=True)
        losses = np.log(np.exp(logits).sum(axis=1)) - logits[range(len(logits)), tokens[1:]]
        perplexities[name] = float(np.exp(losses.mean()))
        choices.append(logits.argmax(axis=1))
    row, agreement = _row("Perplexity", None, perplexities, min), float(np.equal(*choices).mean())
    yield row | {"passed": row["ratio"] <= _MOST_PERPLEXITY}
    passed = agreement >= _LEAST_AGREEMENT
    yield {"measure": "The same first choice, %", "bevel": 100 * agreement, "passed": passed}
