"""What `diff` and `reduce` compare with what."""

from pathlib import Path
from typing import Annotated

import typer

from bevel.cli.options import Inputs, is_stored, parse_backends
from bevel.errors import BevelError, quoted
from bevel.formats import load
from bevel.tools.baselines import OnLiteRT, Stored
from bevel.tools.feeds.recipe import Recipe
from bevel.tools.tracing import Subject

AgainstOption = Annotated[
    str | None,
    typer.Option(
        "--against",
        metavar="A,B",
        help="The baseline's backends, such as onnxruntime; or litert; or stored outputs. "
        "Default: reference; or, if the models or precisions differ, the same as --backends.",
    ),
]
ToleranceOption = Annotated[
    float | None,
    typer.Option(
        "--tolerance",
        min=0,
        metavar="X",
        help="The error allowed in an output, over its largest magnitude. Default: 2e-4; more for "
        "TFLite, half precision and quantized models.",
    ),
]


def subjects(
    baseline: str | None,
    candidate: str,
    *,
    backends: str | None,
    against: str | None,
    precision: str,
    threads: int | None,
) -> tuple[Subject, Subject]:
    """The baseline, which always runs in float32, and the candidate."""
    if baseline is not None and is_stored(baseline):
        against = baseline
        baseline = None
    elif baseline is not None and is_stored(candidate):
        candidate, against = baseline, candidate
        baseline = None
    original = None if baseline is None else load(baseline)
    tested = Subject(load(candidate), parse_backends(backends), precision, threads)
    if against is None:
        against = "reference" if original is None and precision == "float32" else backends
    model = original or tested.model
    if against is not None and is_stored(against):
        return Stored.read(model, Path(against).expanduser()), tested
    if against == "litert":
        return OnLiteRT(model, threads=threads), tested
    return Subject(model, parse_backends(against), threads=threads), tested


def inputs_for(baseline: Subject, inputs: Inputs | None) -> Inputs | None:
    """Stored outputs go with stored inputs: those of `--input`, or else the ones beside them."""
    if inputs or not isinstance(baseline, Stored):
        return inputs
    beside = baseline.path.with_name(baseline.path.name.replace("outputs.npz", "inputs.npz"))
    if beside == baseline.path or not beside.exists():
        raise BevelError(f"give --input the inputs from which {quoted(baseline.path)} was computed")
    return Inputs([("", beside)], Recipe())
