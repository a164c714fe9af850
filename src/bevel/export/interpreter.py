"""The generated routine that runs `steps`. It has only the operations that a model uses."""

from __future__ import annotations

import operator
from collections.abc import Callable

from bevel.backends.cpu.kernels.conversions import convert
from bevel.dims import INT64_MAX, INT64_MIN
from bevel.export.steps import STEP_WORDS, Operation
from bevel.jit.halves import F16
from bevel.jit.kernel import Kernel
from bevel.jit.libm import libm
from bevel.jit.memory import Pointer
from bevel.jit.values import (
    F32,
    F64,
    I32,
    I64,
    I128,
    U8,
    U32,
    U64,
    Vec,
    at_least,
    at_most,
    clamp,
    intrinsic,
    maximum,
    minimum,
    select,
)

# The words that describe a phase: where its steps are in the data, how many there are, and the
# register of the first. Those that give values come first.
STEPS_AT, STEP_COUNT, FIRST_REGISTER, PHASE_WORDS = range(4)

_EFFECTS = ("require", "set", "store", "copy")
_MOST_VALUE = 2.0**120
_MOST_FLOAT16 = 65504.0


def _as_float16(x: Vec) -> Vec:
    """Adding a number whose last bit is worth that of the float16 does the rounding."""
    power = clamp((x.bitcast(U64) & 0x7FF << 52).bitcast(F64), 2.0**-14, 2.0**16)
    rounder = power * 2.0**42
    size = abs(x) + rounder - rounder
    return intrinsic("copysign", select(size > _MOST_FLOAT16, float("inf"), size), x)


_REAL: dict[str, Callable[[Vec, Vec], Vec]] = {
    "float64": lambda x, _: x,
    "float32": lambda x, _: x.to(F32).to(F64),
    "float16": lambda x, _: _as_float16(x),
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "pow": lambda x, y: libm("pow", x, y),
    "min": minimum,
    "max": maximum,
    "abs": lambda x, _: abs(x),
    "sqrt": lambda x, _: intrinsic("sqrt", x),
    "floor": lambda x, _: intrinsic("floor", x),
    "ceil": lambda x, _: intrinsic("ceil", x),
    "round": lambda x, _: intrinsic("rint", x),
    "trunc": lambda x, _: select(abs(x) < 2.0**63, x.to(I64), INT64_MIN),
    "less": operator.lt,
    "equal": operator.eq,
    "same": lambda x, y: (x == y) | (x != x) & (y != y),
}
_INTEGER: dict[str, Callable[[Vec, Vec], Vec]] = {
    "min": at_most,
    "max": at_least,
    "nonnegative": lambda x, _: x >= 0,
    "zero": lambda x, _: x == 0,
}


def run_phase(
    k: Kernel,
    handle: Pointer,
    data: Pointer,
    phase: Pointer,
    registers: Pointer,
    fault: Pointer,
    *,
    operations: tuple[Operation, ...],
    too_large: int,
) -> None:
    """Leaves at `fault` the offset of a message, or 0. `too_large` is that for an overflow."""
    machine = _Machine(k, handle, registers.cast(I128), fault, too_large)
    steps, first = (data + phase[STEPS_AT]).cast(I32), phase[FIRST_REGISTER]
    fault[0] = 0
    for index in k.range(phase[STEP_COUNT]):
        step = steps + index * STEP_WORDS
        operands = [step[word] for word in range(1, STEP_WORDS)]
        for number in k.cases(step[0], range(len(operations))):
            operation = operations[number]
            if operation.name in _EFFECTS:
                machine.perform(operation, *operands)
            else:
                value = machine.compute(operation, *operands)
                bits = value.to(F64).bitcast(I64) if value.is_float else value
                machine.registers[first + index] = bits.to(I128)


class _Machine:
    def __init__(
        self, k: Kernel, handle: Pointer, registers: Pointer, fault: Pointer, too_large: int
    ) -> None:
        self.registers = registers
        self._k, self._handle, self._fault, self._too_large = k, handle, fault, too_large

    def compute(self, operation: Operation, a: Vec, b: Vec, c: Vec) -> Vec:
        """An operand that the operation lacks is 0, which is also a register."""
        (name, dtype), r = operation, self.registers
        if name == "handle":
            return self._handle.address
        if name == "constant":
            return a.to(U32).to(I128) | b.to(U32).to(I128) << 32 | c.to(I128) << 64
        if name == "load" and dtype is not None:
            element = (self._address(a) + b).cast(dtype)[0]
            return convert(element, F32) if dtype == F16 else element
        if name == "multiply and add":
            reach = _magnitude(r[a]) * _magnitude(r[b]) + _magnitude(r[c])
            self._require(reach < _MOST_VALUE, self._too_large)
            return r[a] * r[b] + r[c]
        if name == "where":
            return select(r[a] != 0, r[b], r[c])
        if name == "to real":
            size = self._narrowed(r[a]).to(F32 if dtype == F32 else F64)
            return select(r[a] < 0, -size, size)
        if name in _INTEGER:
            return _INTEGER[name](r[a], r[b])
        if name.startswith("real."):
            return _REAL[name.removeprefix("real.")](self._real(a), self._real(b))
        return self._divide(name, r[a], r[b])

    def perform(self, operation: Operation, a: Vec, b: Vec, c: Vec) -> None:
        (name, dtype), r = operation, self.registers
        if name == "require":
            self._require(r[a] != 0, b.to(I64))
        elif name == "set":
            self._handle[b] = clamp(r[a] + c.to(I128), INT64_MIN, INT64_MAX).to(I64)
        elif name == "store" and dtype is not None:
            element = r[c].to(dtype) if dtype.kind in "biu" else convert(self._real(c), dtype)
            (self._address(a) + b).cast(dtype)[0] = element
        else:
            self._k.copy(self._address(a), self._address(b), r[c].to(I64))

    def _divide(self, name: str, x: Vec, y: Vec) -> Vec:
        """A zero divisor counts as one, as in `dims.Evaluator`."""
        y = select(y == 0, 1, y)
        size = (self._narrowed(x) // self._narrowed(y)).to(I128)
        quotient = select(x ^ y < 0, -size, size)
        if name == "truncdiv":
            return quotient
        floor = quotient - ((quotient * y != x) & (x ^ y < 0)).to(I128)
        return {"floordiv": floor, "mod": x - floor * y}[name]

    def _narrowed(self, x: Vec) -> Vec:
        """Its size as a uint64, since a wider division would need a compiler's own library."""
        self._require(abs(x) >> 64 == 0, self._too_large)
        return abs(x).to(U64)

    def _require(self, condition: Vec, message: Vec | int) -> None:
        with self._k.when(~condition):
            self._fault[0] = message
            self._k.stop()

    def _address(self, register: Vec) -> Pointer:
        return Pointer.at(self.registers[register].to(I64), U8)

    def _real(self, register: Vec) -> Vec:
        return self.registers[register].to(I64).bitcast(F64)


def _magnitude(x: Vec) -> Vec:
    size = abs(x)
    return (size >> 64).to(I64).to(F64) * 2.0**64 + size.to(U64).to(F64)
