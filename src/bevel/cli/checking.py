"""Writing models that were compared with their source, and saying how that went."""

import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from bevel.cli.feeding import ports_of, reader_for
from bevel.cli.options import Inputs, print_json, print_table
from bevel.errors import printable
from bevel.graph import Model
from bevel.program.feeds import Port
from bevel.tools.equivalence import Verdict
from bevel.tools.surgery import Check, Outcome

NoCheckOption = Annotated[
    bool, typer.Option("--no-check", help="Write the result without first running both models.")
]
ToleranceOption = Annotated[
    float | None,
    typer.Option(
        "--tolerance",
        min=0,
        metavar="X",
        help="The error allowed in an output, over its largest magnitude. Default: 2e-4, or as "
        "much as rounding moves the original.",
    ),
]


def check_of(
    models: Sequence[Model],
    inputs: Inputs | None,
    threads: int | None,
    no_check: bool,
    tolerance: float | None,
) -> Check | None:
    """`inputs` may feed any of the models, the first before the others."""
    if no_check:
        return None
    ports: dict[str, Port] = {}
    for port in (port for model in models for port in ports_of(model)):
        ports.setdefault(port.name, port)
    given = reader_for(list(ports.values()), inputs).read(inputs.files) if inputs else {}
    return Check(given, threads, tolerance)


def write(outcome: Outcome, paths: Sequence[Path], as_json: bool) -> None:
    for model, path in zip(outcome.models, paths, strict=True):
        model.save(path)
    warn_if_unchecked(outcome.verdict)
    files = [
        {"file": path, "nodes": len(model.graph)} | _ports(model)
        for model, path in zip(outcome.models, paths, strict=True)
    ]
    if as_json:
        check = outcome.verdict and asdict(outcome.verdict)
        return print_json({"files": files, "check": check, "proofs": outcome.proofs})
    print_verdict(outcome.verdict)
    for proof in outcome.proofs:
        print(f"  {printable(proof)}")
    for model, path in zip(outcome.models, paths, strict=True):
        print(f"wrote {printable(str(path))}: {len(model.graph):,} nodes")
        sides = _ports(model).items()
        print_table(
            (), [(f"  {side[:-1]}", *port) for side, ports in sides for port in ports.items()]
        )


def _ports(model: Model) -> dict[str, dict[str, str]]:
    sides = {"inputs": model.graph.inputs, "outputs": model.graph.outputs}
    return {
        side: {value.name: str(value.type) for value in values} for side, values in sides.items()
    }


def warn_if_unchecked(verdict: Verdict | None) -> None:
    if verdict is not None and not verdict.trials:
        print(
            f"warning: not checked, as the original did not run: {verdict.refusal}", file=sys.stderr
        )


def print_verdict(verdict: Verdict | None) -> None:
    if verdict is None or not verdict.trials:
        print("not checked")
        return
    print(f"checked with {verdict.engine}:")
    rows = []
    for trial in verdict.trials:
        shapes = [f"{name} {list(shape)}" for name, shape in trial.shapes.items()]
        listed = ", ".join(shapes[:3] + ["..."] * (len(shapes) > 3))
        own = f"; rounding moves the original by {trial.sensitivity:.1e}"
        rows.append((f"  error {trial.error:.1e}", listed + own * bool(trial.sensitivity)))
    print_table((), rows)
