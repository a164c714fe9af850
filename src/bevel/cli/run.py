"""`bevel run`."""

import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import typer

import bevel
from bevel.cli.feeding import (
    PrecisionOption,
    SeedOption,
    check_complete,
    complete_feeds,
    reader_for,
)
from bevel.cli.options import (
    BackendsOption,
    InputOption,
    Inputs,
    JsonOption,
    ModelArgument,
    ShapeOption,
    ThreadsOption,
    named_shapes,
    parse_backends,
    print_json,
    print_table,
)
from bevel.cli.pinning import PinOption, parse_pins
from bevel.errors import BevelError, quoted
from bevel.formats import load, locate
from bevel.formats.neighbours import check_replaceable, data_files_of
from bevel.formats.places import split_signature
from bevel.runtime.session import Session
from bevel.tools import batch
from bevel.tools.feeds import feed_sources, save_arrays
from bevel.tools.feeds.recipe import Recipe
from bevel.tools.summary import summarize


def command(
    model: ModelArgument,
    inputs: InputOption = None,
    shapes: ShapeOption = None,
    outputs: Annotated[
        list[str] | None,
        typer.Option("--output", metavar="NAME", help="Any value of the model. May be repeated."),
    ] = None,
    save: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="An .npz file for the outputs, or a folder of them."),
    ] = None,
    resume: Annotated[
        bool, typer.Option(help="For a folder of feeds: keep the results that are up to date.")
    ] = True,
    seed: SeedOption = 0,
    threads: ThreadsOption = None,
    backends: BackendsOption = None,
    pins: PinOption = None,
    precision: PrecisionOption = "float32",
    as_json: JsonOption = False,
) -> None:
    """Run a model and summarize its outputs.

    Inputs that are not given are made up to suit the model, unless some are given and the outputs
    are saved. With `--input FOLDER --save FOLDER`, each file of the first folder is one feed, and a
    job that was stopped goes on where it was.
    """
    files, recipe = inputs = inputs or Inputs([], Recipe())
    folder = _take_folder_of_feeds(files, save, shapes)
    with _naming(model):
        session = Session(
            model,
            threads=threads,
            backends=parse_backends(backends),
            precision=precision,
            pins=parse_pins(pins),
        )
    loaded = load(model) if shapes else None
    reader = reader_for(
        session.inputs, inputs, named_shapes(shapes, loaded.graph) if loaded else {}
    )
    names, given = reader.required, reader.read(files)
    if folder is None or save is None:
        if save is not None:
            _check_not_the_model(save, model)
            if files:
                check_complete(given, names)
        is_complete = given.keys() >= set(names) and not shapes
        feeds = given if is_complete else complete_feeds(loaded or load(model), shapes, given, seed)
        started = time.perf_counter()
        with _naming(model):
            results = session.run(feeds, outputs=outputs)
        _report_run(feeds, set(given), results, time.perf_counter() - started, save, as_json)
        return

    def run(source: Path) -> dict[str, Any]:
        nonlocal reader
        feeds = reader.read([("", source)], taken=given)
        reader = replace(reader, tell=lambda line: None)  # The first speaks for all.
        return session.run(given | feeds, outputs=outputs)

    read = [locate(model), *load(model).meta.get("external_files", ()), *(p for _, p in files)]
    choices = (bevel.__version__, [name for name, _ in files], outputs, backends, pins, precision)
    settings = repr((choices, recipe, split_signature(model)[1]))
    sources = feed_sources(folder)
    outcomes = batch.run_all(sources, save, run, batch.digest(read, settings), resume)
    _report_batch(outcomes, len(sources), as_json)


def _take_folder_of_feeds(
    files: list[tuple[str, Path]], save: Path | None, shapes: list[str] | None
) -> Path | None:
    folders = [p for name, p in files if not name and p.is_dir() and not any(p.glob("input_0.pb"))]
    if not folders:
        if save is not None and save.suffix.lower() in (".npy", ".pb"):
            raise typer.BadParameter("outputs are saved as one .npz file", param_hint="--save")
        return None
    if len(folders) > 1 or save is None or shapes:
        advice = "give one folder of feeds, with --save FOLDER and without --shape"
        raise typer.BadParameter(advice, param_hint="--input")
    files.remove(("", folders[0]))
    return folders[0]


def _check_not_the_model(save: Path, model: str) -> None:
    if save.is_file():
        path = locate(model)
        if save.samefile(path):
            raise BevelError(f"cannot write {quoted(save)}: it is the model")
        check_replaceable(save, data_files_of(path), is_known=save.suffix == ".npz")


@contextmanager
def _naming(model: str) -> Iterator[None]:
    """A fault found after loading names its node, but does not know the file."""
    try:
        yield
    except BevelError as error:
        if quoted(model) in str(error):
            raise
        raise BevelError(f"cannot run {quoted(model)}: {error}") from None


def _report_run(
    feeds: Mapping[str, Any],
    given: set[str],
    results: Mapping[str, Any],
    seconds: float,
    save: Path | None,
    as_json: bool,
) -> None:
    if save is not None:
        save_arrays(save / "outputs.npz" if save.is_dir() else save, results)
    if as_json:
        print_json(
            {
                "inputs": [{**asdict(s), "made_up": s.name not in given} for s in summarize(feeds)],
                "outputs": [asdict(summary) for summary in summarize(results)],
                "seconds": seconds,
            }
        )
        return
    rows = [("input" if s.name in given else "made up", s) for s in summarize(feeds)]
    rows += [("output", summary) for summary in summarize(results)]
    print_table(
        ["", "name", "type", "min", "max", "mean", "values"],
        [
            (role, s.name, s.type, *map(_number, (s.min, s.max, s.mean)), s.preview)
            for role, s in rows
        ],
        align="<<<>>><",
    )
    if save is not None:
        print(f"saved the outputs in {quoted(save)}")


def _number(value: float | None) -> str:
    return "" if value is None else str(value) if isinstance(value, int) else f"{value:.4g}"


def _report_batch(outcomes: Iterable[batch.Outcome], count: int, as_json: bool) -> None:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console, statuses, failures = Console(stderr=True), Counter[str](), {}
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, disable=not console.is_terminal) as progress:
        for done, outcome in enumerate(progress.track(outcomes, count, description="feeds"), 1):
            statuses[outcome.status] += 1
            if outcome.status == "failed":
                failures[str(outcome.source)] = outcome.complaint
                print(f"error: {quoted(outcome.source)}: {outcome.complaint}", file=sys.stderr)
            if not console.is_terminal and 10 * done // count > 10 * (done - 1) // count:
                print(f"{done} of {count} feeds", file=sys.stderr)
    if as_json:
        print_json({"done": statuses["done"], "kept": statuses["kept"], "failed": failures})
    else:
        print(f"{statuses['done']} run, {statuses['kept']} already done, {len(failures)} failed")
    if failures:
        raise typer.Exit(1)
