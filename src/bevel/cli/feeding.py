"""From `--input` and `--shape` to feeds, for every command that runs a model."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from bevel.cli.options import named_shapes, parse_inputs
from bevel.errors import BevelError, quoted
from bevel.graph import Array, Model
from bevel.tools.feeds import load_array, load_feeds, make_feeds

SeedOption = Annotated[
    int, typer.Option("--seed", min=0, metavar="N", help="For the inputs that are made up.")
]
PrecisionOption = Annotated[
    str, typer.Option("--precision", metavar="TYPE", help="float32 or bfloat16.")
]


def gather_feeds(
    model: Model, shapes: list[str] | None, inputs: list[str] | None, seed: int = 0
) -> dict[str, Any]:
    """The arrays of `--input`, and seeded random ones of the `--shape`s for the other inputs."""
    return complete_feeds(model, shapes, read_inputs(parse_inputs(inputs), required(model)), seed)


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


def read_inputs(files: Iterable[tuple[str, Path]], names: Sequence[str]) -> dict[str, Array]:
    """Arrays that have no name, in their file or on the command line, take `names` in order."""
    given: dict[str, Array] = {}
    for name, path in sorted(files, key=lambda pair: not pair[0]):
        open_names = [n for n in names if n not in given]
        arrays = {name: load_array(path, name)} if name else load_feeds(path, open_names or names)
        if name in given:
            raise typer.BadParameter(f"{quoted(name)} is given twice", param_hint="--input")
        given = arrays | given
    return given


def required(model: Model) -> list[str]:
    return [value.name for value in model.graph.inputs if value.data is None]
