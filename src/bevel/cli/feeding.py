"""From `--input` and `--shape` to feeds, for every command that runs a model."""

import sys
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Any

import numpy as np
import typer

from bevel.cli.options import Inputs, named_shapes
from bevel.errors import BevelError, quoted
from bevel.graph import Array, Model
from bevel.program.feeds import Port, port_of
from bevel.tools.feeds import FeedReader, make_feeds

SeedOption = Annotated[
    int, typer.Option("--seed", min=0, metavar="N", help="For the inputs that are made up.")
]
PrecisionOption = Annotated[
    str, typer.Option("--precision", metavar="TYPE", help="float32 or bfloat16.")
]


def gather_feeds(
    model: Model,
    shapes: list[str] | None,
    inputs: Inputs | None,
    seed: int = 0,
    *,
    is_saved: bool = False,
) -> dict[str, Any]:
    """The arrays of `--input`, and seeded random ones of the `--shape`s for the other inputs."""
    given = read_inputs(inputs, model, named_shapes(shapes, model.graph))
    if is_saved and inputs:
        check_complete(given, required(model))
    return complete_feeds(model, shapes, given, seed)


def complete_feeds(
    model: Model, shapes: list[str] | None, given: Mapping[str, Array], seed: int
) -> dict[str, Any]:
    wanted = named_shapes(shapes, model.graph)
    for name, shape in wanted.items():
        if isinstance(given.get(name), np.ndarray) and given[name].shape != shape:
            raise BevelError(
                f"input {quoted(name)} is {given[name].shape} in its file, but --shape says {shape}"
            )
    return make_feeds(model, wanted, given, seed)


def read_inputs(
    inputs: Inputs | None, model: Model, shapes: Mapping[str, tuple[int, ...]] | None = None
) -> dict[str, Any]:
    return reader_for(ports_of(model), inputs, shapes).read(inputs.files) if inputs else {}


def reader_for(
    ports: Sequence[Port], inputs: Inputs, shapes: Mapping[str, tuple[int, ...]] | None = None
) -> FeedReader:
    """It says on standard error what it does to a file."""
    names = [name for name, _ in inputs.files if name]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise typer.BadParameter(f"{quoted(twice)} is given twice", param_hint="--input")
    return FeedReader(ports, inputs.recipe, shapes or {}, partial(print, file=sys.stderr))


def ports_of(model: Model) -> list[Port]:
    return list(map(port_of, model.graph.inputs))


def check_complete(given: Mapping[str, Array], names: Sequence[str]) -> None:
    """For results that are saved: in a file, nothing would show that they rest on made-up data."""
    if missing := [name for name in names if name not in given]:
        raise BevelError(
            f"--input gives {', '.join(map(quoted, given)) or 'nothing'} but not "
            f"{', '.join(map(quoted, missing))}; results that are saved need every input"
        )


def required(model: Model) -> list[str]:
    return [value.name for value in model.graph.inputs if value.data is None]
