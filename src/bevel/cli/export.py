"""`bevel export`."""

from pathlib import Path
from typing import Annotated

import typer

from bevel.cli.options import (
    JsonOption,
    ModelArgument,
    ShapeOption,
    format_bytes,
    named_shapes,
    print_json,
)
from bevel.errors import BevelError, printable
from bevel.export import export
from bevel.export.header import check_name
from bevel.export.targets import NAMES, SYSTEMS, choose_target
from bevel.formats import load

FolderArgument = Annotated[
    Path, typer.Argument(metavar="FOLDER", help="Where to write NAME.h and NAME.o.")
]
NameOption = Annotated[
    str,
    typer.Option("--name", metavar="NAME", help="Of the files, and the prefix of the functions."),
]
TargetOption = Annotated[
    str | None,
    typer.Option(
        "--target", metavar="TARGET", help=f"{', '.join(NAMES)}. Default: this machine's."
    ),
]
SystemOption = Annotated[
    str | None,
    typer.Option("--system", metavar="SYSTEM", help=f"{', '.join(SYSTEMS)}. Default: this one."),
]


def command(
    model: ModelArgument,
    folder: FolderArgument,
    name: NameOption = "net",
    target: TargetOption = None,
    system: SystemOption = None,
    shape: ShapeOption = None,
    json: JsonOption = False,
) -> None:
    """Write a C header and an object file that run the model without Python.

    --shape freezes an input's dims, and all that share their names.
    """
    try:
        check_name(name)
        label, chosen = choose_target(target, system)
    except BevelError as error:
        raise typer.BadParameter(str(error)) from None
    loaded = load(model)
    shapes = named_shapes(shape, loaded.graph)
    header, code = export(loaded, folder, name=name, target=target, system=system, shapes=shapes)
    size = code.stat().st_size
    if json:
        where = {"target": label, "system": chosen.system}
        print_json({"header": header, "object": code, "object_bytes": size, **where})
    else:
        files = f"{printable(str(header))} and {printable(str(code))}"
        print(f"wrote {files} ({format_bytes(size)}), for {label} on {chosen.system}")
