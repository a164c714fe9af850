"""`bevel draw`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from bevel.cli.choosing import (
    ExcludeOption,
    IdsOption,
    InputsOption,
    NamesOption,
    OutputsOption,
    WithinOption,
)
from bevel.cli.options import BackendsOption, ModelArgument, ShapeOption, named_shapes
from bevel.cli.pinning import PinOption
from bevel.errors import printable
from bevel.files import atomic_write
from bevel.formats import load_outline
from bevel.graph.dot import render, to_dot
from bevel.passes.select.choice import as_graph, choose
from bevel.tools.inspection import typed

_FORMS = {".dot": "dot", ".gv": "dot", "": "dot", ".svg": "svg", ".png": "png", ".pdf": "pdf"}
_SLOW_TO_LAY_OUT = 1500

DrawingArgument = Annotated[
    Path,
    typer.Argument(metavar="OUT", help="A .svg, .png, .pdf or .dot file, or - to print DOT."),
]


def command(
    model: ModelArgument,
    out: DrawingArgument,
    ids: IdsOption = None,
    names: NamesOption = None,
    exclude: ExcludeOption = None,
    inputs: InputsOption = None,
    outputs: OutputsOption = None,
    within: WithinOption = None,
    shape: ShapeOption = None,
    backends: BackendsOption = None,
    pins: PinOption = None,
    fold: Annotated[
        bool | None,
        typer.Option(
            "--fold/--no-fold", help="Draw repeated blocks once. Default: for a whole model."
        ),
    ] = None,
) -> None:
    """Draw a model, or a selection of its nodes. With --backends, colour it by backend."""
    form = _FORMS.get(out.suffix.lower())
    if form is None:
        raise typer.BadParameter("the suffix must be .svg, .png, .pdf or .dot", param_hint="OUT")
    whole = load_outline(model)
    shown, _ = typed(whole, named_shapes(shape, whole.graph))
    graph = shown.graph
    request = (ids, names, exclude, inputs, outputs, within)
    is_whole = all(option is None for option in request)
    fold = is_whole if fold is None else fold
    if not is_whole:
        graph = as_graph(shown, choose(graph, *request), infer=False)
    if backends is None and not pins:
        dot = to_dot(graph, fold=fold)
    else:
        from bevel.cli.plan import make_plan
        from bevel.report.colours import coloured_dot

        dot = coloured_dot(graph, make_plan(model, shape, backends=backends, pins=pins), fold=fold)
    if str(out) == "-":
        print(dot, end="")
        return
    count = dot.count("fillcolor=")
    if form != "dot" and count > _SLOW_TO_LAY_OUT:
        print(f"laying out {count:,} nodes may take minutes; --by_id draws a part", file=sys.stderr)
    drawing = dot.encode() if form == "dot" else render(dot, form)
    with atomic_write(out.expanduser()) as file:
        file.write(drawing)
    print(f"wrote {printable(str(out))}")
