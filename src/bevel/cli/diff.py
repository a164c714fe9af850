"""`bevel diff`."""

import math
from typing import Annotated, Any

import typer

from bevel.cli.comparing import AgainstOption, ToleranceOption, inputs_for, subjects
from bevel.cli.feeding import PrecisionOption, SeedOption, gather_feeds
from bevel.cli.options import (
    NAMES_MODELS,
    BackendsOption,
    InputOption,
    JsonOption,
    ShapeOption,
    ThreadsOption,
    is_stored,
    print_json,
    print_table,
)
from bevel.errors import printable
from bevel.system.shell import join_command
from bevel.tools.baselines import Stored
from bevel.tools.diff import Comparison, Layer, diff

_CONVERSIONS = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "Cast", "Constant")

FirstArgument = Annotated[
    str, typer.Argument(metavar="A", help="The baseline model."), NAMES_MODELS
]
SecondArgument = Annotated[
    str | None,
    typer.Argument(metavar="[B]", help="The model to test. Default: A, run in another way."),
    NAMES_MODELS,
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
    """Compare two models, or one run in two ways, and rank the layers by their effect."""
    baseline, candidate = subjects(
        None if second is None else first,
        second or first,
        backends=backends,
        against=against,
        precision=precision,
        threads=threads,
    )
    inputs, is_saved = inputs_for(baseline, input), isinstance(baseline, Stored)
    feeds = gather_feeds(baseline.model, shape, inputs, seed, is_saved=is_saved)
    comparison = diff(baseline, candidate, feeds, tolerance)
    source = first if second is None or is_stored(second) else second
    select = _select_command(source, candidate.model.format, comparison)
    if json:
        print_json(_as_data(comparison) | {"select": select})
    else:
        _print(comparison, top)
        if select:
            print(f"\nTo cut out the first of them:\n  {printable(select)}")
    if not comparison.agrees:
        raise typer.Exit(1)


def _select_command(source: str, suffix: str, comparison: Comparison) -> str | None:
    worst = next((x for x in comparison.layers if x.added != math.inf and x.nodes), None)
    if worst is None:
        return None
    scope = worst.nodes[0].scope
    ids = sorted(origin.id for origin in worst.nodes if origin.scope == scope)
    words = ["bevel", "select", source, f"layer.{suffix}", "--by_id", ",".join(map(str, ids))]
    return join_command([*words, "--within", scope] if scope else words)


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
        print("Signal-to-noise in dB, led by what the outputs gain if that layer alone is exact:")
        rows = [
            (
                *map(_decibels, (layer.gain, layer.added, layer.inherited, layer.total)),
                layer.value,
                _nodes(layer),
            )
            for layer in noisy[:top]
        ]
        print_table(("gain", "added", "inherited", "total", "value", "nodes"), rows, align=">>>><<")


def _decibels(ratio: float) -> str:
    return "exact" if ratio == math.inf else f"{ratio:.1f}"


def _nodes(layer: Layer) -> str:
    """Those that only convert come last."""
    nodes = sorted(layer.nodes, key=lambda origin: origin.op in _CONVERSIONS)
    shown = ", ".join(f"{origin.id} {origin.op}" for origin in nodes[:3])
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
            "gain_db": finite(layer.gain),
            "added_snr_db": finite(layer.added),
            "inherited_snr_db": finite(layer.inherited),
            "total_snr_db": finite(layer.total),
        }
        for layer in comparison.layers
    ]
    verdict = {"agrees": comparison.agrees, "tolerance": comparison.tolerance}
    return verdict | {"outputs": outputs, "layers": layers}
