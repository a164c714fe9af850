"""Running a decoder's steps on one sequence's buffers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bevel.errors import BevelError
from bevel.graph import Array
from bevel.program.decoder import MOST_NUMBERS, PAST, Decoder, Steady
from bevel.program.signature import spec_of
from bevel.runtime.binding import Binding
from bevel.runtime.compiled_model import CompiledModel
from bevel.runtime.executor import Executor
from bevel.system.memory import sparse_bytes

# Enough for the products to run at full speed, and few enough for a small arena.
_PIECE = 512
# The first variant is compiled for this past, as an empty one would make it a special case.
_USUAL_PAST = 7


class _Bound(NamedTuple):
    binding: Binding
    arrays: list[Array]
    sizes: dict[str, Any]
    steady: Steady | None


class Stepper:
    """Owns the cache, an arena, and the array into which each step writes its logits."""

    def __init__(self, model: CompiledModel, max_length: int) -> None:
        self._model, self._executor = model, Executor()
        self._numbers = np.zeros(MOST_NUMBERS, np.int64)
        self._token: _Bound | None = None
        self._targets: dict[int, Array] = {}
        self.decoder: Decoder = model.decoder()
        capacity = max(max_length, _USUAL_PAST + 3)
        self._buffers = []
        for dtype, dims in self.decoder.buffers:
            shape = [capacity if size is None else size for size in dims]
            memory = sparse_bytes(math.prod(shape) * dtype.itemsize)
            self._buffers.append(memory.view(dtype).reshape(shape))
        if not self.decoder.vocabulary:
            with model.context.compiling():
                self._try_decoder()
        self._targets = {0: np.empty(self.decoder.vocabulary, np.float32)}
        model.keep_new_variants()

    def run(self, tokens: Sequence[int], past: int) -> Array:
        """Computes tokens after `past` others. The logits hold until the next call."""
        piece = self.decoder.most_tokens
        for start in range(0, len(tokens), piece):
            logits = self._step(tokens[start : start + piece], past + start)
        self._model.keep_new_variants()
        return logits

    def _step(self, tokens: Sequence[int], past: int) -> Array:
        bound = self._token if len(tokens) == 1 else None
        if bound is not None:
            bound.sizes[PAST] = past
        if bound is None or bound.steady is None or not all(bound.steady.guards(bound.sizes)):
            bound = self._bind(tokens, past)
            self._token = bound if len(tokens) == 1 else self._token
        bound.arrays[0][:] = tokens
        if bound.steady is not None:
            numbers = bound.steady.numbers(bound.sizes)
            self._numbers[: len(numbers)] = numbers
        logits: Array = self._executor.run(bound.binding, bound.arrays, self._targets)[0]
        return logits

    def _bind(self, tokens: Sequence[int], past: int) -> _Bound:
        history = np.empty((past, 0), np.int64)
        arrays = [np.array(tokens, np.int64), history, self._numbers, *self._buffers]
        variant, sizes = self.decoder.variant_for(list(map(spec_of, arrays)), {})
        steady = None if variant.signature.reads else self.decoder.steady.get(variant)
        return _Bound(Binding(variant, sizes, arrays), arrays, dict(sizes), steady)

    def _try_decoder(self) -> None:
        self.decoder.most_tokens = _PIECE if self._takes_several_tokens() else 1
        self.decoder.vocabulary = self._step([0], _USUAL_PAST).size

    def _takes_several_tokens(self) -> bool:
        """A model that was traced on a single token may mistreat more, or refuse them."""
        try:
            is_causal = self._bind([0, 0, 0], _USUAL_PAST).steady is not None
            together = self._rows_after([0, 0, 0])
            others = together if is_causal else self._rows_after([0, 1, 1])
        except BevelError:
            return False
        sees_later_tokens = any(a[0] != b[0] for a, b in zip(together, others, strict=True))
        pairs = zip(together, self._rows_after([0], [0], [0]), strict=True)
        shares_a_position = any(a[0] == a[1] and b[0] != b[1] for a, b in pairs)
        return not sees_later_tokens and not shares_a_position

    def _rows_after(self, *steps: list[int]) -> list[list[bytes]]:
        """The first two rows that some steps add to each buffer."""
        for done, tokens in enumerate(steps):
            self._step(tokens, _USUAL_PAST + done)
        axes = (buffer.shape.index(None) for buffer in self.decoder.buffers)
        return [
            [memory.take(_USUAL_PAST + row, axis).tobytes() for row in (0, 1)]
            for memory, axis in zip(self._buffers, axes, strict=True)
        ]
