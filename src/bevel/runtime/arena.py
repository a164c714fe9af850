"""Placing buffers so that those alive at once never overlap, and the block that holds them."""

from __future__ import annotations

import mmap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any

import numpy as np

from bevel.backends import Buffer, Memory
from bevel.dims import Sizes
from bevel.graph import Array, DType
from bevel.runtime.signature import Sizer

_HUGE_PAGE = 2 << 20
_GOOD_ENOUGH = 1.05


class HostMemory:
    name = "host"
    alignment = 64

    def __init__(self) -> None:
        self._reserved = np.empty(0, np.uint8)

    def allocate(self, size: int) -> Array:
        """Reserves addresses to spare, so that a growing arena keeps the pages that it has."""
        if size > self._reserved.size:
            self._reserved = _map(2 * size)
        return self._reserved[:size]

    def view(self, block: Array, offset: int, dtype: DType, shape: tuple[int, ...]) -> Array:
        return np.ndarray(shape, dtype, block, offset)


def _map(size: int) -> Array:
    is_large = size >= _HUGE_PAGE
    try:
        pages = mmap.mmap(-1, size + is_large * _HUGE_PAGE, access=mmap.ACCESS_COPY)
    except (OSError, OverflowError):
        raise MemoryError from None
    block = np.frombuffer(pages, np.uint8)
    if not is_large:
        return block
    with suppress(AttributeError, OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    return block[-block.ctypes.data % _HUGE_PAGE :][:size]


class Arena:
    """One runner's block in one memory. It only grows, and what it held is then lost."""

    def __init__(self, memory: Memory | None) -> None:
        self.memory = HostMemory() if memory is None else memory
        self.size = 0
        self.block: Any = self.memory.allocate(0 if memory is None else memory.alignment)

    def grow(self, size: int) -> None:
        self.block = self.memory.allocate(size)
        self.size = size


class Layout:
    """The buffers that one variant keeps in one memory. `first` and `last` are ticks of its run."""

    def __init__(self, memory: Memory | None, buffers: Sequence[Buffer]) -> None:
        self.memory = memory
        self.buffers = tuple(buffers)
        self._alignment = (memory or HostMemory).alignment
        kinds = {size: kind for kind, size in enumerate(dict.fromkeys(b.size for b in buffers))}
        self._kinds = [kinds[buffer.size] for buffer in buffers]
        self._sizer = Sizer(kinds)
        self._ticks = max((buffer.last for buffer in buffers), default=0) + 1
        self._conflicts: list[list[int]] = [[] for _ in buffers]
        self._by_start = sorted(range(len(buffers)), key=lambda i: buffers[i].first)
        alive: list[int] = []
        for index in self._by_start:
            alive = [other for other in alive if buffers[other].last >= buffers[index].first]
            for other in alive:
                self._conflicts[index].append(other)
                self._conflicts[other].append(index)
            alive.append(index)

    def byte_sizes(self, sizes: Sizes) -> list[int] | None:
        """Each buffer's bytes, rounded up to the alignment; None if one is not known yet."""
        exact, unit = self._sizer(sizes), self._alignment
        if None in exact:
            return None
        rounded = [-(-size // unit) * unit for size in exact]
        return [rounded[kind] for kind in self._kinds]

    def lower_bound(self, sizes: Sequence[int]) -> int:
        """The most bytes that are alive at once."""
        return max(self._loads(sizes))

    def place(self, sizes: Sequence[int]) -> tuple[list[int], int]:
        """Each buffer's offset, and the size of the whole."""
        loads = self._loads(sizes)
        enough = max(loads) * _GOOD_ENOUGH
        best: tuple[list[int], int] | None = None
        for order in self._orders(sizes, loads):
            placed = self._first_fit(sizes, order)
            if best is None or placed[1] < best[1]:
                best = placed
            if best[1] <= enough:
                break
        assert best is not None
        return best

    def _loads(self, sizes: Sequence[int]) -> list[int]:
        changes = [0] * (self._ticks + 1)
        for (_, _, first, last), size in zip(self.buffers, sizes, strict=True):
            changes[first] += size
            changes[last + 1] -= size
        return list(accumulate(changes))

    def _orders(self, sizes: Sequence[int], loads: list[int]) -> Iterator[list[int]]:
        """Largest first; then those of the fullest moments first; then longest lived first."""
        by_size = sorted(self._by_start, key=sizes.__getitem__, reverse=True)
        yield by_size
        peaks = [max(loads[buffer.first : buffer.last + 1]) for buffer in self.buffers]
        yield sorted(by_size, key=peaks.__getitem__, reverse=True)
        yield sorted(by_size, key=lambda i: self.buffers[i].first - self.buffers[i].last)

    def _first_fit(self, sizes: Sequence[int], order: list[int]) -> tuple[list[int], int]:
        offsets, total = [0] * len(sizes), 0
        taken: list[list[tuple[int, int]]] = [[] for _ in sizes]
        for index in order:
            size, offset, spans = sizes[index], 0, taken[index]
            spans.sort()
            for start, end in spans:
                if start - offset >= size:
                    break
                if end > offset:
                    offset = end
            offsets[index], span = offset, (offset, offset + size)
            if span[1] > total:
                total = span[1]
            for other in self._conflicts[index]:
                taken[other].append(span)
        return offsets, total
