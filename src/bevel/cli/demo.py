"""`bevel demo`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from bevel.cli.options import JsonOption, ThreadsOption, print_json, print_table
from bevel.errors import BevelError, quoted
from bevel.tools.agreement import TOLERANCE
from bevel.tools.demo import demo_model, demonstrate


def command(
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the model, to try commands on.")
    ] = None,
    threads: ThreadsOption = None,
    json: JsonOption = False,
) -> None:
    """Compile, check and time a small built-in model. Needs no network."""
    model = demo_model()
    if save is not None:
        model.save(save)
    report = demonstrate(model, threads)
    if json:
        print_json(report)
    else:
        _print(report)
    if max(run["error"] for run in report["runs"]) > TOLERANCE:
        raise BevelError(f"the outputs differ by more than {TOLERANCE:g} of their largest value")
    if not json:
        print(f"\nThe outputs agree, within {TOLERANCE:g} of their largest value.")
        first = "" if save else "bevel demo --save model.onnx, then "
        print(f"Next: {first}bevel inspect {quoted(save) if save else 'model.onnx'}")


def _print(report: dict[str, Any]) -> None:
    print("An attention block, with open dims, shape arithmetic, a Split and an If:")
    print(f"x: {report['input']} -> y: {report['output']}")
    print(f"\nWhat its {report['node_count']} nodes were fused into, as native kernels:\n")
    fused = [(" ".join(step["nodes"]), ", ".join(step["kernels"])) for step in report["fused"]]
    print_table(["nodes", "kernels"], fused)
    print(f"\nViews and shape arithmetic, which need no kernel: {' '.join(report['free'])}")
    print("\nThe same kernels at three shapes, against the reference backend (NumPy):\n")
    runs = [
        (
            "x".join(map(str, run["shape"])),
            f"{run['native_ms']:.3f} ms",
            f"{run['reference_ms']:.3f} ms",
            f"{run['error']:.1e}",
        )
        for run in report["runs"]
    ]
    print_table(["shape", "native", "reference", "error"], runs, align="<>>>")
