"""Range, and random numbers.

A random element is a hash of its position and a key, so threads share the work without changing it.
Each draw has a new key: from the node's `seed` and the count of its draws, or else from the system.
"""

from collections.abc import Iterator

import numpy as np

from bevel.backends.cpu.registry import FLOATS, NUMBERS, emitter
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Storage, Tensor
from bevel.dims import ceil_div, minimum
from bevel.graph import Node
from bevel.jit import atomics
from bevel.jit.commands import Command
from bevel.jit.memory import Chunk, Pointer
from bevel.jit.system import fill_with_entropy
from bevel.jit.values import F32, I32, I64, U32, Vec, at_most, fma, intrinsic
from bevel.jit.vector_math import log
from bevel.jit.wide_math import sine_of_turns
from bevel.system.draws import DRAWS, Draws

_BLOCK = 4096
_KEY_WORDS = 4


def _chunks(k: Command, count: Vec) -> Iterator[Chunk]:
    first = k.begin * _BLOCK
    for chunk in k.chunks(at_most(k.end * _BLOCK, count) - first):
        yield Chunk(first + chunk.start, chunk.lanes, chunk.mask)


@emitter("Range", dtypes=NUMBERS)
def range_(s: Schedule, start: Tensor, _limit: Tensor, delta: Tensor, *, node: Node) -> Tensor:
    out = s.allocate(start.dtype, node.output.shape)
    items, cost = ceil_div(out.size, _BLOCK), minimum(out.size, _BLOCK) // 2
    s.launch(_range, out, out.size, start, delta, items=items, cost=cost)
    return out


def _range(k: Command, out: Pointer, count: Vec, start: Pointer, delta: Pointer) -> None:
    first, step = start[0], delta[0]
    for chunk in _chunks(k, count):
        chunk.store(out, chunk.positions.to(out.dtype) * step + first)


@emitter(
    *(f"Random{kind}{like}" for kind in ("Normal", "Uniform") for like in ("", "Like")),
    check=lambda node: None if node.output.dtype in FLOATS else "its kernel gives only full floats",
)
def random(s: Schedule, *_: Tensor, node: Node, seed: float | None = None) -> Tensor:
    out, given = s.allocate(node.output.dtype, node.output.shape), node.attributes.get
    key = s.allocate(U32, (_KEY_WORDS,))
    if seed is None:
        s.launch(_new_key, key, items=1, cost=2000, complaint="the system gives no random bytes")
    else:
        entropy = int(np.float64(seed).view(np.uint64))
        words = s.shared(np.random.SeedSequence(entropy).generate_state(_KEY_WORDS))
        count = Storage("", I64.itemsize, draws=node.meta.get(DRAWS) or Draws())
        s.launch(_next_key, key, words, Tensor(count, I64, (), ()), items=1, cost=50)
    normal = "Normal" in node.op
    offset = given("mean", 0) if normal else given("low", 0)
    scale = given("scale", 1) if normal else given("high", 1) - offset
    items, cost = ceil_div(out.size, _BLOCK), minimum(out.size, _BLOCK) * 4
    arguments = (out, out.size, key, float(scale), float(offset))
    s.launch(_random, *arguments, items=items, cost=cost, normal=normal)
    return out


def _new_key(k: Command, key: Pointer) -> None:
    k.check(fill_with_entropy(k, key, _KEY_WORDS))


def _next_key(k: Command, key: Pointer, seed: Pointer, draws: Pointer) -> None:
    number = atomics.add(draws, 1)
    key.store(_mixed(_mixed(seed.load(_KEY_WORDS) ^ number.to(U32)) + (number >> 32).to(U32)))


def _mixed(x: Vec) -> Vec:
    """The last step of MurmurHash3, in which every bit changes half the others."""
    x = (x ^ x >> 16) * 0x85EBCA6B
    x = (x ^ x >> 13) * 0xC2B2AE35
    return x ^ x >> 16


def _uniform(chunk: Chunk, key: Pointer) -> Vec:
    """From 0 up to but not 1. It uses two words of the key."""
    bits = _mixed(_mixed(chunk.positions.to(U32) ^ key[0]) + key[1] + (chunk.start >> 32).to(U32))
    return (bits >> 8).to(I32).to(F32) * 2.0**-24


def _random(
    k: Command, out: Pointer, count: Vec, key: Pointer, scale: Vec, offset: Vec, *, normal: bool
) -> None:
    """Normal numbers come from two uniform ones, by Box and Muller's method."""
    for chunk in _chunks(k, count):
        value = _uniform(chunk, key)
        if normal:
            value = intrinsic("sqrt", -2 * log(1 - value)) * sine_of_turns(_uniform(chunk, key + 2))
        chunk.store(out, fma(value, scale, offset).to(out.dtype))
