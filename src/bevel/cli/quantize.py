"""`bevel quantize`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from enum import StrEnum
from typing import Annotated

import typer

from bevel.cli.options import (
    InputOption,
    JsonOption,
    OutArgument,
    ThreadsOption,
    format_bytes,
    print_json,
    print_table,
)
from bevel.errors import BevelError, printable, quoted
from bevel.tools.quantize.driver import Progress, quantize
from bevel.tools.quantize.feeds import FeedFiles
from bevel.tools.quantize.report import FloatLayer, Report

_LISTED = 4


class Weights(StrEnum):
    int8 = "int8"
    int4 = "int4"


FloatModelArgument = Annotated[
    str, typer.Argument(metavar="MODEL", help="An ONNX file in float32, or hf://org/repo/file.")
]
WeightsOption = Annotated[
    Weights, typer.Option("--weights", help="int4 rounds the weights alone, for language models.")
]
MinSnrOption = Annotated[
    float | None,
    typer.Option(
        "--min-snr",
        metavar="DB",
        help="The signal-to-noise that each output must hold, on feeds kept from calibration.",
    ),
]


def command(
    model: FloatModelArgument,
    out: OutArgument,
    input: InputOption = None,
    weights: WeightsOption = Weights.int8,
    min_snr: MinSnrOption = None,
    threads: ThreadsOption = None,
    json: JsonOption = False,
) -> None:
    """Write an int8 or int4 model, keeping float the layers that matter most to the outputs.

    --input FOLDER gives real feeds, one to a file; 32 will do. Each gets any --input NAME=FILE.
    """
    folders = [path for name, path in input.files if not name] if input else []
    if input is None or len(folders) != 1:
        raise typer.BadParameter("give one folder of real feeds", param_hint="--input")
    shared = [(name, path) for name, path in input.files if name]
    feeds = FeedFiles(folders[0], shared, input.recipe, lambda line: print(line, file=sys.stderr))
    if not out.expanduser().parent.is_dir():
        raise BevelError(f"cannot write {quoted(out)}: there is no such folder")
    with _showing_progress(len(feeds.sources)) as progress:
        result = quantize(
            model,
            feeds,
            weights=weights.value,
            min_snr=min_snr,
            threads=threads,
            progress=progress,
        )
    result.save(out)
    report = result.report
    if json:
        quantized = [origin._asdict() for origin in report.quantized_layers]
        kept = [asdict(layer) | {"node": layer.node._asdict()} for layer in report.float_layers]
        print_json(
            {"file": out, **asdict(report), "quantized_layers": quantized, "float_layers": kept}
        )
    else:
        print(f"wrote {printable(str(out))}")
        _print(report)


@contextmanager
def _showing_progress(feeds: int) -> Iterator[Progress]:
    """Bars on a terminal, and elsewhere a line for each quarter of a stage."""
    from rich import progress
    from rich.console import Console

    console, tasks = Console(stderr=True), {}
    columns = (*progress.Progress.get_default_columns(), progress.MofNCompleteColumn())
    with progress.Progress(*columns, console=console, disable=not console.is_terminal) as bars:

        def show(stage: str, done: int, total: int | None) -> None:
            total = total or feeds
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage, total=total)
            bars.update(tasks[stage], completed=done)
            if not console.is_terminal and 4 * done // total > 4 * (done - 1) // total:
                print(f"{stage}: {done} of {total}", file=sys.stderr)

        yield show


def _print(report: Report) -> None:
    (before, after), (large, small) = report.milliseconds, report.weight_bytes
    ratios = sorted(report.snr_db.items(), key=lambda pair: pair[1])
    shown = dict([*list(report.snr_db.items())[:1], *ratios[:_LISTED]])
    rows = [
        *((f"SNR of {name}", "exact", f"{ratio:.1f} dB", "") for name, ratio in shown.items()),
        ("size of weights", format_bytes(large), format_bytes(small), f"{large / small:.2f}x"),
        ("time of a run", f"{before:.3g} ms", f"{after:.3g} ms", f"{before / after:.2f}x"),
    ]
    print_table(("", "before", "after", "gain"), rows, align="<>>>")
    if report.held_out_feeds:
        print(f"Feeds: {report.calibration_feeds} to calibrate, {report.held_out_feeds} to judge.")
    else:
        print("The one feed both calibrated and judged, so others will fare worse.")
    print(f"Layers: {len(report.quantized_layers)} quantized, {len(report.float_layers)} float.")
    groups: dict[str, list[FloatLayer]] = {}
    for layer in report.float_layers:
        groups.setdefault(layer.reason, []).append(layer)
    for reason, layers in groups.items():
        print(f"Float, because {reason}:")
        listed = layers if layers[0].snr_db is not None else layers[:_LISTED]
        for layer in listed:
            alone = "" if layer.snr_db is None else f": {layer.snr_db:.1f} dB by itself"
            print(f"  {layer.node}{alone}")
        if len(layers) > len(listed):
            print(f"  and {len(layers) - len(listed)} more, which --json lists")
