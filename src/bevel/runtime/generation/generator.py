"""One sequence of a language model."""

from __future__ import annotations

import threading
from collections.abc import Collection, Iterable, Iterator
from itertools import count
from typing import Any, NoReturn

import numpy as np

from bevel.errors import BevelError, quoted
from bevel.graph import Array
from bevel.runtime.executor import OUT_OF_MEMORY
from bevel.runtime.generation.sampling import Sampler, whole_number
from bevel.runtime.generation.stepping import Stepper
from bevel.runtime.session import Session

_LONGEST = 1 << 30


class Generator:
    """Holds up to `max_length` tokens, and their cache. Any number may share a session.

    After an error it holds what it held before.
    """

    def __init__(self, session: Session, max_length: int = 4096) -> None:
        if not isinstance(session, Session):
            raise BevelError(f"a generator needs a Session, not a {type(session).__name__}")
        self.max_length = whole_number("max_length", max_length, 1, _LONGEST)
        try:
            self._stepper = Stepper(session._model, self.max_length)
        except MemoryError:
            raise BevelError(f"there is not enough memory for {max_length:,} tokens") from None
        self._lock = threading.RLock()
        self._tokens: list[int] = []
        # The last token that `generate` gave is computed only when something follows it.
        self._computed = 0
        self._logits: Array | None = None

    @property
    def tokens(self) -> list[int]:
        """Those fed and generated so far."""
        return self._tokens.copy()

    def feed(self, tokens: Iterable[int]) -> Array:
        """Appends tokens, and gives the last one's logits as an array that is the caller's own."""
        new = self._checked(tokens)
        if not new:
            raise BevelError("the feed is empty; give at least one token")
        with self._lock:
            return self._compute(new).copy()

    def rewind(self, length: int) -> None:
        """Keeps the first `length` tokens, and forgets the rest."""
        with self._lock:
            length = whole_number("the length to rewind to", length, 0, len(self._tokens))
            if length < len(self._tokens):
                del self._tokens[length:]
                self._computed, self._logits = min(self._computed, length), None

    def generate(
        self,
        tokens: Iterable[int] = (),
        max_new_tokens: int | None = None,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: Iterable[int] = (),
    ) -> Iterator[int]:
        """Feeds `tokens`, and then chooses, appends and yields one token after another.

        It ends after `max_new_tokens`, or without that at `max_length`. A token in `stop` ends it
        too, and is neither yielded nor appended. With no setting of sampling, it is greedy.
        """
        sampler = Sampler(temperature, top_k, top_p, seed)
        if max_new_tokens is not None:
            max_new_tokens = whole_number("max_new_tokens", max_new_tokens, 0)
        stops, new = frozenset(_integers(stop, "stop")), self._checked(tokens)
        with self._lock:
            self._compute(new)
        return self._continue(sampler, max_new_tokens, stops)

    def __reduce__(self) -> NoReturn:
        raise BevelError("a generator cannot be pickled; pickle its session and its tokens")

    def _continue(
        self, sampler: Sampler, most: int | None, stops: Collection[int]
    ) -> Iterator[int]:
        for _ in count() if most is None else range(most):
            with self._lock:
                if most is None and len(self._tokens) == self.max_length:
                    return
                token = sampler.choose(self._compute([]))
                if token in stops:
                    return
                self._check_room(1)
                self._tokens.append(token)
                self._logits = None
            yield token

    def _compute(self, new: list[int]) -> Array:
        """Appends tokens, if there are any, and gives the logits at the end of the sequence."""
        if not new and self._logits is not None:
            return self._logits
        if not new and not self._tokens:
            raise BevelError("the prompt is empty; give at least one token")
        self._check_room(len(new))
        start = min(self._computed, len(self._tokens) + len(new) - 1)
        self._computed, self._logits = start, None
        try:
            logits = self._stepper.run(self._tokens[start:] + new, start)
        except MemoryError:
            raise BevelError(OUT_OF_MEMORY) from None
        self._tokens += new
        self._computed, self._logits = len(self._tokens), logits
        return logits

    def _check_room(self, new: int) -> None:
        if len(self._tokens) + new > self.max_length:
            raise BevelError(
                f"{len(self._tokens)} tokens and {new} more are past max_length, {self.max_length}"
            )

    def _checked(self, tokens: Any) -> list[int]:
        ids, size = _integers(tokens, "tokens"), self._stepper.decoder.vocabulary
        for token in ids:
            if not 0 <= token < size:
                raise BevelError(f"token id {token} is out of range: ids are from 0 to {size - 1}")
        return ids


def _integers(given: Any, name: str) -> list[int]:
    """Of a list or an array, which may be a batch of one."""
    items = given.tolist() if hasattr(given, "tolist") else given
    if isinstance(items, Iterable) and not isinstance(items, str | bytes):
        items = list(items)
        if len(items) == 1 and isinstance(items[0], list):
            items = items[0]
        if all(type(item) is int or isinstance(item, np.integer) for item in items):
            return list(map(int, items))
    raise BevelError(f"{name} must be one list of whole token ids, not {quoted(given)}")
