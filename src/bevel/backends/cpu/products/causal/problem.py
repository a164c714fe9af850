"""What the kernels of `bevel.CausalAttention` share: their arguments, and the softmax's steps.

Both keep a running maximum and sum for each query, and so take the keys a block at a time.
"""

from typing import Any, NamedTuple

from bevel.backends.tensor import Tensor
from bevel.jit.commands import Command
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Index, Pointer
from bevel.jit.values import Vec, at_least, at_most, clamp
from bevel.jit.vector_math import tanh


class Strided(NamedTuple):
    first: Any
    strides: Any

    @staticmethod
    def of(x: Tensor | None) -> Any:
        return x and Strided(x, x.strides[:3])

    def at(self, k: Kernel, *place: Index) -> Pointer:
        pointer: Pointer = self.first + k.dot(place, self.strides[: len(place)])
        return pointer


class Heads(NamedTuple):
    """`group` heads of queries read each of `shared` heads of keys."""

    shared: int
    group: int
    width: int
    value_width: int


class Problem(NamedTuple):
    """`room` is the most keys that a sequence may have. Without a window, that is `window` too."""

    out: Strided
    queries: Strided
    keys: Strided
    values: Strided
    starts: Strided
    ends: Strided
    bias: Strided | None
    sinks: Strided | None
    length: Any
    room: Any
    window: Any
    scale: Any
    softcap: Any

    def span(self, k: Command, batch: Vec) -> tuple[Vec, Vec]:
        """A sequence's first new position, and its length."""
        end = self.ends.at(k, batch)[0]
        k.check((end > 0) & (end <= self.room), end)
        return clamp(self.starts.at(k, batch)[0], 0, end), end

    def seen(self, position: Vec, end: Vec) -> tuple[Vec, Vec]:
        """The first key that the query at a position sees, and the one after its last."""
        stop = at_most(position + 1, end)
        return at_least(stop - self.window, 0), stop

    def capped(self, scores: Vec) -> Vec:
        return scores if self.softcap is None else tanh(scores / self.softcap) * self.softcap


def largest_divisor(number: int, most: int) -> int:
    return next(n for n in range(most, 0, -1) if number % n == 0)
