"""Options that come with others: `--signature` with a model, and `--mean` and the like with
`--input`. A command names only the model or the inputs, and gets them with these applied.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any, get_args

import typer

from bevel.cli.options import NAMES_MODELS, InputOption, is_stored

_SIGNATURE = inspect.Parameter(
    "signature",
    inspect.Parameter.KEYWORD_ONLY,
    default=None,
    annotation=Annotated[
        str | None,
        typer.Option("--signature", metavar="KEY", help="One entry point of a TFLite file."),
    ],
)


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    from bevel.cli.inputs import parse_input_options

    own = inspect.signature(command).parameters
    models = [name for name, p in own.items() if NAMES_MODELS in get_args(p.annotation)]
    inputs = next((name for name, p in own.items() if p.annotation == InputOption), None)
    group = inspect.signature(parse_input_options).parameters if inputs else {}

    @functools.wraps(command)
    def expanded(**given: Any) -> None:
        if (key := given.pop("signature", None)) is not None:
            given |= {name: _with_signature(given[name], key) for name in models}
        if inputs:
            given[inputs] = parse_input_options(**{name: given.pop(name) for name in group})
        command(**given)

    listed = [p for name, p in own.items() if name != inputs]
    listed += [*[_SIGNATURE] * bool(models), *group.values()]
    vars(expanded)["__signature__"] = inspect.Signature(listed)
    expanded.__annotations__ = {p.name: p.annotation for p in listed}
    return expanded


def _with_signature(model: Any, key: str) -> Any:
    if isinstance(model, list):
        return [_with_signature(each, key) for each in model]
    return model if model is None or is_stored(model) else f"{model}#{key}"
