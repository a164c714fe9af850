"""`bevel join`."""

from typing import Annotated

import typer

from bevel.cli.checking import NoCheckOption, ToleranceOption, check_of, write
from bevel.cli.options import NAMES_MODELS, InputOption, JsonOption, OutArgument, ThreadsOption
from bevel.errors import BevelError, quoted
from bevel.formats import load
from bevel.graph import Graph
from bevel.tools.surgery import as_one


def command(
    first: Annotated[
        str, typer.Argument(metavar="FIRST", help="The model that runs first."), NAMES_MODELS
    ],
    second: Annotated[
        str, typer.Argument(metavar="SECOND", help="The model that reads from it."), NAMES_MODELS
    ],
    out: OutArgument,
    connect: Annotated[
        list[str] | None,
        typer.Option(metavar="OUT=IN", help="An output and the input it feeds. Default: by name."),
    ] = None,
    input: InputOption = None,
    tolerance: ToleranceOption = None,
    no_check: NoCheckOption = False,
    threads: ThreadsOption = None,
    json: JsonOption = False,
) -> None:
    """Write one model in which the outputs of FIRST feed the inputs of SECOND."""
    ours, theirs = load(first), load(second)
    pairs = _pairs(connect, theirs.graph) if connect else None
    check = check_of([ours, theirs], input, threads, no_check, tolerance)
    try:
        outcome = as_one(ours, theirs, pairs, check)
    except BevelError as error:
        raise BevelError(f"cannot join {quoted(first)} and {quoted(second)}: {error}") from None
    write(outcome, [out], json)


def _pairs(texts: list[str], second: Graph) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for text in texts:
        # Names may hold "=" themselves.
        known = (value.name for value in second.inputs if text.endswith(f"={value.name}"))
        target = max(known, key=len, default=text.rpartition("=")[2])
        source = text.removesuffix(f"={target}")
        if source == text or source in pairs:
            raise typer.BadParameter(
                f"{quoted(text)} is not OUT=IN, with an output of its own", param_hint="--connect"
            )
        pairs[source] = target
    return pairs
