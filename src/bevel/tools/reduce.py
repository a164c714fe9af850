"""Shrinking a model that fails to the least part of it that still fails in the same way."""

import logging
import re
import subprocess
import tempfile
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from bevel.errors import BevelError, quoted
from bevel.graph import Node
from bevel.tools.agreement import relative_error
from bevel.tools.parts import Part, cutter_for
from bevel.tools.tracing import Subject, real_numbers

T = TypeVar("T")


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
    with _without_notices():
        cutter = cutter_for(baseline, candidate, feeds)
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

        # In a quantized model, healthy layers may be off by more than the tolerance too.
        if cutter.suspect is None or not still_fails([cutter.suspect]):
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
        errors = {}
        for value in part.model.graph.outputs:
            if (name := value.name) in part.expected:
                pair = (
                    real_numbers(found[name], part.types.get(name, value.type)),
                    part.expected[name],
                )
                errors[name] = relative_error(
                    *(part.mask.counted(value, *pair) if part.mask else pair)
                )
        name, worst = max(errors.items(), key=lambda pair: pair[1], default=("", 0.0))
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
