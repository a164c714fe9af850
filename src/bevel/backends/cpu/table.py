"""A compiled partition, and running it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bevel.backends.known import KnownValues
from bevel.backends.protocol import Buffer, Compiled, KernelInfo, Launch
from bevel.backends.weights import Block
from bevel.dims import INT64_MAX, INT64_MIN, Evaluator, Sizes
from bevel.errors import BevelError
from bevel.graph import Array
from bevel.jit import commands
from bevel.jit.code import Code
from bevel.jit.commands import PAUSED, START, STATUS
from bevel.jit.cpython import Enter, runner_function
from bevel.jit.linking import Linker, link
from bevel.jit.pool import pool_address
from bevel.jit.target import Target
from bevel.lazy import lazy
from bevel.limits import ARENA_BYTES
from bevel.system.cores import most_threads
from bevel.system.draws import Draws
from bevel.system.memory import HUGE_PAGE, address_of, aligned_bytes


def as_word(number: int) -> int:
    """Sizes are checked before a run, so only a cost, or an empty tensor's stride, is cut short."""
    return min(max(number, INT64_MIN), INT64_MAX)


class Relocations(NamedTuple):
    """Words of the table, and for each, which of a list of numbers is added to it."""

    positions: Array
    sources: Array

    @staticmethod
    def of(pairs: Sequence[tuple[int, int]]) -> Relocations:
        return Relocations(*np.array(pairs, np.intp).reshape(-1, 2).T.copy())

    def apply(self, table: Array, numbers: Sequence[int]) -> None:
        try:
            array = np.array(numbers, np.int64)
        except OverflowError:
            array = np.array(list(map(as_word, numbers)), np.int64)
        table[self.positions] += array[self.sources]


class _Linked(NamedTuple):
    """A table with this process's addresses. `words` is its table, and then a run's context."""

    words: Array
    enter: Enter
    linker: Linker


@dataclass(eq=False, kw_only=True)
class CommandTable(Compiled):
    """A command table with gaps. It holds no address, so it can be stored and loaded again."""

    target: Target
    threads: int
    runner: Code
    tensor_count: int
    kernels: Sequence[KernelInfo]
    buffers: Sequence[Buffer]
    codes: Sequence[Code]
    complaints: Sequence[tuple[str, str]]
    starts: list[int]
    main: int
    template: Array
    evaluate: Evaluator
    varying: Relocations
    in_arena: Relocations
    in_weights: Relocations
    weights: Sequence[Block]
    in_draws: Relocations
    draws: Sequence[Draws]
    weight_bytes: int
    known: KnownValues
    known_count: int

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_linked"}

    @lazy
    def _linked(self) -> _Linked:
        (runner, *addresses), linker = link([self.runner, *self.codes])
        table = self.template.copy()
        table[self.starts[:-1]] = addresses
        self.in_weights.apply(table, [block.memory.ctypes.data for block in self.weights])
        self.in_draws.apply(table, [count.word.ctypes.data for count in self.draws])
        context = np.zeros(commands.FIRST_TENSOR + self.tensor_count + 1, np.int64)
        threads = min(self.threads, most_threads()) if self.threads > 1 else 1
        context[commands.END], context[commands.THREADS] = len(table), threads
        context[commands.POOL] = pool_address(threads, self.target) if threads > 1 else 0
        return _Linked(np.concatenate([table, context]), runner_function(runner), linker)

    def reshape(self, sizes: Sizes, offsets: Sequence[int]) -> Launch:
        words, numbers = self._linked.words.copy(), self.evaluate(sizes)
        self.varying.apply(words, numbers)
        self.in_arena.apply(words, offsets)
        launch = _Launch(self, words, self._linked.enter)
        if size := numbers.pop():
            if size > HUGE_PAGE:
                ARENA_BYTES.check(size, "the size in bytes of tensors that depend only on shapes")
            launch.state = state = aligned_bytes(size)
            launch.context[commands.STATE] = address_of(state)
            if self.known_count:
                starts = numbers[-self.known_count :]
                for start, array in zip(starts, self.known(sizes), strict=True):
                    state[start : start + array.nbytes] = array.reshape(-1).view(np.uint8)
        return launch.run

    def held_bytes(self, launch: Launch) -> int:
        state = launch.__self__.state  # type: ignore[attr-defined]
        return 0 if state is None else int(state.nbytes)

    def profile(self, launch: Launch, tensors: tuple[Any, ...]) -> Sequence[float]:
        context = launch.__self__.context  # type: ignore[attr-defined]
        nanoseconds = np.zeros(len(self.kernels), np.int64)
        context[commands.TIMES] = nanoseconds.ctypes.data
        try:
            launch(tensors)
        finally:
            context[commands.TIMES] = 0
        return list(nanoseconds / 1e9)


class _Launch:
    __slots__ = ("_address", "_enter", "_table", "context", "state")

    def __init__(self, compiled: CommandTable, words: Array, enter: Enter) -> None:
        table, length = address_of(words), len(compiled.template)
        self._table, self._enter = compiled, enter
        self._address = table + length * words.itemsize
        self.context = words.data[length:]
        self.context[commands.TABLE] = table
        self.state: Array | None = None

    def run(self, tensors: tuple[Any, ...]) -> None:
        context = self.context
        context[STATUS] = 0
        self._enter(self._address, tensors)
        while context[STATUS]:
            if context[STATUS] != PAUSED:
                raise self._failure()
            self._enter(self._address, tensors)
        context[START] = self._table.main

    def _failure(self) -> BevelError:
        table = self._table
        place, complaint = table.complaints[table.starts.index(self.context[commands.POSITION])]
        return BevelError(f"{place}: {complaint.replace('{}', str(self.context[commands.DETAIL]))}")
