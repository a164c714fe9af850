"""Lays a schedule out as a command table, and gives every storage a place and a lifetime."""

import struct
from collections.abc import Sequence

import numpy as np

from bevel.backends.cpu.schedule import Call, Schedule
from bevel.backends.cpu.table import CommandTable, Relocations, as_word
from bevel.backends.known import KnownValues
from bevel.backends.protocol import Buffer
from bevel.backends.tensor import Storage, Tensor
from bevel.backends.weights import Block
from bevel.dims import Dim, Evaluator, Expr, ceil_div
from bevel.jit import commands
from bevel.jit.cpython import compile_runner
from bevel.system.draws import Draws


def assemble(schedule: Schedule) -> CommandTable:
    # What depends on shapes alone goes first, and only a launch's first run starts there.
    calls = sorted(schedule.calls, key=lambda call: not call.info.once_per_shape)
    prologue = sum(call.info.once_per_shape for call in calls)
    jumps = {
        index: prologue + sum(not c.info.once_per_shape for c in schedule.calls[: call.jump.before])
        for index, call in enumerate(calls)
        if call.jump is not None
    }
    lives = _lifetimes(calls, jumps)
    places = _Places(lives, prologue, schedule)
    lengths = [
        commands.HEADER_WORDS + sum(3 if isinstance(a, Tensor) else 1 for a in call.arguments)
        for call in calls
    ]
    starts = [0, *np.cumsum(lengths).tolist()]
    words: list[Dim] = []
    for index, call in enumerate(calls):
        words += [0, call.items, call.cost, starts[index + 1], starts[jumps.get(index, 0)], index]
        for argument in call.arguments:
            if isinstance(argument, Tensor):
                words += places.pointer(argument, len(words) + 1)
            elif isinstance(argument, float):
                words += struct.unpack("q", struct.pack("d", argument))
            else:
                words.append(argument)
    varying = {word: None for word in words if isinstance(word, Expr)}
    numbers = {word: number for number, word in enumerate(varying)}
    return CommandTable(
        target=schedule.target,
        threads=schedule.options.threads,
        runner=compile_runner(schedule.target),
        tensor_count=schedule.tensor_count,
        kernels=[call.info for call in calls],
        buffers=places.buffers,
        codes=[call.code for call in calls],
        complaints=[call.complaint for call in calls],
        starts=starts,
        main=starts[prologue],
        template=np.array([0 if isinstance(w, Expr) else as_word(w) for w in words], np.int64),
        evaluate=Evaluator([*varying, *places.known_offsets, places.state_size]),
        varying=Relocations.of(
            [(i, numbers[w]) for i, w in enumerate(words) if isinstance(w, Expr)]
        ),
        in_arena=Relocations.of(places.in_arena),
        in_weights=Relocations.of(places.in_weights),
        weights=list(places.blocks),
        in_draws=Relocations.of([(at, i) for i, at in enumerate(places.draws)]),
        draws=list(places.draws.values()),
        weight_bytes=places.weight_bytes,
        known=KnownValues(s.known for s in lives if s.known is not None),
        known_count=len(places.known_offsets),
    )


def _lifetimes(calls: Sequence[Call], jumps: dict[int, int]) -> dict[Storage, tuple[int, int]]:
    lives: dict[Storage, tuple[int, int]] = {}
    for index, call in enumerate(calls):
        for argument in call.arguments:
            if isinstance(argument, Tensor):
                lives[argument.storage] = (lives.get(argument.storage, (index,))[0], index)
    # What enters a loop from before it must last for every trip.
    for end, start in sorted(jumps.items()):
        for storage, (first, last) in lives.items():
            if first < start <= last < end:
                lives[storage] = (first, end)
    return lives


class _Places:
    """Where each storage lies: among the weights, in a launch's own state, or in the arena."""

    def __init__(
        self, lives: dict[Storage, tuple[int, int]], prologue: int, schedule: Schedule
    ) -> None:
        self.buffers: list[Buffer] = []
        self.known_offsets: list[Dim] = []
        self.state_size: Dim = 0
        self.in_arena: list[tuple[int, int]] = []
        self.in_weights: list[tuple[int, int]] = []
        self.draws: dict[int, Draws] = {}
        self._arena_slot = commands.FIRST_TENSOR + schedule.tensor_count
        self._buffer: dict[Storage, int] = {}
        self._state: dict[Storage, Dim] = {}
        self._weight = schedule.constants.finish()
        self.blocks: dict[Block, int] = {}
        sizes = {at: s.array.nbytes for s, at in self._weight.items() if s.array is not None}
        self.weight_bytes = sum(sizes.values())
        for storage, (first, last) in lives.items():
            if storage.array is not None or storage.slot is not None or storage.draws:
                continue
            if storage.known is not None or first < prologue <= last:
                self._state[storage] = self.state_size
                self.known_offsets += [self.state_size] * (storage.known is not None)
                self.state_size += ceil_div(storage.size, 64) * 64
            else:
                self._buffer[storage] = len(self.buffers)
                size = storage.size * (schedule.threads if storage.per_thread else 1)
                self.buffers.append(Buffer(storage.name, size, first, last))

    def pointer(self, tensor: Tensor, position: int) -> list[Dim]:
        """A pointer's three words. Its offset, at `position`, may be added to later."""
        storage, offset = tensor.storage, tensor.offset * tensor.dtype.itemsize
        if storage in self._weight:
            block, start = self._weight[storage]
            self.in_weights.append((position, self.blocks.setdefault(block, len(self.blocks))))
            return [commands.ABSOLUTE, start + offset, 0]
        if storage.draws:
            self.draws[position] = storage.draws
            return [commands.ABSOLUTE, offset, 0]
        if storage in self._state:
            return [commands.STATE, self._state[storage] + offset, 0]
        if storage.slot is not None:
            return [storage.slot, offset, 0]
        self.in_arena.append((position, self._buffer[storage]))
        return [self._arena_slot, offset, storage.size if storage.per_thread else 0]
