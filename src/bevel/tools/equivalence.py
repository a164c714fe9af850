"""Checking by runs at several shapes that a rewritten model gives what the original does."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from bevel.dims import Expr
from bevel.errors import BevelError, quoted
from bevel.graph import Model, walk
from bevel.ops.traits import is_random
from bevel.runtime.session import Session
from bevel.tools.agreement import default_tolerance, relative_error
from bevel.tools.feeds import make_feeds
from bevel.tools.peers import open_peer
from bevel.tools.sensitivity import nudged_feeds, nudged_model

Feeds: TypeAlias = dict[str, Any]
Run: TypeAlias = Callable[[Feeds], Mapping[str, Any]]

# Another engine is the better judge, as it shares no rule with the optimizer.
_PEERS = {"onnx": "onnxruntime", "tflite": "litert"}
_WANTED_TRIALS = 3
# Sums in another order round in every layer, and a nudge only once for each weight.
_NUDGED_RUNS, _TIMES_SENSITIVITY = 3, 10
# An output that rounding moves by more than this could hide a real fault.
_LOOSEST_TOLERANCE = 0.05
# What becomes of an open size of 1, and of any other. Many models take only some sizes.
_VARIATIONS: tuple[tuple[int, Callable[[int], int]], ...] = (
    (2, lambda size: size + 5),
    (3, lambda size: max(size // 3, 1)),
    (3, lambda size: size),
    (1, lambda size: 2 * size),
    (1, lambda size: size + size // 8),
    (1, lambda size: max(size // 2, 1)),
    (1, lambda size: size),
    (1, lambda size: size),
)


@dataclass(frozen=True)
class Trial:
    """`sensitivity` is how far rounding moves the original, if the error made it matter."""

    shapes: dict[str, tuple[int, ...]]
    error: float
    sensitivity: float = 0.0


@dataclass(frozen=True)
class Verdict:
    """With no `trials`, the original ran on no feed, and `refusal` says why."""

    engine: str
    trials: list[Trial]
    refusal: str = ""


class Stage(NamedTuple):
    """One of several models in a row. The maps give the row's names for its inputs and outputs."""

    model: Model
    inputs: Mapping[str, str] = {}
    outputs: Mapping[str, str] = {}


def check_equivalent(
    original: Model,
    rewritten: Model,
    given: Feeds | None = None,
    threads: int | None = None,
    tolerance: float | None = None,
) -> Verdict:
    """Raises a `BevelError` if the two differ on a feed that the original takes.

    With no `tolerance`, they may differ by the usual one, or as rounding makes the original differ.
    """
    return check_stages(
        [Stage(original)], [Stage(rewritten)], varied_feeds(rewritten, given), threads, tolerance
    )


def check_stages(
    original: Sequence[Stage],
    rewritten: Sequence[Stage],
    feeds: Iterable[Feeds],
    threads: int | None = None,
    tolerance: float | None = None,
) -> Verdict:
    """As `check_equivalent`, for models of which each reads what those before it give."""
    usual = max(default_tolerance(stage.model) for stage in original)
    formats = {stage.model.format for stage in (*original, *rewritten)}
    peer = _PEERS.get(formats.pop()) if len(formats) == 1 else None
    with tempfile.TemporaryDirectory(prefix="bevel-check-") as folder:
        for engine in filter(None, (peer, "bevel")):
            try:
                expected = _chained(engine, original, Path(folder, "original"), threads)
            except BevelError as error:
                verdict = Verdict(engine, [], str(error))
                continue
            actual = _chained(engine, rewritten, Path(folder, "rewritten"), threads)
            limit = usual if tolerance is None else tolerance
            shaken = _shaken(engine, original, Path(folder, "nudged"), threads)
            verdict = _compare(
                engine, expected, actual, iter(feeds), limit, shaken if tolerance is None else None
            )
            break
    return verdict


def _chained(engine: str, stages: Sequence[Stage], stem: Path, threads: int | None) -> Run:
    paths = (stem.with_name(f"{stem.name}{number}") for number in range(len(stages)))
    runs = [_open(engine, s.model, path, threads) for s, path in zip(stages, paths, strict=True)]

    def run(feeds: Feeds) -> Feeds:
        values, results = dict(feeds), Feeds()
        for (model, inputs, outputs), one in zip(stages, runs, strict=True):
            sources = {
                value.name: inputs.get(value.name, value.name) for value in model.graph.inputs
            }
            made = one({own: values[name] for own, name in sources.items() if name in values})
            results = {name: x for name, x in results.items() if name not in sources.values()}
            results |= {outputs.get(own, own): x for own, x in made.items()}
            values |= results
        return results

    return run


def _shaken(engine: str, stages: Sequence[Stage], stem: Path, threads: int | None) -> Run:
    """The stages, with rounding errors in their weights and in each feed. It opens when needed."""
    random = np.random.default_rng(0)

    @cache
    def opened() -> Run:
        nudged = [stage._replace(model=nudged_model(stage.model, random)) for stage in stages]
        return _chained(engine, nudged, stem, threads)

    return lambda feeds: opened()(nudged_feeds(feeds, random))


def _open(engine: str, model: Model, path: Path, threads: int | None) -> Run:
    if engine == "bevel" and model.format == "onnx":
        return Session(_seeded(model), threads=threads).run
    _seeded(model).save(path)
    if engine == "bevel":  # What counts is what the file holds.
        return Session(path.read_bytes(), threads=threads).run
    return open_peer(engine, path, threads or 1).run


def _seeded(model: Model) -> Model:
    """With each random node's seed taken from its place in the file, both draw the same numbers."""
    twin = model.copy()
    for node in walk(twin.graph):
        if is_random(node) and not node.subgraphs:
            seed = node.origins[0].id + 1 if node.origins else 1
            node.attributes["seed"] = seed if node.op == "Dropout" else float(seed)
    return twin


def _compare(
    engine: str,
    expected: Run,
    actual: Run,
    feeds: Iterator[Feeds],
    tolerance: float,
    shaken: Run | None,
) -> Verdict:
    trials: list[Trial] = []
    refusal = "no feed could be made for it"
    for feed in feeds:
        try:
            wanted = expected(feed)
        except BevelError as error:
            refusal = str(error)
            with suppress(BevelError):
                actual(feed)  # Keeps their random numbers in step.
            continue
        shapes = {name: x.shape for name, x in feed.items() if isinstance(x, np.ndarray)}
        found = actual(feed)
        errors = {name: relative_error(found[name], array) for name, array in wanted.items()}
        over = [name for name, distance in errors.items() if distance > tolerance]
        others = [shaken(feed) for _ in range(_NUDGED_RUNS)] if over and shaken else []
        moves = {n: max((relative_error(o[n], wanted[n]) for o in others), default=0) for n in over}
        for name, move in moves.items():
            if errors[name] > min(_TIMES_SENSITIVITY * move, _LOOSEST_TOLERANCE):
                own = f", where rounding moves the original by {move:.2g}" if others else ""
                raise BevelError(
                    f"output {quoted(name)} is off by {errors[name]:.2g} of its largest value, "
                    f"over the tolerance of {tolerance:g}, for inputs of shapes {shapes}{own}"
                )
        worst = max(errors.values(), default=0.0)
        trials.append(Trial(shapes, worst, max(moves.values(), default=0.0)))
        if len(trials) == _WANTED_TRIALS:
            break
    return Verdict(engine, trials, "" if trials else refusal)


def varied_feeds(model: Model, given: Feeds | None) -> Iterator[Feeds]:
    """The usual feed or the given one, and then others of other sizes, with switches flipped."""
    try:
        first = make_feeds(model, given=given)
    except BevelError:
        return
    yield first
    arrays = {name: x for name, x in first.items() if isinstance(x, np.ndarray)}
    declared = {value.name: value.type.shape or () for value in model.graph.inputs}
    for seed, (one, other) in enumerate(_VARIATIONS, 1):
        shapes = {
            name: [
                (one if size == 1 else other(size)) if isinstance(dim, Expr) else size
                for dim, size in zip(declared[name] or array.shape, array.shape, strict=False)
            ]
            for name, array in arrays.items()
            if name in declared
        }
        # Given elements, such as a sample rate, are kept wherever their shape is.
        kept = {n: x for n, x in (given or {}).items() if shapes.get(n) == list(np.shape(x))}
        for name, array in arrays.items():
            if array.dtype == bool and array.size == 1 and shapes.get(name) == list(array.shape):
                kept[name] = np.asarray(array ^ bool(seed % 2))
        with suppress(BevelError):
            yield make_feeds(model, shapes, kept, seed)
