"""`bevel convert`."""

from typing import Annotated

import typer

from bevel.cli.checking import NoCheckOption, ToleranceOption, check_of, write
from bevel.cli.options import (
    InputOption,
    JsonOption,
    ModelArgument,
    OutArgument,
    ThreadsOption,
    shapes_with_names,
)
from bevel.errors import BevelError, quoted
from bevel.formats import load
from bevel.tools.surgery import converted


def command(
    model: ModelArgument,
    out: OutArgument,
    opset: Annotated[int | None, typer.Option(metavar="N", help="ONNX's opset to move to.")] = None,
    shape: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=batch,3", help="An input's shape. A name frees a fixed dim."),
    ] = None,
    widen_float16: Annotated[
        bool, typer.Option("--widen-float16", help="Make float16 weights float32.")
    ] = False,
    input: InputOption = None,
    tolerance: ToleranceOption = None,
    no_check: NoCheckOption = False,
    threads: ThreadsOption = None,
    json: JsonOption = False,
) -> None:
    """Write a model in another format or opset, or with a fixed dim set free.

    The suffix of OUT names the format.
    """
    original = load(model)
    shapes = shapes_with_names(shape, original.graph)
    check = check_of([original], input, threads, no_check, tolerance)
    suffix = out.suffix.lower().removeprefix(".")
    format = suffix if {suffix, original.format} == {"tflite", "circle"} else None
    try:
        outcome = converted(original, opset, shapes, widen_float16, check, format)
    except BevelError as error:
        raise BevelError(f"cannot convert {quoted(model)}: {error}") from None
    write(outcome, [out], json)
