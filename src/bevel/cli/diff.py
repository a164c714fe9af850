"""`bevel diff`."""

import math
from typing import Annotated, Any

import typer

from bevel.cli.comparing import AgainstOption, ToleranceOption, subjects
from bevel.cli.feeding import PrecisionOption, SeedOption, gather_feeds
from bevel.cli.options import (
    BackendsOption,
    InputOption,
    JsonOption,
    ShapeOption,
    ThreadsOption,
    print_json,
    print_table,
)
from bevel.tools.diff import Comparison, Layer, diff

FirstArgument = Annotated[str, typer.Argument(metavar="A", help="The baseline model.")]
SecondArgument = Annotated[
    str | None,
    typer.Argument(metavar="[B]", help="The model to test. Default: A, run in another way."),
]
TopOption = Annotated[
    int, typer.Option("--top", min=1, metavar="N", help="How many layers to list.")
]


def command(
    first: FirstArgument,
    second: SecondArgument = None,
    against: AgainstOption = None,
    backends: BackendsOption = None,
    precision: PrecisionOption = "float32",
    tolerance: ToleranceOption = None,
    top: TopOption = 10,
    shape: ShapeOption = None,
    input: InputOption = None,
    seed: SeedOption = 0,
    threads: ThreadsOption = None,
    json: JsonOption = False,
) -> None:
    """Compare two models, or one run in two ways, and rank layers by the error that each adds."""
    baseline, candidate = subjects(
        None if second is None else first,
        second or first,
        backends=backends,
        against=against,
        precision=precision,
        threads=threads,
    )
    comparison = diff(
        baseline, candidate, gather_feeds(baseline.model, shape, input, seed), tolerance
    )
    if json:
        print_json(_as_data(comparison))
    else:
        _print(comparison, top)
    if not comparison.agrees:
        raise typer.Exit(1)


def _print(comparison: Comparison, top: int) -> None:
    outputs = [(o.name, f"{o.error:.2g}", _decibels(o.signal_to_noise)) for o in comparison.outputs]
    print_table(("output", "error", "SNR dB"), outputs, align="<>>")
    verdict = "agree within" if comparison.agrees else "differ by more than"
    print(f"The outputs {verdict} {comparison.tolerance:g} of their largest magnitude.\n")
    layers = comparison.layers
    noisy = [layer for layer in layers if layer.added != math.inf]
    differing = sum(layer.total != math.inf for layer in layers)
    print(f"Of {len(layers):,} layers, {differing:,} differ, and {len(noisy):,} add error.")
    if noisy:
        print("Signal-to-noise in dB, worst first:")
        rows = [
            (
                *map(_decibels, (layer.added, layer.inherited, layer.total)),
                layer.value,
                _nodes(layer),
            )
            for layer in noisy[:top]
        ]
        print_table(("added", "inherited", "total", "value", "nodes"), rows, align=">>><<")


def _decibels(ratio: float) -> str:
    return "exact" if ratio == math.inf else f"{ratio:.1f}"


def _nodes(layer: Layer) -> str:
    shown = ", ".join(f"{origin.id} {origin.op}" for origin in layer.nodes[:3])
    return shown + (f" and {len(layer.nodes) - 3} more" if len(layer.nodes) > 3 else "")


def _as_data(comparison: Comparison) -> dict[str, Any]:
    """JSON has no infinities, and null would not tell no error from nothing but error."""

    def finite(ratio: float) -> float | str:
        return ratio if math.isfinite(ratio) else str(ratio)

    outputs = [
        {"name": o.name, "error": finite(o.error), "snr_db": finite(o.signal_to_noise)}
        for o in comparison.outputs
    ]
    layers = [
        {
            "value": layer.value,
            "nodes": [origin._asdict() for origin in layer.nodes],
            "added_snr_db": finite(layer.added),
            "inherited_snr_db": finite(layer.inherited),
            "total_snr_db": finite(layer.total),
        }
        for layer in comparison.layers
    ]
    verdict = {"agrees": comparison.agrees, "tolerance": comparison.tolerance}
    return verdict | {"outputs": outputs, "layers": layers}
