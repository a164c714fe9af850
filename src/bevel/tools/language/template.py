"""A chat template is a program from the model's author, so it runs in Jinja's sandbox."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from bevel.errors import BevelError, printable

# This block only marks the text that a model is trained on.
_GENERATION = re.compile(r"(\{%[-+]?\s*)(end)?generation(?=\s*[-+]?%\})")


def render(source: str, messages: Sequence[Mapping[str, str]], tokens: Mapping[str, str]) -> str:
    """The conversation, up to where the answer begins. `tokens` has `bos_token` and such."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = _to_json
    environment.globals.update(raise_exception=_refuse, strftime_now=datetime.now().strftime)
    try:
        template = environment.from_string(_GENERATION.sub(r"\1\2with", source))
        return template.render(tokens, messages=messages, add_generation_prompt=True)
    except Exception as error:  # A template can raise anything.
        cause = printable(str(error)[:300]) or type(error).__name__
        raise BevelError(f"the chat template failed: {cause}") from None


def _to_json(value: Any, **options: Any) -> str:
    """Jinja's own filter escapes HTML."""
    return json.dumps(value, **{"ensure_ascii": False, **options})


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)
