"""`bevel plan`."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from bevel.cli.feeding import PrecisionOption, read_inputs, required
from bevel.cli.options import (
    BackendsOption,
    InputOption,
    JsonOption,
    ModelArgument,
    ShapeOption,
    ThreadsOption,
    named_shapes,
    parse_backends,
    print_json,
)
from bevel.cli.pinning import PinOption, parse_pins
from bevel.errors import BevelError, printable, quoted
from bevel.formats import load
from bevel.report.plan import Plan
from bevel.runtime.session import Session
from bevel.tools.feeds.sizes import choose_shapes


def command(
    model: ModelArgument,
    shapes: ShapeOption = None,
    inputs: InputOption = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the plan as a page.")
    ] = None,
    threads: ThreadsOption = None,
    backends: BackendsOption = None,
    pins: PinOption = None,
    precision: PrecisionOption = "float32",
    as_json: JsonOption = False,
) -> None:
    """Show what would run where, and in how much memory, without running it."""
    plan = make_plan(model, shapes, inputs, backends, pins, threads=threads, precision=precision)
    if html:
        plan.write_html(html.expanduser(), Path(model).name)
    if as_json:
        print_json(plan.to_json())
    else:
        print(plan)
        if html:
            print(f"\nwrote {printable(str(html))}")


def make_plan(
    model: str,
    shapes: list[str] | None,
    inputs: InputOption = None,
    backends: str | None = None,
    pins: list[str] | None = None,
    **options: Any,
) -> Plan:
    """An input that is given no shape gets the one that `bevel run` would make up for it."""
    options.update(backends=parse_backends(backends), pins=parse_pins(pins))
    loaded = load(model)
    given = named_shapes(shapes, loaded.graph)
    feeds = read_inputs(inputs, loaded, given)
    arrays = {name: x for name, x in feeds.items() if isinstance(x, np.ndarray)}
    for name, array in arrays.items():
        if given.setdefault(name, array.shape) != array.shape:
            raise BevelError(
                f"input {quoted(name)} is {array.shape} in its file, but --shape says {given[name]}"
            )
    chosen = choose_shapes(loaded.graph, given, {})
    usual = {name: chosen[name] for name in required(loaded)}
    return Session(model, **options).plan({**usual, **given, **arrays})
