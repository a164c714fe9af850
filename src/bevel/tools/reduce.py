"""Shrinking a model that fails to the least part of it that still fails in the same way."""

import logging
import re
import subprocess
import tempfile
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from bevel.errors import BevelError, quoted
from bevel.graph import Model, Node, Origin, merged_origins, present
from bevel.passes.select import Choice, as_model
from bevel.passes.selection import constant_values
from bevel.tools.agreement import relative_error
from bevel.tools.recording import save_with_arrays
from bevel.tools.tracing import Arrays, Pairing, Subject, layer_of, real_numbers

T = TypeVar("T")


@dataclass(frozen=True)
class Part:
    """Some of a model's nodes, with the baseline's values at their edges."""

    model: Model
    nodes: tuple[Origin, ...]
    inputs: Arrays
    expected: Arrays

    def save(self, path: Path) -> dict[str, Path]:
        return save_with_arrays(self.model, path, self.inputs, self.expected)


@dataclass(frozen=True)
class Failure:
    """Two failures of one `kind` are taken to have one cause."""

    kind: Hashable
    description: str


Check = Callable[[Part], Failure | None]


def reduce(
    baseline: Subject,
    candidate: Subject,
    feeds: Mapping[str, Any],
    check: Check,
    progress: Callable[[int], None] = lambda layers: None,
) -> tuple[Part, Failure]:
    """A part of the candidate that fails `check`, and from which no one layer can be taken."""
    cutter = _Cutter(Pairing(baseline, candidate, feeds))
    with _without_notices():
        whole = cutter.part(cutter.layers)
        first = check(whole)
        if first is None:
            raise BevelError("the model passes, so there is nothing to reduce")
        best = whole, first

        def still_fails(layers: list[Node]) -> bool:
            nonlocal best
            try:
                part = cutter.part(layers)
            except BevelError:
                return False
            failure = check(part)
            if failure is None or failure.kind != first.kind:
                return False
            best = part, failure
            progress(len(layers))
            return True

        _shrink(cutter.layers, still_fails)
    return best


def _shrink(items: list[T], still_fails: Callable[[list[T]], bool]) -> None:
    """Takes out ever shorter runs, the later ones first, until no single item can go."""
    run = (len(items) + 1) // 2
    while len(items) > 1:
        before = len(items)
        for start in reversed(range(0, before, run)):
            rest = items[:start] + items[start + run :]
            if rest and still_fails(rest):
                items = rest
        if run == 1 and len(items) == before:
            return
        run = (min(run, len(items)) + 1) // 2


class _Cutter:
    """Cuts only where the baseline has a value. A layer is named by its last node."""

    def __init__(self, pairing: Pairing) -> None:
        self._pairing = pairing
        self._model = pairing.candidate.model
        if not pairing.is_one_model:
            pairing.trace()
        graph = self._model.graph
        self._edges = set(pairing.expected) - constant_values(graph)
        self.layers = [node for node in graph if not self._edges.isdisjoint(node.outputs)]
        for value in self._edges:
            array = pairing.expected[value]
            if isinstance(array, np.ndarray) and not value.type.is_complete:
                dtype = value.type.dtype or array.dtype
                value.type = replace(value.type, dtype=dtype, shape=array.shape)

    def part(self, layers: Sequence[Node]) -> Part:
        graph, pairing = self._model.graph, self._pairing
        made = [value for node in layers for value in present(node.outputs) if value in self._edges]
        nodes = {node for value in made for node in layer_of(value, self._edges)}
        leaving = [
            value
            for value in made
            if value.is_output or not value.uses or any(n not in nodes for n, _ in value.uses)
        ]
        ordered = [node for node in graph if node in nodes]
        model = as_model(self._model, Choice(graph, ordered, [], leaving))
        inputs = {
            name: pairing.feeds[name]
            if name in pairing.feeds
            else pairing.as_input(graph.values[name])
            for name in (value.name for value in model.graph.inputs)
            if name in pairing.feeds or graph.values[name] in self._edges
        }
        expected = {value.name: pairing.truth(value) for value in leaving}
        return Part(model, merged_origins(ordered), inputs, expected)


@contextmanager
def _without_notices() -> Iterator[None]:
    """Each trial would repeat them."""
    logger = logging.getLogger("bevel")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def disagrees(candidate: Subject, tolerance: float) -> Check:
    """Fails a part whose outputs are not the baseline's, or that cannot be run."""

    def check(part: Part) -> Failure | None:
        try:
            found = candidate.on(part.model).run(part.inputs)
        except BevelError as error:
            # A part numbers its nodes afresh, so only the cause is compared.
            return Failure(re.sub(r"\d+", "", str(error).rpartition(": ")[2]), str(error))
        errors = {
            v.name: relative_error(real_numbers(found[v.name], v.type), part.expected[v.name])
            for v in part.model.graph.outputs
        }
        name, worst = max(errors.items(), key=lambda pair: pair[1])
        description = f"{quoted(name)} is off by {worst:.2g} of its largest magnitude"
        return Failure("mismatch", description) if worst > tolerance else None

    return check


def command_fails(words: Sequence[str], pattern: re.Pattern[str] | None, seconds: float) -> Check:
    """Fails a part for which a program exits with an error, hangs, or prints `pattern`.

    {model}, {inputs} and {outputs} in `words` stand for the part's files.
    """
    if not any("{model}" in word for word in words):
        words = [*words, "{model}"]

    def check(part: Part) -> Failure | None:
        with tempfile.TemporaryDirectory(prefix="bevel-reduce-") as folder:
            files = part.save(Path(folder) / f"part.{part.model.format}")
            filled = [
                re.sub(r"\{(model|inputs|outputs)\}", lambda m: str(files[m[1]]), w) for w in words
            ]
            try:
                done = subprocess.run(
                    filled,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    timeout=seconds,
                )
            except subprocess.TimeoutExpired:
                return Failure("hang", f"the command runs for more than {seconds:g} s")
            except OSError as error:
                raise BevelError(f"cannot run {quoted(words[0])}: {error.strerror}") from None
        if pattern is not None:
            found = pattern.search(done.stdout.decode(errors="replace"))
            return Failure("match", f"the command prints {quoted(found[0])}") if found else None
        status = done.returncode
        return Failure(status, f"the command exits with status {status}") if status else None

    return check
