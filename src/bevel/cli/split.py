"""`bevel split`."""

from pathlib import Path
from typing import Annotated

import typer

from bevel.cli.checking import NoCheckOption, ToleranceOption, check_of, write
from bevel.cli.options import InputOption, JsonOption, ModelArgument, ThreadsOption
from bevel.errors import BevelError, quoted
from bevel.formats import load
from bevel.tools.surgery import in_stages


def command(
    model: ModelArgument,
    first: Annotated[Path, typer.Argument(metavar="FIRST", help="The first stage's file.")],
    second: Annotated[Path, typer.Argument(metavar="SECOND", help="The second stage's file.")],
    at: Annotated[
        list[str], typer.Option(metavar="VALUE", help="A value at which the first stage ends.")
    ],
    input: InputOption = None,
    tolerance: ToleranceOption = None,
    no_check: NoCheckOption = False,
    threads: ThreadsOption = None,
    json: JsonOption = False,
) -> None:
    """Write two stages that chain: the first's outputs are all that the second needs."""
    if first.expanduser().resolve() == second.expanduser().resolve():
        raise typer.BadParameter("the two stages need files of their own", param_hint="SECOND")
    original = load(model)
    check = check_of([original], input, threads, no_check, tolerance)
    try:
        outcome = in_stages(original, at, check)
    except BevelError as error:
        raise BevelError(f"cannot split {quoted(model)}: {error}") from None
    write(outcome, [first, second], json)
