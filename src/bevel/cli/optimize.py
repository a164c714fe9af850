"""`bevel optimize`."""

from dataclasses import asdict
from pathlib import Path

from bevel.cli.checking import NoCheckOption, ToleranceOption, print_verdict, warn_if_unchecked
from bevel.cli.feeding import read_inputs
from bevel.cli.options import (
    InputOption,
    JsonOption,
    ModelArgument,
    OutArgument,
    ShapeOption,
    ThreadsOption,
    format_bytes,
    named_shapes,
    print_json,
    print_table,
)
from bevel.errors import BevelError, printable, quoted
from bevel.formats import load, locate
from bevel.formats.neighbours import data_files_of
from bevel.graph import Model
from bevel.passes.optimize import optimize
from bevel.tools.census import Census, census
from bevel.tools.equivalence import check_equivalent


def command(
    model: ModelArgument,
    out: OutArgument,
    shape: ShapeOption = None,
    input: InputOption = None,
    tolerance: ToleranceOption = None,
    no_check: NoCheckOption = False,
    threads: ThreadsOption = None,
    json: JsonOption = False,
) -> None:
    """Write a simpler model that gives the same results.

    --shape freezes an input's dims, and all that share their names. --input gives the check real
    data in place of made-up feeds.
    """
    original = load(model)
    shapes = named_shapes(shape, original.graph)
    given = read_inputs(input, original, shapes)
    try:
        result = optimize(original, shapes)
    except BevelError as error:
        raise BevelError(f"cannot optimize {quoted(model)}: {error}") from None
    try:
        verdict = (
            None if no_check else check_equivalent(original, result, given, threads, tolerance)
        )
    except BevelError as error:
        raise BevelError(
            f"nothing was written, as the check failed: {error}; --input gives it real data, "
            "--tolerance sets its limit, and --no-check skips it"
        ) from None
    before, old_bytes = census(original.graph), _bytes_on_disk(original, locate(model))
    result.save(out)
    after, new_bytes = census(result.graph), _written_bytes(out.expanduser())
    warn_if_unchecked(verdict)
    if json:
        print_json(
            {
                "file": out,
                "before": asdict(before) | {"file_bytes": old_bytes},
                "after": asdict(after) | {"file_bytes": new_bytes},
                "check": verdict and asdict(verdict),
            }
        )
    else:
        _print_changes(before, after, (old_bytes, new_bytes))
        print_verdict(verdict)
        print(f"wrote {printable(str(out))}")


def _bytes_on_disk(model: Model, path: Path) -> int:
    return sum(Path(file).stat().st_size for file in (path, *model.meta.get("external_files", ())))


def _written_bytes(path: Path) -> int:
    """Past 2 GB, the weights are in a second file."""
    return sum(
        file.stat().st_size for file in (path, *data_files_of(path.resolve())) if file.exists()
    )


def _print_changes(before: Census, after: Census, file_bytes: tuple[int, int]) -> None:
    both = (before, after)
    counts = {
        op: [side.operators.get(op, 0) for side in both]
        for op in before.operators | after.operators
    }
    changed = sorted((new - old, op, old, new) for op, (old, new) in counts.items() if old != new)
    rows = [
        ("nodes", *(f"{side.nodes:,}" for side in both)),
        *((f"  {op}", f"{old:,}", f"{new:,}") for _, op, old, new in changed),
        ("shape nodes", *(f"{side.shape_nodes:,}" for side in both)),
        ("constants", *(f"{side.weights:,}" for side in both)),
        ("size of constants", *(format_bytes(side.weight_bytes) for side in both)),
        ("size of file", *map(format_bytes, file_bytes)),
    ]
    print_table(("", "before", "after"), rows, align="<>>")
