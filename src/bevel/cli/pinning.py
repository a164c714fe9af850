"""`--pin`, for every command that places a model on backends."""

from collections.abc import Iterable
from typing import Annotated

import typer

from bevel.errors import quoted

PinOption = Annotated[
    list[str] | None,
    typer.Option(
        "--pin",
        metavar="NODES=BACKEND",
        help="Run these nodes there: ids (3,10-20), a name, a glob or an operator type.",
    ),
]


def parse_pins(texts: Iterable[str] | None) -> dict[int | str, str]:
    pins: dict[int | str, str] = {}
    for text in texts or ():
        nodes, _, backend = text.rpartition("=")
        if not nodes or not backend:
            complaint = f"{quoted(text)} is not a pin such as Softmax=cpu or 10-20=opencl"
            raise typer.BadParameter(complaint, param_hint="--pin")
        pins.pop(nodes, None)
        pins[nodes] = backend
    return pins
