"""`bevel bench`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from bevel.cli.feeding import PrecisionOption, SeedOption, gather_feeds
from bevel.cli.options import (
    BackendsOption,
    InputOption,
    JsonOption,
    ModelArgument,
    ShapeOption,
    ThreadsOption,
    parse_backends,
    print_json,
    print_table,
)
from bevel.cli.pinning import PinOption, parse_pins
from bevel.errors import BevelError, printable, quoted
from bevel.formats import load
from bevel.runtime.session import Session
from bevel.tools.agreement import default_tolerance, relative_error
from bevel.tools.peers import PEERS, Engine, open_peer
from bevel.tools.summary import summarize
from bevel.tools.timing import Latency, time_in_turn

_PROFILED_RUNS = 21


def command(
    model: ModelArgument,
    inputs: InputOption = None,
    shapes: ShapeOption = None,
    against: Annotated[
        list[str] | None,
        typer.Option(metavar="PEER", help=f"Also time and compare with: {', '.join(PEERS)}."),
    ] = None,
    tolerance: Annotated[
        float | None,
        typer.Option(min=0, help="For --against, as a share of an output's largest value."),
    ] = None,
    profile: Annotated[bool, typer.Option("--profile", help="Time each kernel.")] = False,
    trace: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the profile for Perfetto, as JSON.")
    ] = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the plan and the profile as a page.")
    ] = None,
    seconds: Annotated[float, typer.Option(min=0, help="How long to time each engine.")] = 2.0,
    seed: SeedOption = 0,
    threads: ThreadsOption = None,
    backends: BackendsOption = None,
    pins: PinOption = None,
    precision: PrecisionOption = "float32",
    as_json: JsonOption = False,
) -> None:
    """Time a model: median and tail latency, beside other engines or kernel by kernel."""
    peers, loaded = _parse_peers(against), load(model)
    feeds = gather_feeds(loaded, shapes, inputs, seed)
    session = Session(
        model,
        threads=threads,
        backends=parse_backends(backends),
        precision=precision,
        pins=parse_pins(pins),
    )
    engines = [Engine("bevel", session.run)]
    engines += [open_peer(p, model, session.threads, precision=precision) for p in peers]
    ours, *theirs = [engine.run(feeds) for engine in engines]
    errors = {p: relative_error(out, ours) for p, out in zip(peers, theirs, strict=True)}
    limit = default_tolerance(loaded, precision) if tolerance is None else tolerance
    times = time_in_turn(engines, [feeds], seconds)

    measured = None
    if profile or trace or html:
        measured = session.profile(feeds, runs=min(_PROFILED_RUNS, times["bevel"].runs))
        if trace:
            measured.write_trace(trace.expanduser())
        if html:
            measured.write_html(html.expanduser(), Path(model).name)

    if as_json:
        kernels = measured.to_json() if measured else []
        print_json(_as_json(feeds, session.threads, times, errors, limit, kernels))
    else:
        fed = ", ".join(f"{summary.name} {summary.type}" for summary in summarize(feeds))
        print(printable(f"threads: {session.threads}; inputs: {fed or 'none'}"), end="\n\n")
        _print_latencies(times, errors, limit)
        if measured:
            print(f"\n{measured}")
    _check_agreement(errors, limit, engines[1:], theirs, feeds)


def _parse_peers(texts: list[str] | None) -> list[str]:
    names = [name.strip().lower() for text in texts or () for name in text.split(",")]
    names = [{"ort": "onnxruntime", "tflite": "litert"}.get(name, name) for name in names]
    for name in names:
        if name not in PEERS:
            complaint = f"{quoted(name)} is not one of {', '.join(PEERS)}"
            raise typer.BadParameter(complaint, param_hint="--against")
    return list(dict.fromkeys(names))


def _check_agreement(
    errors: Mapping[str, float],
    limit: float,
    peers: Sequence[Engine],
    outputs: Sequence[Mapping[str, Any]],
    feeds: Mapping[str, Any],
) -> None:
    for peer, earlier in zip(peers, outputs, strict=True):
        if errors[peer.name] > limit:
            is_random = relative_error(peer.run(feeds), earlier) > limit
            advice = (
                "its own runs differ too, so the model draws random numbers"
                if is_random
                else "`bevel diff` shows where, and --tolerance sets the limit"
            )
            raise BevelError(
                f"the outputs differ from {peer.name}'s by {errors[peer.name]:.2g} of their "
                f"largest value, over the limit of {limit:g}; {advice}"
            )


def _as_json(
    feeds: Mapping[str, Any],
    threads: int,
    times: Mapping[str, Latency],
    errors: Mapping[str, float],
    limit: float,
    kernels: Sequence[Mapping[str, Any]],
) -> dict[str, Any]:
    ours = times["bevel"]
    peers = {
        peer: {
            **times[peer].to_json(),
            "ratio": times[peer].median_ms / ours.median_ms,
            "error": error,
            "agrees": error <= limit,
        }
        for peer, error in errors.items()
    }
    shapes = {summary.name: summary.shape for summary in summarize(feeds)}
    return {
        "shapes": shapes,
        "threads": threads,
        **ours.to_json(),
        "against": peers,
        "kernels": kernels,
    }


def _print_latencies(
    times: Mapping[str, Latency], errors: Mapping[str, float], limit: float
) -> None:
    rows = [
        (name, *(f"{ms:.4g}" for ms in (t.median_ms, t.p90_ms, t.p99_ms, t.min_ms)), t.runs)
        for name, t in times.items()
    ]
    print_table(["engine", "median ms", "p90", "p99", "min", "runs"], rows, align="<>>>>>")
    for peer, error in errors.items():
        ratio = times[peer].median_ms / times["bevel"].median_ms
        verdict = "agree" if error <= limit else "DIFFER"
        print(f"\nBevel is {ratio:.2f}x as fast as {peer}; outputs {verdict} (error {error:.1e})")
