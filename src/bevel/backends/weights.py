"""The constants that a session's kernels read, each held once however many variants ask for it.

A constant is found by its bytes. Folding and fusion derive weights anew for each variant, so their
sources have no identity to go by, and bytes cannot be mistaken. A sample picks the candidates.
"""

from __future__ import annotations

import zlib
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakSet

import numpy as np

from bevel.backends.tensor import Storage
from bevel.graph import Array
from bevel.system.memory import HUGE_PAGE, aligned_bytes, release_file_pages

_Sample: TypeAlias = tuple[int, int]

_ALIGNMENT = 64
_SHARED_BYTES = 1024
# A constant this large, already in order, is read where the model holds it.
_IN_PLACE_BYTES = 1 << 20
# Of addresses. Only the pages that get filled take memory.
_BLOCK_BYTES = 64 << 20
_SAMPLED_RUNS = 16
_COMPARED_BYTES = 1 << 16


class Block:
    """Constants side by side. It lasts for as long as some compiled partition reads one of them."""

    def __init__(self, owner: Weights, memory: Array, starts: dict[_Sample, list[int]]) -> None:
        self.memory = memory
        self.starts = starts
        self._owner = owner
        owner.blocks.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Block, (self._owner, self.memory, self.starts)


class Place(NamedTuple):
    block: Block
    start: int


class Weights:
    """A session's blocks. `offered_bytes` counts all that partitions have brought, new or not."""

    def __init__(self) -> None:
        self.blocks: WeakSet[Block] = WeakSet()
        self.offered_bytes = 0

    def find(self, data: Array, sample: _Sample) -> Place | None:
        for block in self.blocks:
            for start in block.starts.get(sample, ()):
                if _are_equal(block.memory[start : start + data.size], data):
                    return Place(block, start)
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        """Blocks are stored by the partitions that read them, and come back with those."""
        return Weights, ()


class Constants:
    """One partition's constants. New ones lie in the order of their use, so that huge pages fit."""

    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self._places: dict[Storage, Place] = {}
        self._waiting: dict[Storage, tuple[Array, _Sample | None]] = {}
        self._waiting_bytes = 0
        self._block: Block | None = None
        self._room = np.empty(0, np.uint8)

    def add(self, storage: Storage) -> None:
        """Has a constant storage hold the session's copy, so that the one it had can be freed."""
        array = storage.array
        if array is None or storage in self._places or storage in self._waiting:
            return
        self._weights.offered_bytes += array.nbytes
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        sample = _sample(data) if data.size >= _SHARED_BYTES else None
        in_order = array.flags.c_contiguous and array.flags.aligned
        if sample and (place := self._weights.find(data, sample)):
            self._settle(storage, place)
        elif sample and data.size >= _IN_PLACE_BYTES and in_order and storage.name:
            self._settle(storage, Place(Block(self._weights, data, {sample: [0]}), 0))
        else:
            self._waiting[storage] = data, sample
            self._waiting_bytes += _padded(data.size)
            # Until then, they may all fit in less than a huge page.
            if self._waiting_bytes >= HUGE_PAGE // 2:
                self._copy_in(max(self._waiting_bytes, _BLOCK_BYTES))
        release_file_pages(array)

    def finish(self) -> dict[Storage, Place]:
        self._copy_in(self._waiting_bytes)
        return self._places

    def _copy_in(self, block_bytes: int) -> None:
        """`block_bytes` is the size of a new block, if one is needed."""
        for storage, (data, sample) in self._waiting.items():
            block = self._block
            if block is None or block.memory.size + _padded(data.size) > self._room.size:
                self._room = aligned_bytes(block_bytes)
                block = self._block = Block(self._weights, self._room[:0], {})
            start = block.memory.size
            block.memory = self._room[: start + _padded(data.size)]
            block.memory[start : start + data.size] = data
            block.memory[start + data.size :] = 0
            if sample:
                block.starts.setdefault(sample, []).append(start)
            self._settle(storage, Place(block, start))
        self._waiting, self._waiting_bytes = {}, 0

    def _settle(self, storage: Storage, place: Place) -> None:
        array, self._places[storage] = storage.array, place
        assert array is not None
        storage.array = np.ndarray(array.shape, array.dtype, place.block.memory, place.start)


def _sample(data: Array) -> _Sample:
    step = data.size // _SAMPLED_RUNS
    runs = data[: step * _SAMPLED_RUNS].reshape(_SAMPLED_RUNS, step)[:, :_ALIGNMENT]
    return data.size, zlib.crc32(runs.tobytes())


def _are_equal(first: Array, second: Array) -> bool:
    """It does not read a table that is compared with itself, nor much of one that differs."""
    pieces = (slice(at, at + _COMPARED_BYTES) for at in range(0, first.size, _COMPARED_BYTES))
    return first.ctypes.data == second.ctypes.data or all(
        first[piece].tobytes() == second[piece].tobytes() for piece in pieces
    )


def _padded(size: int) -> int:
    return size + -size % _ALIGNMENT
