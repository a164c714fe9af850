"""Turns of text with a model. Each computes only the tokens that its cache does not yet hold."""

import time
from collections.abc import Callable, Mapping
from itertools import takewhile
from typing import Any, NamedTuple

from tokenizers import Tokenizer

from bevel.errors import BevelError, printable, quoted
from bevel.runtime.generation.generator import Generator
from bevel.tools.language.description import Description
from bevel.tools.language.folder import Folder
from bevel.tools.language.template import render


class Reply(NamedTuple):
    """`ended_by` is "stop", "max_new_tokens" or "max_length"."""

    text: str
    tokens: list[int]
    ended_by: str
    prompt_tokens: int
    prompt_tokens_per_second: float
    tokens_per_second: float | None


def open_tokenizer(folder: Folder) -> Any:
    text = folder.text("tokenizer.json", required=True)
    try:
        return Tokenizer.from_str(text or "").compile()
    except Exception as error:  # The library raises the base class.
        place = quoted(f"{folder.address}/tokenizer.json")
        raise BevelError(f"{place} is not a tokenizer: {printable(str(error)[:300])}") from None


class Conversation:
    """Without a chat template, the turns are one text, which the model continues."""

    def __init__(
        self, generator: Generator, tokenizer: Any, model: Description, system: str | None
    ) -> None:
        self._generator, self._tokenizer, self._model = generator, tokenizer, model
        self._messages = [] if system is None else [{"role": "system", "content": system}]
        end = tokenizer.token_to_id(model.special_tokens.get("eos_token", ""))
        self._stops = model.stop_ids if end is None else {*model.stop_ids, end}

    def reply(
        self, text: str, most: int, sampling: Mapping[str, Any], show: Callable[[str], None]
    ) -> Reply:
        """`show` gets each piece of the answer as soon as its characters are whole."""
        generator, messages = self._generator, [*self._messages, {"role": "user", "content": text}]
        prompt = self._encode(messages)
        pairs = zip(generator.tokens, prompt[:-1], strict=False)
        kept = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
        generator.rewind(kept)
        count = max(min(most, generator.max_length - len(prompt)), 1)
        started = time.perf_counter()
        chosen = generator.generate(prompt[kept:], count, stop=self._stops, **sampling)
        prompt_rate = (len(prompt) - kept) / (time.perf_counter() - started)
        # Where a text goes on, its end decides whether the next token begins with a space.
        before = None if self._model.template else prompt[-8:]
        stream, pieces, times = self._tokenizer.decode_stream(before, True), [], []
        for token in chosen:
            times.append(time.perf_counter())
            if piece := stream.step(token):
                pieces.append(piece)
                show(piece)
        answer, tokens = "".join(pieces), generator.tokens[len(prompt) :]
        self._messages = [*messages, {"role": "assistant", "content": answer}]
        limit = "max_new_tokens" if count == most else "max_length"
        rate = (len(times) - 1) / (times[-1] - times[0]) if len(times) > 1 else None
        ended_by = "stop" if len(tokens) < count else limit
        return Reply(answer, tokens, ended_by, len(prompt) - kept, prompt_rate, rate)

    def _encode(self, messages: list[dict[str, str]]) -> list[int]:
        """A template writes its own special tokens."""
        if template := self._model.template:
            text = render(template, messages, self._model.special_tokens)
        else:
            parts = (m["content"] + "\n" * (m["role"] != "user") for m in messages)
            text = "".join(parts)
        try:
            text.encode()
        except UnicodeError:
            raise BevelError("the prompt is not valid UTF-8") from None
        options = {"add_special_tokens": not template, "padding": None, "truncation": None}
        return list(self._tokenizer.encode(text, **options).ids)
