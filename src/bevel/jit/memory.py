"""Pointers, and the vector-wide chunks in which a loop walks memory."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from bevel.jit.function import Function
from bevel.jit.values import (
    BOOL,
    I32,
    I64,
    U8,
    DType,
    Operand,
    Vec,
    constant,
    element_type,
    llvm_type,
    mangled,
    select,
)

Index: TypeAlias = "Vec | int"


class Pointer:
    """Points at elements of `dtype`; `p + n` is n elements on. Only they need be aligned."""

    __slots__ = ("dtype", "function", "ref")

    def __init__(self, function: Function, ref: str, dtype: DType) -> None:
        self.function = function
        self.ref = ref
        self.dtype = dtype

    @staticmethod
    def at(address: Vec, dtype: DType) -> Pointer:
        ref = address.function.emit(f"inttoptr {address.typed} to ptr")
        return Pointer(address.function, ref, dtype)

    @property
    def address(self) -> Vec:
        return Vec(self.function, self.function.emit(f"ptrtoint ptr {self.ref} to i64"), I64)

    @property
    def _stored(self) -> DType:
        return U8 if self.dtype == BOOL else self.dtype

    def cast(self, dtype: DType) -> Pointer:
        return Pointer(self.function, self.ref, dtype)

    def where(self, condition: Vec, otherwise: Pointer) -> Pointer:
        choice = f"select {condition.typed}, ptr {self.ref}, ptr {otherwise.ref}"
        return Pointer(self.function, self.function.emit(choice), self.dtype)

    def opaque(self) -> Pointer:
        """The same pointer, of which LLVM cannot tell how it came about.

        LLVM gives each address that moves with a loop a register of its own, and then spills them.
        """
        ref = self.function.emit(f'call ptr asm "", "=r,0"(ptr {self.ref}) nounwind readnone')
        return Pointer(self.function, ref, self.dtype)

    def __add__(self, offset: Index) -> Pointer:
        if not isinstance(offset, Vec) and offset == 0:
            return self
        return Pointer(self.function, self._element(offset), self.dtype)

    def __getitem__(self, index: Index) -> Vec:
        return (self + index).load()

    def __setitem__(self, index: Index, value: Operand) -> None:
        scalar = value if isinstance(value, Vec) else constant(self.function, value, self.dtype)
        (self + index).store(scalar)

    def load(self, lanes: int = 1, mask: Vec | None = None, fill: Operand = 0) -> Vec:
        """Lanes that `mask` turns off are not read, and hold `fill`."""
        if mask is not None:
            return self._masked_read("load", "p0", ("ptr", self.ref), mask, fill)
        type = llvm_type(self._stored, lanes)
        ref = self.function.emit(f"load {type}, ptr {self.ref}, align {self.dtype.itemsize}")
        return Vec(self.function, ref, self._stored, lanes).to(self.dtype)

    def gather(self, offsets: Vec, mask: Vec | None = None, fill: Operand = 0) -> Vec:
        """One element for each lane of `offsets`."""
        lanes = offsets.lanes
        mask = constant(self.function, True, BOOL, lanes) if mask is None else mask
        pointers = (f"<{lanes} x ptr>", self._element(offsets))
        return self._masked_read("gather", f"v{lanes}p0", pointers, mask, fill)

    def store(self, value: Vec, mask: Vec | None = None) -> None:
        assert value.dtype == self.dtype, f"storing {value.dtype} as {self.dtype}"
        value = value.to(self._stored)
        if mask is None:
            self.function.do(f"store {value.typed}, ptr {self.ref}, align {self.dtype.itemsize}")
            return
        name = f"llvm.masked.store.{mangled(value.dtype, value.lanes)}.p0"
        args = [(value.type, value.ref), ("ptr", self.ref), self._alignment, (mask.type, mask.ref)]
        self.function.external("void", name, args)

    def store_first(self, value: Vec, count: Vec) -> None:
        """Stores `count` lanes, fewer than all: perhaps a half of them, a quarter, and so on."""
        function = self.function
        if function.target.masks_stores:
            self.store(value, first_lanes(count, value.lanes))
            return
        while half := value.lanes // 2:
            low, high = (
                value.shuffle(range(i, i + half)) if half > 1 else value.lane(i) for i in (0, half)
            )
            wanted, body, end = count & half != 0, function.name(), function.name()
            function.do(f"br {wanted.typed}, label {body}, label {end}")
            function.start(body)
            (self + (count & -2 * half)).store(low)
            function.do(f"br label {end}")
            function.start(end)
            value = select(wanted, high, low)

    def prefetch(self, level: int = 1, *, write: bool = False) -> None:
        """Asks for a line in cache level 1 or 2. It cannot fault, wherever it points.

        A line that is asked for to `write` is also taken from any other core that has it.
        """
        args = [("ptr", self.ref), *(("i32", str(n)) for n in (int(write), 4 - level, 1))]
        self.function.external("void", "llvm.prefetch.p0", args)

    @property
    def _alignment(self) -> tuple[str, str]:
        return "i32", str(self.dtype.itemsize)

    def _element(self, offset: Index) -> str:
        index = offset.to(I64).typed if isinstance(offset, Vec) else f"i64 {offset}"
        element = element_type(self._stored)
        return self.function.emit(f"getelementptr {element}, ptr {self.ref}, {index}")

    def _masked_read(
        self, kind: str, suffix: str, source: tuple[str, str], mask: Vec, fill: Operand
    ) -> Vec:
        stored, lanes = self._stored, mask.lanes
        rest = fill.to(stored) if isinstance(fill, Vec) else constant(self.function, fill, stored)
        rest = rest.splat(lanes)
        name = f"llvm.masked.{kind}.{mangled(stored, lanes)}.{suffix}"
        args = [source, self._alignment, (mask.type, mask.ref), (rest.type, rest.ref)]
        ref = self.function.external(rest.type, name, args)
        return Vec(self.function, ref, stored, lanes).to(self.dtype)


def first_lanes(count: Vec, lanes: int) -> Vec:
    """A mask of the first `count` lanes. `count` must fit 32 bits."""
    return constant(count.function, list(range(lanes)), I32) < count.to(I32)


@dataclass(frozen=True)
class Chunk:
    """`lanes` consecutive positions from `start`. In a loop's tail, `mask` has the real ones.

    If they are known to be the first few, and never all, `count` says how many.
    """

    start: Vec
    lanes: int
    mask: Vec | None = None
    count: Vec | None = None

    @property
    def positions(self) -> Vec:
        return constant(self.start.function, list(range(self.lanes)), I64) + self.start

    def load(self, row: Pointer, fill: Operand = 0, *, stride: Index = 1) -> Vec:
        """A stride that is the Python number 0 or 1 is quick; any other reads lane by lane."""
        if not isinstance(stride, Vec) and stride in (0, 1):
            if stride == 0:
                return self.keep(row[0].splat(self.lanes), fill)
            return (row + self.start).load(self.lanes, self.mask, fill)
        # Lanes past the end read the chunk's first element again, which needs no branch.
        first = row + self.start * stride
        result = first[0].splat(self.lanes)
        for lane in range(1, self.lanes):
            offset = stride * lane
            if self.mask is not None:
                offset = select(self.mask.lane(lane), offset, 0)
            result = result.with_lane(lane, first[offset])
        return self.keep(result, fill)

    def store(self, row: Pointer, value: Vec) -> None:
        if self.count is None:
            (row + self.start).store(value.splat(self.lanes), self.mask)
        else:
            (row + self.start).store_first(value.splat(self.lanes), self.count)

    def keep(self, value: Vec, otherwise: Operand) -> Vec:
        """`value` in the real lanes."""
        return value if self.mask is None else select(self.mask, value, otherwise)
