"""Typed scalars and vectors, with Python's operators. Each operation emits its instruction."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from bevel.jit.function import Function

DType: TypeAlias = np.dtype[Any]
Operand: TypeAlias = "Vec | int | float"

BOOL, U8, I8, U16, I16, U32, I32, U64, I64, F32, F64 = (
    np.dtype(code) for code in ("?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8")
)
# NumPy has no such integer, so its sixteen plain bytes stand for one.
I128 = np.dtype("V16")
_FLOATS = frozenset({F32, F64})


@cache
def element_type(dtype: DType) -> str:
    """Any other type, float16 included, is carried as its bits."""
    if dtype == BOOL:
        return "i1"
    return "float" if dtype == F32 else "double" if dtype == F64 else f"i{8 * dtype.itemsize}"


@cache
def llvm_type(dtype: DType, lanes: int) -> str:
    return element_type(dtype) if lanes == 1 else f"<{lanes} x {element_type(dtype)}>"


@cache
def mangled(dtype: DType, lanes: int) -> str:
    element = {"float": "f32", "double": "f64"}.get(element_type(dtype), element_type(dtype))
    return element if lanes == 1 else f"v{lanes}{element}"


def _literal(number: Any, dtype: DType) -> str:
    if (element := element_type(dtype)) in ("float", "double"):
        with np.errstate(over="ignore"):
            return "0x" + struct.pack(">d", float(dtype.type(number))).hex().upper()
    if element == "i1":
        return "true" if number else "false"
    half = 1 << (8 * dtype.itemsize - 1)
    return str((int(number) + half) % (2 * half) - half)


def constant(function: Function, numbers: Any, dtype: DType, lanes: int = 1) -> Vec:
    """One number in every lane, or a sequence with a number for each."""
    element = element_type(dtype)
    if type(numbers) is not int and isinstance(numbers, Sequence):
        items = ", ".join(f"{element} {_literal(number, dtype)}" for number in numbers)
        return Vec(function, f"<{items}>", dtype, len(numbers))
    literal = _literal(numbers, dtype)
    return Vec(function, literal if lanes == 1 else f"splat ({element} {literal})", dtype, lanes)


class Vec:
    """`lanes` elements of one type; a scalar has one lane, and spreads to meet a vector.

    Operands must have the same dtype, and Python numbers take it. On integers `//` and `%`
    truncate, as C's do, and the divisor must not be zero. Comparisons but `!=` are false on NaN.
    """

    __slots__ = ("dtype", "function", "lanes", "ref", "type")

    def __init__(self, function: Function, ref: str, dtype: DType, lanes: int = 1) -> None:
        self.function = function
        self.ref = ref
        self.dtype = dtype
        self.lanes = lanes
        self.type = llvm_type(dtype, lanes)

    @property
    def typed(self) -> str:
        return f"{self.type} {self.ref}"

    @property
    def is_float(self) -> bool:
        return self.dtype in _FLOATS

    @property
    def is_signed(self) -> bool:
        return self.dtype.kind == "i" or self.dtype is I128

    def derived(self, instruction: str, dtype: DType | None = None, lanes: int = 0) -> Vec:
        dtype = self.dtype if dtype is None else dtype
        return Vec(self.function, self.function.emit(instruction), dtype, lanes or self.lanes)

    def like(self, number: Any) -> Vec:
        return constant(self.function, number, self.dtype, self.lanes)

    def splat(self, lanes: int) -> Vec:
        if self.lanes == lanes:
            return self
        assert self.lanes == 1, f"cannot spread {self.lanes} lanes over {lanes}"
        empty = Vec(self.function, "poison", self.dtype, lanes)
        return empty.with_lane(0, self).shuffle([0] * lanes)

    def repeat(self, lanes: int) -> Vec:
        """These lanes again and again."""
        if self.lanes == 1:
            return self.splat(lanes)
        return self.shuffle([i % self.lanes for i in range(lanes)])

    def lane(self, index: int | Vec) -> Vec:
        position = index.typed if isinstance(index, Vec) else f"i64 {index}"
        return self.derived(f"extractelement {self.typed}, {position}", lanes=1)

    def with_lane(self, index: int, scalar: Vec) -> Vec:
        return self.derived(f"insertelement {self.typed}, {scalar.typed}, i64 {index}")

    def shuffle(self, indices: Sequence[int], other: Vec | None = None) -> Vec:
        """Picks lanes of this vector followed by `other`."""
        second = other.typed if other is not None else f"{self.type} poison"
        mask = f"<{len(indices)} x i32> <i32 {', i32 '.join(map(str, indices))}>"
        return self.derived(f"shufflevector {self.typed}, {second}, {mask}", lanes=len(indices))

    def bitcast(self, dtype: DType) -> Vec:
        """The same bits as another type, in as many lanes as they fill."""
        lanes = self.lanes * self.dtype.itemsize // dtype.itemsize
        return self.derived(f"bitcast {self.typed} to {llvm_type(dtype, lanes)}", dtype, lanes)

    def to(self, dtype: DType) -> Vec:
        """Converts as C does. A float outside the integer's range gives some number."""
        if dtype is self.dtype or dtype == self.dtype:
            return self
        if dtype == BOOL:
            return self != 0
        wider = self.dtype == BOOL or dtype.itemsize > self.dtype.itemsize
        if dtype in (F32, F64):
            to_float = "sitofp" if self.is_signed else "uitofp"
            opcode = ("fpext" if wider else "fptrunc") if self.is_float else to_float
        elif self.is_float:
            opcode = "fptosi" if dtype.kind == "i" else "fptoui"
        elif wider:
            opcode = "sext" if self.is_signed else "zext"
        else:
            opcode = "trunc" if dtype.itemsize < self.dtype.itemsize else "bitcast"
        result = self.derived(f"{opcode} {self.typed} to {llvm_type(dtype, self.lanes)}", dtype)
        return result.derived(f"freeze {result.typed}") if opcode.startswith("fpto") else result

    def _binary(self, a: Operand, b: Operand, opcodes: str, dtype: DType | None = None) -> Vec:
        """`opcodes` are those for floats, signed and unsigned integers."""
        x, y = unify(a, b)
        opcode = opcodes.split(",")[0 if x.is_float else 1 if x.is_signed else 2]
        assert opcode, f"no such operation on {x.dtype}"
        return x.derived(f"{opcode} {x.typed}, {y.ref}", dtype)

    def __add__(self, other: Operand) -> Vec:
        return self._binary(self, other, "fadd,add,add")

    def __sub__(self, other: Operand) -> Vec:
        return self._binary(self, other, "fsub,sub,sub")

    def __rsub__(self, other: Operand) -> Vec:
        return self._binary(other, self, "fsub,sub,sub")

    def __mul__(self, other: Operand) -> Vec:
        return self._binary(self, other, "fmul,mul,mul")

    def __truediv__(self, other: Operand) -> Vec:
        return self._binary(self, other, "fdiv,,")

    def __rtruediv__(self, other: Operand) -> Vec:
        return self._binary(other, self, "fdiv,,")

    def __floordiv__(self, other: Operand) -> Vec:
        return self._binary(self, other, ",sdiv,udiv")

    def __mod__(self, other: Operand) -> Vec:
        return self._binary(self, other, "frem,srem,urem")

    def __and__(self, other: Operand) -> Vec:
        return self._binary(self, other, ",and,and")

    def __or__(self, other: Operand) -> Vec:
        return self._binary(self, other, ",or,or")

    def __xor__(self, other: Operand) -> Vec:
        return self._binary(self, other, ",xor,xor")

    def __lshift__(self, other: Operand) -> Vec:
        return self._binary(self, other, ",shl,shl")

    def __rshift__(self, other: Operand) -> Vec:
        return self._binary(self, other, ",ashr,lshr")

    def __lt__(self, other: Operand) -> Vec:
        return self._binary(self, other, "fcmp olt,icmp slt,icmp ult", BOOL)

    def __le__(self, other: Operand) -> Vec:
        return self._binary(self, other, "fcmp ole,icmp sle,icmp ule", BOOL)

    def __gt__(self, other: Operand) -> Vec:
        return self._binary(self, other, "fcmp ogt,icmp sgt,icmp ugt", BOOL)

    def __ge__(self, other: Operand) -> Vec:
        return self._binary(self, other, "fcmp oge,icmp sge,icmp uge", BOOL)

    def __eq__(self, other: Operand) -> Vec:  # type: ignore[override]
        return self._binary(self, other, "fcmp oeq,icmp eq,icmp eq", BOOL)

    def __ne__(self, other: Operand) -> Vec:  # type: ignore[override]
        return self._binary(self, other, "fcmp une,icmp ne,icmp ne", BOOL)

    __radd__ = __add__
    __rmul__ = __mul__
    __rand__ = __and__
    __ror__ = __or__

    def __neg__(self) -> Vec:
        return self.derived(f"fneg {self.typed}") if self.is_float else 0 - self

    def __invert__(self) -> Vec:
        return self ^ -1

    def __abs__(self) -> Vec:
        if self.is_float:
            return intrinsic("fabs", self)
        return select(self < 0, -self, self) if self.is_signed else self

    def __bool__(self) -> bool:
        raise TypeError("a kernel's value is known only at run time: use `k.when` or `select`")


def unify(*operands: Operand) -> list[Vec]:
    """The operands with one dtype and one number of lanes."""
    first, *others = [x for x in operands if isinstance(x, Vec)]
    lanes = first.lanes
    for other in others:
        assert other.dtype == first.dtype, (first.dtype, other.dtype)
        lanes = max(lanes, other.lanes)
    return [
        x.splat(lanes) if isinstance(x, Vec) else constant(first.function, x, first.dtype, lanes)
        for x in operands
    ]


def intrinsic(name: str, *operands: Operand) -> Vec:
    """An LLVM intrinsic whose operands and result have one type: "sqrt", "floor", "copysign"."""
    args = unify(*operands)
    x = args[0]
    full_name = f"llvm.{name}.{mangled(x.dtype, x.lanes)}"
    ref = x.function.external(x.type, full_name, [(arg.type, arg.ref) for arg in args])
    return Vec(x.function, ref, x.dtype, x.lanes)


def select(condition: Vec, a: Operand, b: Operand) -> Vec:
    """Between two Python numbers the result is int64, or float32 if either is a float."""
    if not isinstance(a, Vec) and not isinstance(b, Vec):
        a = constant(condition.function, a, F32 if isinstance(a + b, float) else I64)
    x, y = unify(a, b)
    lanes = max(x.lanes, condition.lanes)
    x, y = x.splat(lanes), y.splat(lanes)
    return x.derived(f"select {condition.typed}, {x.typed}, {y.typed}")


def fma(a: Operand, b: Operand, c: Operand) -> Vec:
    """`a * b + c`, rounded once where the target can."""
    x, y, z = unify(a, b, c)
    return intrinsic("fma", x, y, z) if x.is_float and x.function.target.has_fma else x * y + z


def at_least(x: Operand, bound: Operand) -> Vec:
    """The larger of the two, in one instruction. A NaN in `x` survives; one in `bound` does not."""
    x, bound = unify(x, bound)
    return select(bound > x, bound, x)


def at_most(x: Operand, bound: Operand) -> Vec:
    x, bound = unify(x, bound)
    return select(bound < x, bound, x)


def clamp(x: Operand, low: Operand, high: Operand) -> Vec:
    return at_most(at_least(x, low), high)


def maximum(a: Operand, b: Operand) -> Vec:
    """NaN in either operand survives."""
    a, b = unify(a, b)
    return select(b != b, b, at_least(a, b)) if a.is_float else at_least(a, b)


def minimum(a: Operand, b: Operand) -> Vec:
    a, b = unify(a, b)
    return select(b != b, b, at_most(a, b)) if a.is_float else at_most(a, b)
