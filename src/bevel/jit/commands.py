"""A list of kernel calls as a table of words, and the native loop that runs it.

A command is a header and then its arguments. A scalar is one word; a pointer is three: a slot of
the context that holds a base address, a byte offset, and the bytes between threads' copies. So a
table serves any arrays of the right shapes, and a run takes one call from Python.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import lru_cache
from typing import Any

from bevel.jit.code import Code, compile_function
from bevel.jit.kernel import Kernel, PointerTo, map_arguments
from bevel.jit.memory import Index, Pointer
from bevel.jit.pool import run_job
from bevel.jit.system import nanoseconds
from bevel.jit.target import Target
from bevel.jit.values import F64, I32, I64, DType, Vec, at_least, at_most, select

# A command's header. NEXT and JUMP are positions in the table, and COST is cycles an item.
FUNCTION, ITEMS, COST, NEXT, JUMP, NUMBER, HEADER_WORDS = range(7)

# The context of a run. After STATUS is set, POSITION is the command to resume at or that failed.
STATUS, DETAIL, JUMPING, POSITION, DONE_ITEMS, START, END, TABLE, POOL, TIMES = range(10)
THREADS, ABSOLUTE, STATE, FIRST_TENSOR = range(10, 14)
FINISHED, PAUSED, FAILED = range(3)

# Less work than this does not pay for one more thread.
_THREAD_CYCLES = 12_000
# The loop returns to Python about this often, so that Ctrl-C is heard.
_SLICE_CYCLES = 100_000_000
_COMMAND_CYCLES = 200
_FLUSH_BITS = 0x8040


class Command(Kernel):
    """A kernel that the table calls, perhaps many times and on many threads, to do some items.

    What it computes must not depend on how the items are shared out.
    """

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._words, self._context = (
            Pointer(self.function, self.function.parameter("ptr"), I64) for _ in range(2)
        )
        self.begin, self.end, self._thread = (
            Vec(self.function, self.function.parameter("i64"), I64) for _ in range(3)
        )
        self._read = 0
        self._saved_mode: Pointer | None = None

    def items(self) -> Iterator[Vec]:
        return self.range(self.begin, self.end)

    def positions(self, sizes: Sequence[Index]) -> Iterator[list[Vec]]:
        """The items as places in a row-major box. Counting on takes no divisions."""
        digits = [self.variable(digit) for digit in self.unravel(self.begin, sizes)]
        for _ in self.items():
            yield self.count_on(digits, sizes) if sizes else []

    def flush_subnormals(self) -> None:
        """Takes floats below 1.2e-38 for zero until the kernel returns.

        Multiplying them is a hundred times slower on many x86 processors.
        """
        if self.target.is_x86:
            self._saved_mode, mode = self.stack(1, I32), self.stack(1, I32)
            self.function.external("void", "llvm.x86.sse.stmxcsr", [("ptr", self._saved_mode.ref)])
            mode[0] = self._saved_mode[0] | _FLUSH_BITS
            self._set_mode(mode)

    def stop(self) -> None:
        if self._saved_mode is not None:
            self._set_mode(self._saved_mode)
        super().stop()

    def _set_mode(self, mode: Pointer) -> None:
        self.function.external("void", "llvm.x86.sse.ldmxcsr", [("ptr", mode.ref)])

    def check(self, condition: Vec, detail: Index = 0) -> None:
        """Ends the run with the command's complaint unless the condition holds."""
        with self.when(~condition):
            self._context[DETAIL] = self.constant(detail).to(I64)
            self._context[STATUS] = FAILED
            self.stop()

    def jump_if(self, condition: Vec) -> None:
        """Goes on at the command's label rather than with the next command."""
        self._context[JUMPING] = condition.to(I64)

    def argument(self, kind: PointerTo | DType) -> Pointer | Vec:
        words = self._words + self._read
        if isinstance(kind, PointerTo):
            self._read += 3
            address = self._context[words[0]] + words[1] + words[2] * self._thread
            return Pointer.at(address, kind.dtype)
        self._read += 1
        return words[0] if kind == I64 else words[0].bitcast(F64).to(kind)


@lru_cache(maxsize=4096)
def compile_command(
    kernel: Callable[..., None],
    signature: tuple[Any, ...],
    static: tuple[tuple[str, Hashable], ...],
    target: Target,
) -> Code:
    k = Command(target)
    kernel(k, *map_arguments(k.argument, signature), **dict(static))
    k.stop()
    return compile_function(k.function, kernel.__name__)


def run_table(k: Kernel, context: Pointer) -> None:
    """The context already has the address of each tensor."""
    table, times = Pointer.at(context[TABLE], I64), context[TIMES]
    resuming = context[STATUS] == PAUSED
    position = k.variable(select(resuming, context[POSITION], context[START]))
    done = k.variable(select(resuming, context[DONE_ITEMS], 0))
    context[STATUS] = FINISHED
    spent, clock = k.variable(0), k.variable(0)
    with k.repeat_while(lambda: position.value < context[END]):
        command = table + position.value
        context[POSITION] = position.value
        with k.when(spent.value > _SLICE_CYCLES):
            context[STATUS], context[DONE_ITEMS] = PAUSED, done.value
            k.stop()
        with k.when(times != 0):
            clock.value = nanoseconds(k)
        items, cost = command[ITEMS], at_most(at_least(command[COST], 1), _SLICE_CYCLES)
        end = k.variable(items)
        with k.when(at_most(items, _SLICE_CYCLES) * cost > _SLICE_CYCLES):
            # A slice is so much work for each thread, in whole items.
            each = k.constant(_SLICE_CYCLES) // cost
            end.value = at_most(items, done.value + each * context[THREADS])
        cycles = (end.value - done.value) * cost
        _dispatch(k, command, context, done.value, end.value, cycles)
        with k.when(context[STATUS] == FAILED):
            k.stop()
        with k.when(times != 0):
            total = Pointer.at(times, I64) + command[NUMBER]
            total[0] = total[0] + nanoseconds(k) - clock.value
        spent.value = spent.value + cycles + _COMMAND_CYCLES
        done.value = end.value
        with k.when(end.value >= items):
            position.value = select(context[JUMPING] != 0, command[JUMP], command[NEXT])
            context[JUMPING], done.value = 0, 0


def _dispatch(
    k: Kernel, command: Pointer, context: Pointer, begin: Vec, end: Vec, cycles: Vec
) -> None:
    call = (command[FUNCTION], command + HEADER_WORDS, context, begin, end)
    team = at_most(end - begin, cycles // _THREAD_CYCLES)
    shared = (context[POOL] != 0) & (team > 1)
    with k.when(shared):
        k.call(run_job, Pointer.at(context[POOL], I64), team, *call)
    with k.when(~shared & (begin < end)):
        k.call_address(*call, 0)
