"""`bevel generate`."""

import re
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from typing import TYPE_CHECKING, Annotated

import typer

from bevel.cli.options import BackendsOption, JsonOption, ThreadsOption, parse_backends, print_json
from bevel.errors import BevelError, printable
from bevel.runtime.generation.generator import Generator
from bevel.runtime.generation.sampling import Sampler
from bevel.runtime.session import Session
from bevel.tools.language.description import describe
from bevel.tools.language.folder import Folder

if TYPE_CHECKING:
    from bevel.tools.language.conversation import Reply

_USUAL_LENGTH = 8192
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def command(
    folder: Annotated[
        str,
        typer.Argument(
            metavar="FOLDER",
            help="A model with its tokenizer, or hf://org/repo. Or its .onnx file.",
        ),
    ],
    prompt: Annotated[str | None, typer.Argument(metavar="[PROMPT]")] = None,
    max_new_tokens: Annotated[int, typer.Option(min=1, metavar="N", help="Of an answer.")] = 512,
    max_length: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Of all the text. Default: the model's, up to 8192."),
    ] = None,
    temperature: Annotated[
        float | None, typer.Option(metavar="X", help="Default: 0, or 1 with --top-k or --top-p.")
    ] = None,
    top_k: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Sample from the N likeliest tokens.")
    ] = None,
    top_p: Annotated[
        float | None, typer.Option(metavar="X", help="Sample from this share of the probability.")
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, metavar="N", help="Repeats a sample.")] = None,
    system: Annotated[str | None, typer.Option(metavar="TEXT", help="A system message.")] = None,
    raw: Annotated[
        bool, typer.Option("--raw", help="Continue the text, with no template.")
    ] = False,
    threads: ThreadsOption = None,
    backends: BackendsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Answer a prompt with a language model.

    With no prompt, it holds a conversation: each line of standard input is a turn.
    """
    try:
        Sampler(temperature, top_k, top_p, seed)
    except BevelError as error:
        raise typer.BadParameter(str(error)) from None
    if not all(map(find_spec, ("tokenizers", "jinja2"))):
        raise BevelError("this command needs an extra: pip install 'bevel[generate]'")
    from bevel.tools.language.conversation import Conversation, open_tokenizer

    files = Folder(folder)
    tokenizer, model = open_tokenizer(files), describe(files)
    session = Session(model.model, threads=threads, backends=parse_backends(backends))
    length = max_length or min(model.context_length or _USUAL_LENGTH, _USUAL_LENGTH)
    model = model._replace(template=None) if raw else model
    conversation = Conversation(Generator(session, length), tokenizer, model, system)
    sampling = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "seed": seed}
    for text in _turns() if prompt is None else [prompt]:
        reply = conversation.reply(text, max_new_tokens, sampling, _ignore if as_json else _show)
        if as_json:
            print_json(reply._asdict())
        else:
            print(flush=True)
            print(_summary(reply), file=sys.stderr)


def _turns() -> Iterator[str]:
    marker = "> " if sys.stdin.isatty() else ""
    while True:
        print(marker, end="", file=sys.stderr, flush=True)
        try:
            line = sys.stdin.readline()
        except UnicodeError:
            raise BevelError("the prompt is not valid UTF-8") from None
        if not line:
            return
        if line.strip():
            yield line.rstrip("\r\n")


def _show(piece: str) -> None:
    """A model's text must not drive the terminal."""
    print(_CONTROLS.sub(lambda control: printable(control[0]), piece), end="", flush=True)


def _ignore(piece: str) -> None:
    pass


def _summary(reply: "Reply") -> str:
    prompt = f"{reply.prompt_tokens} tokens at {reply.prompt_tokens_per_second:.0f} tokens/s"
    speed = f" at {reply.tokens_per_second:.1f} tokens/s" if reply.tokens_per_second else ""
    end = "" if reply.ended_by == "stop" else f", cut off by --{reply.ended_by.replace('_', '-')}"
    return f"[prompt: {prompt}; answer: {len(reply.tokens)} tokens{speed}{end}]"
