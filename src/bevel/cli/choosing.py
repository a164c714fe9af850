"""The options that choose nodes, for the commands that select and draw."""

from typing import Annotated

import typer

IdsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--by_id", "--by-id", metavar="1-3,5", help="Nodes by their position in the file, from 0."
    ),
]
NamesOption = Annotated[
    list[str] | None,
    typer.Option(
        "--by_name", "--by-name", metavar="A,B", help="Nodes by name, output name or glob."
    ),
]
ExcludeOption = Annotated[
    list[str] | None,
    typer.Option("--exclude", metavar="IDS|NAMES", help="Leave these nodes out."),
]
InputsOption = Annotated[
    list[str] | None,
    typer.Option("--inputs", "--from", metavar="A,B", help="Start at these values."),
]
OutputsOption = Annotated[
    list[str] | None,
    typer.Option("--outputs", "--to", metavar="A,B", help="End at these values."),
]
WithinOption = Annotated[
    str | None,
    typer.Option("--within", metavar="3/then_branch", help="Choose in this branch or loop body."),
]
