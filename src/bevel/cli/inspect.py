"""`bevel inspect`."""

from typing import Annotated

import typer

from bevel.cli.options import (
    JsonOption,
    ModelArgument,
    ShapeOption,
    format_bytes,
    format_flops,
    named_shapes,
    print_json,
    print_table,
)
from bevel.errors import printable
from bevel.formats import load_outline
from bevel.tools.inspection import Report, inspect_model

_FORMATS = {"onnx": "ONNX", "tflite": "TFLite", "circle": "Circle"}

NodesOption = Annotated[
    bool, typer.Option("--nodes", help="List every node's id, name and types, in bodies too.")
]
CutsOption = Annotated[
    bool, typer.Option("--cuts", help="List where the model splits at the fewest tensors.")
]


def command(
    model: ModelArgument,
    nodes: NodesOption = False,
    cuts: CutsOption = False,
    shape: ShapeOption = None,
    json: JsonOption = False,
) -> None:
    """Show a model's inputs, outputs, operators, weights and FLOPs."""
    loaded = load_outline(model)
    report = inspect_model(loaded, named_shapes(shape, loaded.graph), nodes=nodes, cuts=cuts)
    if json:
        print_json(report)
        return
    _print_summary(report)
    if nodes:
        _print_nodes(report["nodes"])
    if cuts:
        _print_cuts(report["cuts"])


def _print_summary(report: Report) -> None:
    opsets = report["opsets"].items() if report["format"] == "onnx" else ()
    versions = [f"{'opset' if d == 'ai.onnx' else d} {version}" for d, version in opsets]
    print(printable(", ".join([f"{report['source']}: {_FORMATS[report['format']]}", *versions])))
    for side in ("inputs", "outputs"):
        print(f"\n{side}")
        print_table((), [(f"  {value['name']}", _type(value)) for value in report[side]])
    for key, sides in report.get("signatures", {}).items():
        print(f"\nsignature {printable(key)}")
        ports = ((side[:-1], value) for side, values in sides.items() for value in values)
        print_table((), [(f"  {side}", value["name"], _type(value)) for side, value in ports])
    print(f"\noperators ({report['node_count']:,} nodes)")
    print_table((), [(f"  {op}", f"{n:,}") for op, n in report["operators"].items()], align="<>")
    weights = f"{format_bytes(report['weight_bytes'])} in {report['parameters']:,} elements"
    print(f"\nweights  {weights}\nFLOPs    {_flops(report['flops'])}")


def _flops(flops: int | str | None) -> str:
    if flops is None:
        return "not known for some of these operators"
    if isinstance(flops, int):
        return format_flops(flops)
    if "#" in flops:
        return "depend on the data"
    return printable("depend on --shape" if "…" in flops else f"{flops} (--shape gives a number)")


def _type(value: Report) -> str:
    notes = [value.get("quantization"), "has a default" if value.get("optional") else None]
    return ", ".join([value["type"], *filter(None, notes)])


def _print_nodes(nodes: list[Report]) -> None:
    print()
    has_modules = any(node["module"] for node in nodes)
    rows = [
        (
            f"{node['within']}/{node['id']}".removeprefix("/"),
            node["op"],
            node["name"] or ", ".join(value["name"] for value in node["outputs"]),
            *[node["module"]] * has_modules,
            ", ".join(value["type"] for value in node["outputs"]),
        )
        for node in nodes
    ]
    print_table(("id", "operator", "name", *["module"] * has_modules, "outputs"), rows)


def _print_cuts(cuts: list[Report]) -> None:
    print()
    if not cuts:
        print("the model has too few nodes to split")
        return
    rows: list[tuple[object, ...]] = []
    for cut in cuts:
        crossing = [(value["name"], value["type"]) for value in cut["values"]] or [("", "")]
        rows.append((cut["after"], len(cut["values"]), *crossing[0]))
        rows += [("", "", *other) for other in crossing[1:]]
    print_table(("cut after id", "tensors", "names", "types"), rows, align=">>")
