"""From `--input` and `--shape` to feeds, for every command that runs a model."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from bevel.cli.options import named_shapes, parse_inputs
from bevel.errors import BevelError, quoted
from bevel.graph import Array, Model
from bevel.tools.feeds import load_array, make_feeds
from bevel.tools.feeds.storage import merge_feeds

SeedOption = Annotated[
    int, typer.Option("--seed", min=0, metavar="N", help="For the inputs that are made up.")
]
PrecisionOption = Annotated[
    str, typer.Option("--precision", metavar="TYPE", help="float32 or bfloat16.")
]


def gather_feeds(
    model: Model,
    shapes: list[str] | None,
    inputs: list[str] | None,
    seed: int = 0,
    *,
    is_saved: bool = False,
) -> dict[str, Any]:
    """The arrays of `--input`, and seeded random ones of the `--shape`s for the other inputs."""
    given = read_inputs(parse_inputs(inputs), required(model))
    if is_saved and inputs:
        check_complete(given, required(model))
    return complete_feeds(model, shapes, given, seed)


def complete_feeds(
    model: Model, shapes: list[str] | None, given: Mapping[str, Array], seed: int
) -> dict[str, Any]:
    wanted = named_shapes(shapes, model.graph)
    for name, shape in wanted.items():
        if name in given and np.shape(given[name]) != shape:
            raise BevelError(
                f"input {quoted(name)} is {given[name].shape} in its file, but --shape says {shape}"
            )
    return make_feeds(model, wanted, given, seed)


def read_inputs(files: Sequence[tuple[str, Path]], names: Sequence[str]) -> dict[str, Array]:
    """Arrays that have no name, in their file or on the command line, take `names` in order."""
    given: dict[str, Array] = {}
    for name, path in files:
        if name in given:
            raise typer.BadParameter(f"{quoted(name)} is given twice", param_hint="--input")
        if name:
            given[name] = load_array(path, name)
    rest = [path for name, path in files if not name]
    return merge_feeds(rest, [name for name in names if name not in given]) | given


def check_complete(given: Mapping[str, Array], names: Sequence[str]) -> None:
    """For results that are saved: in a file, nothing would show that they rest on made-up data."""
    if missing := [name for name in names if name not in given]:
        raise BevelError(
            f"--input gives {', '.join(map(quoted, given)) or 'nothing'} but not "
            f"{', '.join(map(quoted, missing))}; results that are saved need every input"
        )


def required(model: Model) -> list[str]:
    return [value.name for value in model.graph.inputs if value.data is None]
