"""Blocks of host memory for weights and arenas, in huge pages where the system offers them."""

import ctypes
import mmap
from contextlib import suppress

import numpy as np

from bevel.graph import Array

HUGE_PAGE = 2 << 20
_CACHE_LINE = 64


def address_of(array: Array) -> int:
    """Of a writable array that is not empty. It takes a fraction of the time of `array.ctypes`."""
    return ctypes.addressof(ctypes.c_char.from_buffer(array.data))


def aligned_bytes(size: int) -> Array:
    """Memory that starts on a cache line, and is in huge pages if it would half fill one."""
    if size >= HUGE_PAGE // 2:
        return mapped_bytes(size, is_huge=True)
    return _aligned(np.empty(size + _CACHE_LINE, np.uint8), size, _CACHE_LINE)


def mapped_bytes(size: int, *, is_huge: bool) -> Array:
    """Pages that cost nothing until they are touched, and go back to the system when dropped."""
    try:
        pages = mmap.mmap(-1, size + is_huge * 2 * HUGE_PAGE, access=mmap.ACCESS_COPY)
    except (OSError, OverflowError):
        raise MemoryError from None
    block = np.frombuffer(pages, np.uint8)
    if not is_huge:
        return block
    with suppress(AttributeError, OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)
    return _aligned(block, size, HUGE_PAGE)


def _aligned(block: Array, size: int, alignment: int) -> Array:
    start = -address_of(block) % alignment
    return block[start : start + size]
