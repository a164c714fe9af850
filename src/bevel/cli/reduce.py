"""`bevel reduce`."""

import re
import sys
from typing import Annotated

import typer

from bevel.cli.comparing import AgainstOption, ToleranceOption, inputs_for, subjects
from bevel.cli.feeding import PrecisionOption, SeedOption, gather_feeds
from bevel.cli.options import (
    NAMES_MODELS,
    BackendsOption,
    InputOption,
    JsonOption,
    ModelArgument,
    OutArgument,
    ShapeOption,
    ThreadsOption,
    print_json,
)
from bevel.errors import printable
from bevel.system.shell import split_command
from bevel.tools.diff import usual_tolerance
from bevel.tools.reduce import Check, command_fails, disagrees, reduce

BaselineOption = Annotated[
    str | None,
    typer.Option("--baseline", metavar="MODEL", help="A model that gives the right values."),
    NAMES_MODELS,
]
CommandOption = Annotated[
    str | None,
    typer.Option(
        "--command",
        metavar="TEXT",
        help="A program that fails on the model, in place of a diff. {model}, {inputs} and "
        "{outputs} stand for a part's files; without {model}, it is the last argument.",
    ),
]
MatchOption = Annotated[
    str | None,
    typer.Option("--match", metavar="REGEX", help="The command fails only if it prints this."),
]
TimeoutOption = Annotated[
    float,
    typer.Option(
        "--timeout", min=0, max=1e6, metavar="SECONDS", help="For one run of the command."
    ),
]


def command(
    model: ModelArgument,
    out: OutArgument,
    baseline: BaselineOption = None,
    against: AgainstOption = None,
    backends: BackendsOption = None,
    precision: PrecisionOption = "float32",
    tolerance: ToleranceOption = None,
    program: CommandOption = None,
    match: MatchOption = None,
    timeout: TimeoutOption = 600,
    shape: ShapeOption = None,
    input: InputOption = None,
    seed: SeedOption = 0,
    threads: ThreadsOption = None,
    json: JsonOption = False,
) -> None:
    """Shrink a model that fails a diff, or a command, to a minimal part with its inputs."""
    check = _command_check(program, match, timeout)
    right, tested = subjects(
        baseline, model, backends=backends, against=against, precision=precision, threads=threads
    )
    if check is None:
        check = disagrees(
            tested, usual_tolerance(right, tested) if tolerance is None else tolerance
        )
    feeds = gather_feeds(right.model, shape, inputs_for(right, input), seed, is_saved=True)
    part, failure = reduce(right, tested, feeds, check, _show_progress)
    files = part.save(out)
    count = len(part.model.graph)
    if json:
        nodes = [origin._asdict() for origin in part.nodes]
        print_json(
            {"files": files, "node_count": count, "nodes": nodes, "failure": failure.description}
        )
        return
    written = printable(", ".join(map(str, files.values())))
    print(f"wrote {written}: {count:,} node{'s' * (count != 1)}")
    print(*(f"  {origin}" for origin in part.nodes[:20]), printable(failure.description), sep="\n")


def _command_check(program: str | None, match: str | None, timeout: float) -> Check | None:
    if program is None:
        if match is not None:
            raise typer.BadParameter("it needs --command", param_hint="--match")
        return None
    try:
        words, pattern = split_command(program), None if match is None else re.compile(match)
    except re.error as error:
        raise typer.BadParameter(str(error), param_hint="--match") from None
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--command") from None
    if not words:
        raise typer.BadParameter("it is empty", param_hint="--command")
    return command_fails(words, pattern, timeout)


def _show_progress(layers: int) -> None:
    if sys.stderr.isatty():
        print(f"still fails with {layers:,} layer{'s' * (layers != 1)}", file=sys.stderr)
