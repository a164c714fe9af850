"""What `diff` and `reduce` compare with what."""

from typing import Annotated

import typer

from bevel.cli.options import parse_backends
from bevel.formats import load
from bevel.tools.tracing import Subject

AgainstOption = Annotated[
    str | None,
    typer.Option(
        "--against",
        metavar="A,B",
        help="The baseline's backends, such as onnxruntime. Default: reference; or, if the models "
        "or precisions differ, the same as --backends.",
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
    original = None if baseline is None else load(baseline)
    tested = Subject(load(candidate), parse_backends(backends), precision, threads)
    if against is None:
        against = "reference" if original is None and precision == "float32" else backends
    return Subject(original or tested.model, parse_backends(against), threads=threads), tested
