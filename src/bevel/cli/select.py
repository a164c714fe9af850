"""`bevel select`."""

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
from bevel.cli.options import (
    BackendsOption,
    InputOption,
    JsonOption,
    ModelArgument,
    OutArgument,
    ShapeOption,
    ThreadsOption,
    named_shapes,
    parse_backends,
    print_json,
    print_table,
)
from bevel.errors import printable
from bevel.formats import load
from bevel.graph import Graph
from bevel.passes.select.choice import as_model, choose

SaveInputsOption = Annotated[
    bool,
    typer.Option(
        "--save-inputs",
        help="Run the whole model, and store the part's real inputs and expected outputs beside "
        "it: for part.onnx, in part.inputs.npz and part.outputs.npz. --shape and --input give the "
        "whole model's feed.",
    ),
]


def command(
    model: ModelArgument,
    out: OutArgument,
    ids: IdsOption = None,
    names: NamesOption = None,
    exclude: ExcludeOption = None,
    inputs: InputsOption = None,
    outputs: OutputsOption = None,
    within: WithinOption = None,
    save_inputs: SaveInputsOption = False,
    shape: ShapeOption = None,
    input: InputOption = None,
    threads: ThreadsOption = None,
    backends: BackendsOption = None,
    json: JsonOption = False,
) -> None:
    """Cut some nodes out as a model of their own."""
    request = (ids, names, exclude, inputs, outputs, within)
    if all(option is None for option in request):
        raise typer.BadParameter(
            "give --by_id, --by_name, --inputs, --outputs, --exclude or --within"
        )
    if (shape or input) and not save_inputs:
        raise typer.BadParameter(
            "--shape and --input give the feed for --save-inputs; to start at a value, use --inputs"
        )
    whole = load(model)
    choice = choose(whole.graph, *request)
    part = as_model(whole, choice)
    if save_inputs:
        from bevel.cli.feeding import check_complete, complete_feeds, read_inputs, required
        from bevel.tools.recording import record_boundary, save_with_arrays

        given = read_inputs(input, whole, named_shapes(shape, whole.graph))
        if input:
            check_complete(given, required(whole))
        recorded = record_boundary(
            whole,
            choice.graph,
            part.graph,
            lambda probed: complete_feeds(probed, shape, given, seed=0),
            steer=not input,
            threads=threads,
            backends=parse_backends(backends),
        )
        files = save_with_arrays(part, out, *recorded)
    else:
        part.save(out)
        files = {"model": out}
    _report(part.graph, len(choice.nodes), files, json)


def _report(part: Graph, selected: int, files: dict[str, Path], json: bool) -> None:
    sides = {"input": part.inputs, "output": part.outputs}
    if json:
        ports = {f"{side}s": {v.name: str(v.type) for v in vs} for side, vs in sides.items()}
        print_json({"files": files, "selected": selected, "node_count": len(part), **ports})
        return
    constant = f" and {len(part) - selected:,} for constants" if len(part) > selected else ""
    written = printable(", ".join(map(str, files.values())))
    print(f"wrote {written}: {selected:,} node{'s' * (selected != 1)}{constant}")
    print_table((), [(f"  {side}", v.name, v.type) for side, vs in sides.items() for v in vs])
