"""bevel cache: show, warm or clear the cache."""

from enum import StrEnum
from typing import Annotated

import typer

from bevel.cli.feeding import PrecisionOption
from bevel.cli.options import (
    NAMES_MODELS,
    BackendsOption,
    JsonOption,
    ThreadsOption,
    format_bytes,
    parse_backends,
    print_json,
    print_table,
)
from bevel.errors import BevelError, printable, quoted
from bevel.jit import store

_CONTENTS = {"objects": "kernels", "plans": "models", "programs": "OpenCL programs"}


class Action(StrEnum):
    SHOW = "show"
    WARM = "warm"
    CLEAR = "clear"


def command(
    action: Annotated[Action, typer.Argument(help="What to do.")] = Action.SHOW,
    models: Annotated[
        list[str] | None,
        typer.Argument(metavar="[MODEL]...", help="The models to warm."),
        NAMES_MODELS,
    ] = None,
    threads: ThreadsOption = None,
    backends: BackendsOption = None,
    precision: PrecisionOption = "float32",
    as_json: JsonOption = False,
) -> None:
    """Show the cache of compiled kernels and models, warm it for some models, or clear it."""
    if bool(models) != (action is Action.WARM):
        raise typer.BadParameter("'warm' takes one or more models, and the other actions none")
    if action is Action.CLEAR:
        store.trim(0)
        # On Windows, an entry that a session has mapped stays as a .part until that ends.
        if left := [path for path, _ in store.entries() if path.suffix != ".part"]:
            raise BevelError(f"cannot remove {quoted(left[0])}")
    if action is Action.WARM:
        from bevel.tools.warming import warm

        warm(models or (), threads=threads, backends=parse_backends(backends), precision=precision)
    _show(as_json)


def _show(as_json: bool) -> None:
    sections = {name: {"files": 0, "bytes": 0} for name in store.SECTIONS}
    for path, status in store.entries():
        sections[path.parent.name]["files"] += 1
        sections[path.parent.name]["bytes"] += status.st_size
    total, limit = sum(s["bytes"] for s in sections.values()), store.CACHE_BYTES.value
    if as_json:
        print_json({"folder": store.root(), "bytes": total, "limit": limit, "sections": sections})
        return
    print(f"{printable(str(store.root()))}: {format_bytes(total)} of at most {format_bytes(limit)}")
    rows = [
        (_CONTENTS.get(n, n), s["files"], format_bytes(s["bytes"])) for n, s in sections.items()
    ]
    print_table(["holds", "files", "size"], rows, align="<>>")
