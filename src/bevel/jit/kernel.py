"""Control flow, variables and calls: what a kernel is written with.

A kernel is a Python function `(k, *arguments, **static)` that runs once, while compiling. Its
arguments stand for run-time values; a Python loop unrolls, and `for i in k.range(n)` is a loop in
the generated code, whose body Python runs once. A value that changes in such a loop, or under
`k.when`, lives in a `k.variable`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from bevel.jit.code import Code, compile_function
from bevel.jit.function import Function
from bevel.jit.memory import Chunk, Index, Pointer, first_lanes
from bevel.jit.target import Target
from bevel.jit.values import F32, I32, I64, DType, Operand, Vec, constant, llvm_type, select


@dataclass(frozen=True)
class PointerTo:
    """In a signature, a pointer. A scalar is given by its dtype."""

    dtype: DType


def map_arguments(function: Callable[[Any], Any], tree: Any) -> Any:
    """Applies a function to the leaves of nested tuples. Named tuples and None stay as they are."""
    if isinstance(tree, tuple | list):
        items = [map_arguments(function, item) for item in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else tuple(items)
    return None if tree is None else function(tree)


class Variable:
    def __init__(self, initial: Vec) -> None:
        self._like = initial
        self._slot = initial.function.allocate(initial.type)
        self.value = initial

    @property
    def value(self) -> Vec:
        return self._like.derived(f"load {self._like.type}, ptr {self._slot}")

    @value.setter
    def value(self, new: Operand) -> None:
        new = new.splat(self._like.lanes) if isinstance(new, Vec) else self._like.like(new)
        assert new.dtype == self._like.dtype, f"{new.dtype} into a {self._like.dtype} variable"
        new.function.do(f"store {new.typed}, ptr {self._slot}")


class Kernel:
    def __init__(self, target: Target) -> None:
        self.function = Function(target)
        self.target = target
        self.lanes = target.lanes

    def constant(self, number: Any, dtype: DType | None = None, lanes: int = 1) -> Vec:
        """Unless told, a Python int is an int64 and a float a float32."""
        if isinstance(number, Vec):
            return number
        if dtype is None:
            dtype = F32 if isinstance(number, float) else I64
        return constant(self.function, number, dtype, lanes)

    def vector(self, number: Any, dtype: DType = F32) -> Vec:
        return self.constant(number, dtype, self.lanes)

    def null(self, dtype: DType = F32) -> Pointer:
        return Pointer(self.function, "null", dtype)

    def variable(self, initial: Operand) -> Variable:
        return Variable(self.constant(initial))

    def stack(self, count: int, dtype: DType = F32) -> Pointer:
        """Uninitialized memory, 64-byte aligned. Keep a kernel's under 128 kB."""
        ref = self.function.allocate(f"[{count * dtype.itemsize} x i8]")
        return Pointer(self.function, ref, dtype)

    @contextmanager
    def when(self, condition: Vec) -> Iterator[None]:
        body, end = self.function.name(), self.function.name()
        self.function.do(f"br {condition.typed}, label {body}, label {end}")
        self.function.start(body)
        yield
        self.function.do(f"br label {end}")
        self.function.start(end)

    def either(self, condition: Vec) -> Iterator[bool]:
        """`for taken in k.either(c)` writes both branches, with `taken` True and then False."""
        for case in self.cases(condition.to(I64), [1, 0]):
            yield bool(case)

    def cases(self, selector: Vec, options: Sequence[int]) -> Iterator[int]:
        """Writes a branch for each option. The last is also taken if none matches."""
        labels, end = [self.function.name() for _ in options], self.function.name()
        arms = " ".join(
            f"{selector.type} {option}, label {label}"
            for option, label in zip(options[:-1], labels, strict=False)
        )
        self.function.do(f"switch {selector.typed}, label {labels[-1]} [{arms}]")
        for option, label in zip(options, labels, strict=True):
            self.function.start(label)
            yield option
            self.function.do(f"br label {end}")
        self.function.start(end)

    @contextmanager
    def repeat_while(self, condition: Callable[[], Vec]) -> Iterator[None]:
        head = self.function.name()
        self.function.do(f"br label {head}")
        self.function.start(head)
        with self.when(condition()):
            yield
            self._leave(f"br label {head}")

    @contextmanager
    def repeat(self) -> Iterator[Callable[[Vec], None]]:
        """A loop without a head. It yields a function that leaves it if a condition holds."""
        head, end = self.function.name(), self.function.name()

        def leave_if(condition: Vec) -> None:
            with self.when(condition):
                self._leave(f"br label {end}")

        self.function.do(f"br label {head}")
        self.function.start(head)
        yield leave_if
        self.function.do(f"br label {head}")
        self.function.start(end)

    def range(self, start: Index, stop: Index | None = None, step: Index = 1) -> Iterator[Vec]:
        """Counts upwards."""
        if stop is None:
            start, stop = 0, start
        index = self.variable(start)
        with self.repeat_while(lambda: index.value < stop):
            current = index.value
            yield current
            index.value = current + step

    def chunks(self, count: Index, lanes: int = 0, *, whole: bool = False) -> Iterator[Chunk]:
        """Walks `count` positions: whole vectors in a loop, then, unless `whole`, a masked tail."""
        lanes = lanes or self.lanes
        total = self.constant(count)
        end = total if whole else total & -lanes
        for start in self.range(0, end, lanes):
            yield Chunk(start, lanes)
        if not whole and (isinstance(count, Vec) or count % lanes):
            with self.when(end < total):
                yield Chunk(end, lanes, first_lanes(total - end, lanes), total - end)

    def unravel(self, index: Vec, sizes: Sequence[Index]) -> list[Vec]:
        """The position of a flat index in a row-major box of positive sizes."""
        position = []
        for size in reversed(sizes[1:]):
            quotient = index // size
            position.append(index - quotient * size)
            index = quotient
        return [index, *reversed(position)] if sizes else []

    def count_on(self, digits: Sequence[Variable], sizes: Sequence[Index]) -> list[Vec]:
        """Gives a position in a box, and moves it to the next. That is quicker than `unravel`."""
        position, carry = [digit.value for digit in digits], self.constant(1)
        for digit, size in zip(digits[:0:-1], reversed(sizes), strict=False):
            wraps = digit.value + carry == size
            digit.value, carry = select(wraps, 0, digit.value + carry), wraps.to(I64)
        digits[0].value = digits[0].value + carry
        return position

    def share(self, total: Vec, parts: Vec, index: Vec) -> tuple[Vec, Vec]:
        """The start and the length of one of nearly equal parts."""
        start = total * index // parts
        return start, total * (index + 1) // parts - start

    def dot(self, position: Sequence[Index], strides: Sequence[Index]) -> Vec:
        pairs = zip(position, strides, strict=True)
        return sum((self.constant(i) * stride for i, stride in pairs), self.constant(0))

    def in_order(self) -> None:
        """Keeps later loads from moving above this point, where they would only be spilled."""
        self.function.do('fence syncscope("singlethread") seq_cst')

    def stop(self) -> None:
        """Returns from the kernel."""
        self._leave("ret void")

    def call(self, routine: Callable[..., None], *arguments: Any, **static: Hashable) -> None:
        """Calls another kernel, which is compiled once for all its callers."""
        flat: list[tuple[str, str]] = []

        def describe(argument: Pointer | Operand) -> PointerTo | DType:
            flat.append(self._passed(argument))
            if isinstance(argument, Pointer):
                return PointerTo(argument.dtype)
            return self.constant(argument).dtype

        signature = map_arguments(describe, arguments)
        code = compile_routine(routine, signature, tuple(static.items()), self.target)
        self.function.call(code, flat)

    def call_address(self, address: Vec, *arguments: Pointer | Operand) -> None:
        args = ", ".join(" ".join(self._passed(argument)) for argument in arguments)
        self.function.do(f"call void {Pointer.at(address, I64).ref}({args})")

    def libc(self, name: str, *arguments: Pointer | Operand, result: DType = I32) -> Vec:
        """Calls a function of the C library, on scalars."""
        args = [self._passed(argument) for argument in arguments]
        return Vec(self.function, self.function.external(llvm_type(result, 1), name, args), result)

    def copy(self, target: Pointer, source: Pointer, count: Index) -> None:
        """Copies `count` elements between places that do not overlap."""
        size = self._passed(count * target.dtype.itemsize)
        args = [("ptr", target.ref), ("ptr", source.ref), size, ("i1", "false")]
        self.function.external("void", "llvm.memcpy.p0.p0.i64", args)

    def _passed(self, argument: Pointer | Operand) -> tuple[str, str]:
        if isinstance(argument, Pointer):
            return "ptr", argument.ref
        value = self.constant(argument)
        return value.type, value.ref

    def _leave(self, terminator: str) -> None:
        self.function.do(terminator)
        self.function.start(self.function.name())


@lru_cache(maxsize=4096)
def compile_routine(
    routine: Callable[..., None],
    signature: tuple[Any, ...],
    static: tuple[tuple[str, Hashable], ...],
    target: Target,
) -> Code:
    """Compiles a kernel as a C function of the signature's leaves, returning nothing."""
    k = Kernel(target)

    def parameter(kind: PointerTo | DType) -> Pointer | Vec:
        if isinstance(kind, PointerTo):
            return Pointer(k.function, k.function.parameter("ptr"), kind.dtype)
        return Vec(k.function, k.function.parameter(llvm_type(kind, 1)), kind)

    routine(k, *map_arguments(parameter, signature), **dict(static))
    return compile_function(k.function, routine.__name__)
