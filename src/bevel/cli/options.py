"""The arguments and options that commands share, and how results are printed.

Use one as a parameter's annotation: `def command(model: ModelArgument, shape: ShapeOption = None)`.
"""

import json
import math
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import numpy as np
import typer

from bevel.dims import INT64_MAX
from bevel.errors import printable, quoted
from bevel.graph import Graph

if TYPE_CHECKING:
    from bevel.tools.feeds.recipe import Recipe


class Inputs(NamedTuple):
    """The files of `--input`, each after its input's name or ""."""

    files: list[tuple[str, Path]]
    recipe: "Recipe"


# `bevel.cli.grouping` gives further options to the commands that have these.
NAMES_MODELS = object()
InputOption = Inputs | None

ModelArgument = Annotated[
    str,
    typer.Argument(
        metavar="MODEL", help="An ONNX, TFLite or Circle file, a folder, or hf://org/repo/file."
    ),
    NAMES_MODELS,
]
OutArgument = Annotated[Path, typer.Argument(metavar="OUT", help="The file to write.")]
ShapeOption = Annotated[
    list[str] | None,
    typer.Option("--shape", metavar="NAME=1,128", help="An input's shape. Repeat for each input."),
]
ThreadsOption = Annotated[
    int | None, typer.Option("--threads", min=1, metavar="N", help="Default: one for each core.")
]
BackendsOption = Annotated[
    str | None,
    typer.Option(
        "--backends", metavar="A,B", help="In order of preference. Default: cpu,reference."
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]

_BETWEEN_DIMS = r"\s*[,xX×]\s*|\s+"


def parse_shapes(texts: Iterable[str] | None) -> dict[str, tuple[int, ...]]:
    """Reads `--shape`. A shape given with no name is under "", for a model of one input."""
    shapes: dict[str, tuple[int, ...]] = {}
    for text in texts or ():
        name, _, dims = text.rpartition("=")
        if name in shapes:
            raise typer.BadParameter(f"{quoted(name)} is given twice", param_hint="--shape")
        shapes[name] = _parse_shape(dims)
    return shapes


def named_shapes(texts: Iterable[str] | None, graph: Graph) -> dict[str, tuple[int, ...]]:
    """As `parse_shapes`, with a shape that has no name given to the graph's only input."""
    shapes = parse_shapes(texts)
    if "" in shapes:
        names = [value.name for value in graph.inputs if value.data is None]
        if len(names) != 1:
            listed = ", ".join(map(quoted, names)) or "none"
            raise typer.BadParameter(
                f"give NAME= first; the inputs are {listed}", param_hint="--shape"
            )
        shapes[names[0]] = shapes.pop("")
    return shapes


def shapes_with_names(texts: Iterable[str] | None, graph: Graph) -> dict[str, list[int | str]]:
    """As `named_shapes`, where a dim may be a name."""
    shapes: dict[str, list[int | str]] = {}
    for text in texts or ():
        name, equals, dims = text.rpartition("=")
        words = _words(dims, r"\s*[,×]\s*|\s+" if "," in dims else _BETWEEN_DIMS)
        numbers = ",".join("0" if word.isidentifier() else word for word in words)
        ((name, sizes),) = named_shapes([name + equals + numbers], graph).items()
        if name in shapes:
            raise typer.BadParameter(f"{quoted(name)} is given twice", param_hint="--shape")
        shapes[name] = [w if w.isidentifier() else n for w, n in zip(words, sizes, strict=True)]
    return shapes


def _words(text: str, between: str) -> list[str]:
    inner = text.strip()
    if inner[:1] + inner[-1:] in ("[]", "()"):
        inner = inner[1:-1].strip()
    return re.split(between, inner.removesuffix(",")) if inner else []


def _parse_shape(text: str) -> tuple[int, ...]:
    dims = _words(text, _BETWEEN_DIMS)
    if not all(re.fullmatch(r"[0-9]{1,19}", dim) and int(dim) <= INT64_MAX for dim in dims):
        raise typer.BadParameter(
            f"{quoted(text)} is not a shape such as 1,128 or 1x128 or [1, 128]",
            param_hint="--shape",
        )
    return tuple(map(int, dims))


def parse_inputs(texts: Iterable[str] | None) -> list[tuple[str, Path]]:
    """Reads `--input` as (name, file). The name is "" for a file given alone."""
    pairs = []
    for text in texts or ():
        # Both a name and a path may hold "=": the split is where the rest is a file.
        splits = [(text[: m.start()], text[m.end() :]) for m in re.finditer("=", text)]
        splits.append(("", text))
        name, file = next(
            (s for s in splits if os.path.exists(os.path.expanduser(s[1]))), splits[0]
        )
        if not file:
            raise typer.BadParameter(f"{quoted(text)} names no file", param_hint="--input")
        pairs.append((name, Path(os.path.expanduser(file))))
    return pairs


def is_stored(name: str) -> bool:
    """Whether an argument that may be a model names stored outputs."""
    return name.lower().endswith((".npz", ".npy")) or bool(re.search(r"output_\d+\.pb$", name))


def parse_backends(text: str | None) -> list[str]:
    if text is None:
        return ["cpu", "reference"]
    names = [name.strip() for name in text.split(",")]
    if not all(names):
        raise typer.BadParameter("give names such as cpu,reference", param_hint="--backends")
    return names


def print_json(result: Any) -> None:
    """Strict JSON: NaN and the infinities become null, and what JSON lacks becomes text."""
    print(json.dumps(_plain(result), indent=2, default=str))


def _plain(item: Any) -> Any:
    if isinstance(item, np.ndarray | np.generic):
        item = item.tolist()
    if isinstance(item, dict):
        return {str(key): _plain(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return [_plain(value) for value in item]
    return None if isinstance(item, float) and not math.isfinite(item) else item


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]], *, align: str = "") -> None:
    """Plain aligned columns, with a "<" or ">" in `align` for each. A cell is never cut or wrapped.

    Cells are shown as text, whatever they hold. An empty `header` prints none.
    """
    lines = [[printable(str(cell)) for cell in row] for row in (header, *rows) if row]
    # One very long name must not push every other row off the screen.
    widths = [min(max(map(len, column)), 72) for column in zip(*lines, strict=True)]
    sides = align.ljust(len(widths), "<")
    for line in lines:
        cells = zip(line, sides, widths, strict=False)
        print("  ".join(f"{cell:{side}{width}}" for cell, side, width in cells).rstrip())


def format_bytes(count: float) -> str:
    return _scaled(count, ["B", "kB", "MB", "GB", "TB"])


def format_flops(count: float) -> str:
    return _scaled(count, ["FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP"])


def _scaled(count: float, units: list[str]) -> str:
    power = sum(count >= 999.5 * 1000**step for step in range(len(units) - 1))
    return f"{count / 1000**power:.3g} {units[power]}"
