"""Where a variant's buffers lie in an arena."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from bevel.backends import Buffer, Memory
from bevel.dims import Sizes, symbols_of
from bevel.graph import Array, DType
from bevel.program.packing import Packer, Placed
from bevel.program.picking import picker
from bevel.program.signature import Sizer
from bevel.system.memory import HUGE_PAGE, mapped_bytes

_USUAL_SIZES = (2, 16, 256)


class HostMemory:
    name = "host"
    alignment = 64

    def __init__(self) -> None:
        self._reserved = np.empty(0, np.uint8)

    def allocate(self, size: int) -> Array:
        """Reserves addresses to spare, so that a growing arena keeps the pages that it has."""
        if size > self._reserved.size:
            self._reserved = mapped_bytes(2 * size, is_huge=2 * size >= HUGE_PAGE)
        return self._reserved[:size]

    def view(self, block: Array, offset: int, dtype: DType, shape: tuple[int, ...]) -> Array:
        return np.ndarray(shape, dtype, block, offset)


class ArenaMap:
    """The buffers that one variant keeps in one memory. `first` and `last` are ticks of its run."""

    def __init__(self, memory: Memory | None, buffers: Sequence[Buffer]) -> None:
        self.memory = memory
        self.buffers = tuple(buffers)
        self._alignment = (memory or HostMemory).alignment
        kinds = {size: kind for kind, size in enumerate(dict.fromkeys(b.size for b in buffers))}
        kind_of = [kinds[buffer.size] for buffer in buffers]
        self._by_buffer = picker(kind_of)
        self._sizer = Sizer(kinds)
        self._packer = Packer([(buffer.first, buffer.last) for buffer in buffers], kind_of)
        symbols = symbols_of(kinds)
        for size in _USUAL_SIZES if symbols else _USUAL_SIZES[:1]:
            usual = self.byte_sizes(dict.fromkeys(symbols, size)) or ()
            self._packer.rehearse([max(count, self._alignment) for count in usual])

    def byte_sizes(self, sizes: Sizes) -> Sequence[int] | None:
        """Each buffer's bytes, rounded up to the alignment; None if one is not known yet."""
        exact, unit = self._sizer(sizes), self._alignment
        if None in exact:
            return None
        rounded = [-(-size // unit) * unit for size in exact]
        return self._by_buffer(rounded)

    def lower_bound(self, sizes: Sequence[int]) -> int:
        """The most bytes that are alive at once."""
        return self._packer.lower_bound(sizes)

    def place(self, sizes: Sequence[int]) -> Placed:
        """Each buffer's offset, and the size of the whole. They depend on nothing but `sizes`."""
        return self._packer.place(sizes)
