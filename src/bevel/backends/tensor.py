"""Tensors as strided views of storage. Most data movement is only a new view."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bevel.dims import Dim, Expr, exact_quotient, product, substitute
from bevel.dims.expr import remembered
from bevel.graph import Array, DType, Shape, Value
from bevel.system.draws import Draws


@dataclass(eq=False)
class Storage:
    """`size` bytes: a constant `array`, a `known` shape value, a caller's `slot`, the count of a
    random node's `draws`, or arena.

    `steady` contents are the same in every run at one shape. Scratch has a copy for each thread.
    """

    name: str
    size: Dim
    array: Array | None = None
    known: Value | None = None
    slot: int | None = None
    draws: Draws | None = None
    steady: bool = False
    per_thread: bool = False


@remembered
def typical(dim: Dim, size: int = 256) -> int:
    """A likely value, for choices that change only speed."""
    if not isinstance(dim, Expr):
        return dim
    return int(substitute(dim, dict.fromkeys(dim.symbols, size)))


def dense_strides(shape: Sequence[Dim], order: Sequence[int] | None = None) -> Shape:
    """`order` lists the axes from the outermost in memory; the default is row-major."""
    strides: list[Dim] = [0] * len(shape)
    step: Dim = 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis], step = step, step * shape[axis]
    return tuple(strides)


def channels_last(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1)


@dataclass(frozen=True)
class Tensor:
    """Strides and the offset count elements. Passed to a kernel, it is a pointer to the first."""

    storage: Storage
    dtype: DType
    shape: Shape
    strides: Shape
    offset: Dim = 0

    @staticmethod
    def of(array: Array, name: str = "") -> Tensor:
        """A constant. Nothing is copied unless a kernel comes to read it."""
        array = np.asarray(array)
        spread = [stride == 0 for stride in array.strides]
        base = np.asarray(array[(*(slice(1 if s else None) for s in spread), ...)])
        storage = Storage(name, base.nbytes, array=base, steady=True)
        tensor = Tensor(storage, base.dtype, base.shape, dense_strides(base.shape))
        return tensor.broadcast_to(array.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return product(self.shape)

    @property
    def array(self) -> Array | None:
        """The elements, if they are constant."""
        base, numbers = self.storage.array, (*self.shape, *self.strides, self.offset)
        if base is None or any(isinstance(n, Expr) for n in numbers):
            return None
        if self.dtype == base.dtype and self.shape == base.shape and self.is_dense():
            return base
        if not base.flags.c_contiguous:
            base = self.storage.array = np.ascontiguousarray(base)
        flat = base.reshape(-1).view(self.dtype)[typical(self.offset) :]
        steps = [typical(stride) * self.dtype.itemsize for stride in self.strides]
        return np.lib.stride_tricks.as_strided(flat, [typical(n) for n in self.shape], steps)

    @property
    def order(self) -> tuple[int, ...]:
        """The axes from outermost to innermost in memory. Those with no say keep their places."""
        axes = range(self.rank)
        telling = [a for a in axes if self.shape[a] != 1 and self.strides[a] != 0]
        sizes = {a: (self.strides[a] != 1, abs(typical(self.strides[a], 1 << 16))) for a in telling}
        ranked = iter(sorted(telling, key=sizes.__getitem__, reverse=True))
        return tuple(next(ranked) if axis in telling else axis for axis in axes)

    def is_dense(self, order: Sequence[int] | None = None) -> bool:
        axes = zip(self.shape, self.strides, dense_strides(self.shape, order), strict=True)
        return all(size == 1 or stride == dense for size, stride, dense in axes)

    def is_unit(self, axis: int) -> bool:
        """Whether neighbours along an axis are neighbours in memory."""
        return self.shape[axis] == 1 or self.strides[axis] == 1

    def view(self, shape: Iterable[Dim], strides: Iterable[Dim], offset: Dim = 0) -> Tensor:
        return Tensor(self.storage, self.dtype, tuple(shape), tuple(strides), self.offset + offset)

    def permute(self, axes: Sequence[int]) -> Tensor:
        return self.view((self.shape[a] for a in axes), (self.strides[a] for a in axes))

    def unpermute(self, axes: Sequence[int]) -> Tensor:
        return self.permute(sorted(range(self.rank), key=axes.__getitem__))

    def slice(self, axis: int, start: Dim, length: Dim, step: Dim = 1) -> Tensor:
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = length, strides[axis] * step
        return self.view(shape, strides, start * self.strides[axis])

    def box(self, starts: Sequence[Dim], shape: Sequence[Dim]) -> Tensor:
        offset = sum(start * stride for start, stride in zip(starts, self.strides, strict=True))
        return self.view(shape, self.strides, offset)

    def pick(self, axis: int, index: Dim) -> Tensor:
        """One position of an axis, without that axis."""
        others = [a for a in range(self.rank) if a != axis % self.rank]
        return self.slice(axis, index, 1).permute(others)

    def split(self, axis: int, outer: Dim, inner: Dim | None = None) -> Tensor:
        """One axis as two."""
        axis %= self.rank
        inner = self.shape[axis] // outer if inner is None else inner
        shape, strides = list(self.shape), list(self.strides)
        shape[axis : axis + 1] = outer, inner
        strides.insert(axis, strides[axis] * inner)
        return self.view(shape, strides)

    def repeated(self, axis: int, count: Dim) -> Tensor:
        """With a new axis, along which all elements are the same."""
        shape, strides = list(self.shape), list(self.strides)
        shape.insert(axis, count)
        strides.insert(axis, 0)
        return self.view(shape, strides)

    def unrepeated(self, axes: int) -> Tensor:
        """Cuts to length one those of the first `axes` axes along which nothing changes."""
        pairs = enumerate(zip(self.shape, self.strides, strict=True))
        shape = (1 if a < axes and step == 0 and n != 0 else n for a, (n, step) in pairs)
        return self.view(shape, self.strides)

    def broadcast_to(self, shape: Sequence[Dim]) -> Tensor:
        strides = [0 if n == 1 else s for n, s in zip(self.shape, self.strides, strict=True)]
        return self.view(shape, [0] * (len(shape) - self.rank) + strides)

    def move_into(self, port: Tensor) -> bool:
        """Has the kernels that make this tensor write into a caller's array, if it can be so."""
        storage = self.storage
        whole = self.is_dense() and self.offset == 0 and storage.size == port.storage.size
        movable = whole and storage.slot is None and not storage.steady
        if movable:
            storage.slot = port.storage.slot
        return movable

    def as_bits(self) -> Tensor:
        """The same memory as unsigned integers, so that one kernel moves all types of a width."""
        return replace(self, dtype=np.dtype(f"u{self.dtype.itemsize}"))

    def reshape(self, shape: Sequence[Dim]) -> Tensor | None:
        """A view of the same elements in row-major order, or None if it would take a copy."""
        if self.is_dense() or 0 in shape:
            return self.view(shape, dense_strides(shape))
        sizes, (steps,) = coalesce(self.shape, [self.strides])
        strides: list[Dim] = []
        left: Dim = 1
        step: Dim = 0
        for size in reversed(shape):
            if size != 1 and left == 1 and sizes:
                left, step = sizes.pop(), steps.pop()
            rest = exact_quotient(left, size)
            if rest is None:
                return None
            strides.append(step)
            left, step = rest, step * size
        return self.view(shape, reversed(strides))


def coalesce(
    shape: Sequence[Dim], strides: Sequence[Sequence[Dim]]
) -> tuple[list[Dim], list[list[Dim]]]:
    """Drops axes of one, and merges neighbours that every tensor walks as one axis."""
    sizes: list[Dim] = []
    merged: list[list[Dim]] = [[] for _ in strides]
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        pairs = list(zip(merged, strides, strict=True))
        if sizes and all(kept[-1] == steps[axis] * size for kept, steps in pairs):
            size = sizes.pop() * size
            for kept in merged:
                kept.pop()
        sizes.append(size)
        for kept, steps in pairs:
            kept.append(steps[axis])
    return sizes, merged
