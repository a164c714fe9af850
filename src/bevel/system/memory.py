"""Memory from the system: blocks in huge pages where it offers them, and mapped files."""

import ctypes
import mmap
import os
import sys
from contextlib import suppress
from functools import cache
from typing import Any, BinaryIO, TypeAlias

import numpy as np
from numpy.lib.array_utils import byte_bounds

if sys.platform == "win32":
    from bevel.system.windows import storage as windows

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

HUGE_PAGE = 2 << 20
_CACHE_LINE = 64
_MAP_FIXED = 0x10
# A forked child gets copies. Windows has no forks, and would reserve room for the copies too.
_PRIVATE = mmap.ACCESS_WRITE if sys.platform == "win32" else mmap.ACCESS_COPY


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
        pages = mmap.mmap(-1, size + is_huge * 2 * HUGE_PAGE, access=_PRIVATE)
    except (OSError, OverflowError):
        raise MemoryError from None
    block = np.frombuffer(pages, np.uint8)
    if not is_huge:
        return block
    _advise(pages, "MADV_HUGEPAGE")
    return _aligned(block, size, HUGE_PAGE)


def sparse_bytes(size: int) -> Array:
    """Small pages, even where huge ones are the default, so that only those touched are held."""
    block = mapped_bytes(max(size, 1), is_huge=False)
    _advise(block.base.obj, "MADV_NOHUGEPAGE")  # type: ignore[union-attr]
    return block[:size]


def lasting_words(count: int) -> Array:
    """Zeroed int64s that are never freed, for threads that outlive the interpreter's objects."""
    calloc = _c_library().calloc
    calloc.restype = ctypes.POINTER(ctypes.c_int64)
    return np.ctypeslib.as_array(calloc(count, 8), (count,))


def map_file(file: BinaryIO) -> memoryview:
    """The whole of an open file, read-only. Pages are read as they are touched.

    Python's mapping of a file keeps a descriptor open, and a process has few. So Python maps only
    blank pages, which it frees in time, and the file is laid over them.
    """
    size = os.fstat(file.fileno()).st_size
    if size == 0:
        return memoryview(b"")
    if sys.platform == "win32":
        return windows.map_file(file.fileno())
    alignment = HUGE_PAGE if size >= HUGE_PAGE else mmap.PAGESIZE
    pages = mmap.mmap(-1, size + alignment - mmap.PAGESIZE, mmap.MAP_PRIVATE, mmap.PROT_READ)
    address = np.frombuffer(pages, np.uint8).ctypes.data
    start = -address % alignment
    flags = mmap.MAP_SHARED | _MAP_FIXED
    if _system_mmap()(address + start, size, mmap.PROT_READ, flags, file.fileno(), 0) == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return memoryview(pages)[start : start + size]


@cache
def _system_mmap() -> Any:
    call, word = ctypes.CDLL(None, use_errno=True).mmap, ctypes.c_ssize_t
    call.argtypes, call.restype = [word, word, *[ctypes.c_int] * 3, word], word
    return call


def release_file_pages(array: Array) -> None:
    """If the array is of a mapped file, takes its pages out of this process's memory."""
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    if isinstance(owner, mmap.mmap) and array.nbytes >= mmap.PAGESIZE:
        whole = np.frombuffer(owner, np.uint8)
        low, high = (end - whole.ctypes.data for end in byte_bounds(array))
        # Reading a page may have mapped its neighbours, up to a huge page of them.
        low, high = low - low % HUGE_PAGE, high + -high % HUGE_PAGE
        if not whole.flags.writeable:
            _advise(owner, "MADV_DONTNEED", low, high - low)


def trim_heap() -> None:
    """Has glibc give back the free pages that lie between allocations, which it would keep."""
    with suppress(AttributeError):
        _c_library().malloc_trim(0)


def _c_library() -> ctypes.CDLL:
    return ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)


def _advise(pages: Any, advice: str, *span: int) -> None:
    """Where the system takes that advice."""
    with suppress(AttributeError, OSError):
        pages.madvise(getattr(mmap, advice), *span)


def _aligned(block: Array, size: int, alignment: int) -> Array:
    start = -address_of(block) % alignment
    return block[start : start + size]
