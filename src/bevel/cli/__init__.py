"""The command line. Each command is the function `command` of the module that has its name."""

import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

import bevel
from bevel.cli.grouping import with_option_groups
from bevel.errors import BevelError

COMMANDS = (
    "demo", "inspect", "draw", "run", "bench", "select", "optimize", "plan", "diff", "reduce",
    "quantize", "convert", "split", "join", "export", "cache", "generate",
)  # fmt: skip


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one command. The status is 0 for success, 1 for a failed job and 2 for wrong usage."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A terminal may lack a name's letters.
        # On Windows a pipe would get a code page, which readers of DOT and JSON do not expect.
        encoding = "utf-8" if sys.platform == "win32" else None
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    try:
        try:
            _application(arguments)(arguments, prog_name="bevel")
        finally:
            sys.stdout.flush()
    except SystemExit as stop:
        return int(stop.code or 0)
    except BrokenPipeError:
        # Python flushes once more on the way out, and would complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (BevelError, MemoryError, OSError) as error:
        print(f"error: {str(error) or 'out of memory'}", file=sys.stderr)
        return 1
    return 0


def _application(arguments: Sequence[str]) -> typer.Typer:
    """Imports only the command that was asked for, or all of them to list them."""
    application = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    application.callback()(_bevel)
    for name in [name for name in arguments[:1] if name in COMMANDS] or COMMANDS:
        application.command(name)(with_option_groups(import_module(f"{__name__}.{name}").command))
    return application


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"bevel {bevel.__version__}")
        raise typer.Exit


def _bevel(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Inspect, cut, optimize and run ONNX, TFLite and Circle models."""
