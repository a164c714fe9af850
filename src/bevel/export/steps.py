"""Size expressions, and what is done with them, as lists of steps for `interpreter`.

A step is four int32s: an operation and its operands. Each value that a step computes gets the next
register, of 128 bits, since expressions are exact and a Slice may end at the largest int64. A real
is held as the bits of a float64. As data, steps take a fraction of the room of machine code.
"""

from __future__ import annotations

import math
import struct
from enum import IntEnum
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from bevel.dims import Dim, Expr
from bevel.dims.expr import post_order
from bevel.dims.real import STEPS
from bevel.errors import BevelError
from bevel.graph import Array, DType
from bevel.jit.values import F64, I64

STEP_WORDS = 4
_CONSTANT_BITS = 95
_ROUNDINGS = ("real.float64", "real.float32", "real.float16")


class Phase(IntEnum):
    """When a step runs: as early as it can, and again whenever what it reads may have changed."""

    CREATE = 0
    RESHAPE = 1
    PLACE = 2
    INVOKE = 3
    FINISH = 4


class Register(NamedTuple):
    """The result of the step at `position` among those of a phase that compute values."""

    phase: Phase
    position: int
    is_real: bool


class Operation(NamedTuple):
    """`dtype` is that of the memory which it reads or writes, or of the number that it rounds."""

    name: str
    dtype: DType | None = None


class Steps:
    """One variant's steps. `operations` numbers the operations, for all of a model's variants.

    `symbols` has the register of each symbol, which the caller must set before any use.
    """

    def __init__(self, operations: dict[Operation, int]) -> None:
        self.symbols: dict[str | Expr, Register] = {}
        self._operations = operations
        self._values: list[list[tuple[Any, ...]]] = [[] for _ in Phase]
        self._effects: list[list[tuple[Any, ...]]] = [[] for _ in Phase]
        self._made: dict[tuple[Any, ...], Register] = {}
        self._done: dict[Expr, Register] = {}
        self.handle = self._value(Operation("handle"))

    def of(self, x: Register | Dim | float) -> Register:
        """The register that holds a number or an expression."""
        if isinstance(x, Register):
            return x
        if isinstance(x, float):
            return self._constant(struct.unpack("q", struct.pack("d", x))[0], is_real=True)
        if not isinstance(x, Expr):
            return self._constant(int(x))
        if x not in self._done:
            for expr in post_order([x]):
                if expr not in self._done:
                    self._done[expr] = self._lower(expr)
        return self._done[x]

    def add(self, a: Register | Dim, b: Register | Dim) -> Register:
        return self._multiply_add(a, 1, b)

    def load(self, address: Register, offset: int, phase: Phase, dtype: DType = I64) -> Register:
        """An element, `offset` bytes on."""
        operation, is_real = Operation("load", dtype), dtype.kind == "f"
        return self._value(operation, address, offset, phase=phase, is_real=is_real)

    def word(self, index: int, phase: Phase) -> Register:
        """A word of the handle."""
        return self.load(self.handle, index * I64.itemsize, phase)

    def require(self, condition: Dim, message: int, phase: Phase) -> None:
        """Ends the phase, with the message at an offset of the data, if the condition is 0."""
        if isinstance(condition, Expr) or not condition:
            self._effect(Operation("require"), phase, self.of(condition), message)

    def set_word(
        self, index: int, x: Register | Dim, plus: int = 0, phase: Phase = Phase.CREATE
    ) -> Phase:
        """Sets a word of the handle to the int64 nearest `x + plus`, and says when that happens."""
        if isinstance(x, int):
            x, plus = 0, plus + x
        if abs(plus) >= 1 << 31:
            x, plus = self.add(x, plus), 0
        return self._effect(Operation("set"), phase, self.of(x), index, plus)

    def store(self, address: Register, offset: int, x: Dim | float, dtype: DType) -> Phase:
        """Writes an element, wrapped or rounded as NumPy would."""
        value = self.of(x)
        if dtype.kind not in "biu":
            value = self._real(value)
        return self._effect(Operation("store", dtype), Phase.CREATE, address, offset, value)

    def copy(self, target: Register, source: Register, size: Dim, phase: Phase) -> None:
        self._effect(Operation("copy"), phase, target, source, self.of(size))

    def encoded(self) -> list[tuple[Array, int]]:
        """For each phase: its steps, those for values first, and the register of the first."""
        firsts = np.cumsum([0, *map(len, self._values)]).tolist()

        def words(step: tuple[Any, ...]) -> list[int]:
            numbers = [firsts[x.phase] + x.position if isinstance(x, Register) else x for x in step]
            return numbers + [0] * (STEP_WORDS - len(step))

        return [
            (np.array([words(step) for step in values + effects], np.int32), first)
            for values, effects, first in zip(self._values, self._effects, firsts, strict=False)
        ]

    @property
    def register_count(self) -> int:
        return sum(map(len, self._values))

    def _lower(self, expr: Expr) -> Register:
        if expr.op == "symbol":
            return self.symbols.get(expr) or self.symbols[expr.args[0]]
        if expr.op == "sum":
            total = self.of(dict(expr.args).get((), 0))
            for monomial, coefficient in expr.args:
                if monomial:
                    term = reduce(self._multiply_add, map(self.of, monomial))
                    total = self._multiply_add(term, coefficient, total)
            return total
        args = list(map(self.of, expr.args))
        if expr.op == "product":
            return self._multiply_add(*args)
        if expr.op == "broadcast":
            return reduce(lambda a, b: self._value(Operation("where"), self.add(a, -1), a, b), args)
        if expr.op == "where" and (args[1].is_real or args[2].is_real):
            sides = map(self._real, args[1:])
            return self._value(Operation("where"), args[0], *sides, is_real=True)
        if expr.op not in STEPS:
            return self._value(Operation(expr.op), *args)
        if expr.op in _ROUNDINGS and not args[0].is_real:
            # By way of a float64, an integer would be rounded twice.
            args = [self._real(args[0], np.dtype(expr.op.removeprefix("real.")))]
        return self._value(
            Operation(expr.op), *map(self._real, args), is_real=expr.high == math.inf
        )

    def _real(self, x: Register, dtype: DType = F64) -> Register:
        return x if x.is_real else self._value(Operation("to real", dtype), x, is_real=True)

    def _multiply_add(
        self, a: Register | Dim, b: Register | Dim, c: Register | Dim = 0
    ) -> Register:
        return self._value(Operation("multiply and add"), *map(self.of, (a, b, c)))

    def _constant(self, number: int, is_real: bool = False) -> Register:
        if number.bit_length() > _CONSTANT_BITS:
            raise BevelError(f"the model computes with the size {number}, which is too large")
        parts = struct.unpack("<3i", number.to_bytes(12, "little", signed=True))
        return self._value(Operation("constant"), *parts, is_real=is_real)

    def _value(
        self,
        operation: Operation,
        *operands: Any,
        phase: Phase = Phase.CREATE,
        is_real: bool = False,
    ) -> Register:
        step, phase = self._step(operation, phase, operands)
        if (key := (step, phase, is_real)) not in self._made:
            self._made[key] = Register(phase, len(self._values[phase]), is_real)
            self._values[phase].append(step)
        return self._made[key]

    def _effect(self, operation: Operation, phase: Phase, *operands: Any) -> Phase:
        step, phase = self._step(operation, phase, operands)
        self._effects[phase].append(step)
        return phase

    def _step(
        self, operation: Operation, phase: Phase, operands: tuple[Any, ...]
    ) -> tuple[tuple[Any, ...], Phase]:
        number = self._operations.setdefault(operation, len(self._operations))
        phases = [x.phase for x in operands if isinstance(x, Register)]
        return (number, *operands), max([phase, *phases])
