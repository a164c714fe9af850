"""The cores of this process's processor group, and their caches."""

import ctypes
import struct
import sys
from typing import Any

from bevel.system.windows.calls import call

assert sys.platform == "win32"

_THIS_PROCESS = -1
_CORE, _CACHE, _INSTRUCTIONS = 0, 2, 1
# A mask of processors, what they share, and for a cache its level, size and kind.
_RECORD = struct.Struct("<QI4xB3xII4x")


def allowed() -> set[int]:
    """Empty if the process has threads in several groups, which only a large machine has."""
    mask, whole = ctypes.c_uint64(), ctypes.c_uint64()
    call("GetProcessAffinityMask", _THIS_PROCESS, ctypes.byref(mask), ctypes.byref(whole))
    return {number for number in range(64) if mask.value >> number & 1}


def physical_cores(processors: set[int]) -> int:
    mask = sum(1 << number for number in processors)
    return sum(bool(core & mask) for core in _cores()) or len(processors)


def cache_bytes() -> dict[int, int]:
    """The first core's share of each level of data cache."""
    cores = _cores()
    return {
        level: size // max(sum(bool(core & mask) for core in cores), 1)
        for mask, shared, level, size, kind in _records()
        if shared == _CACHE and kind != _INSTRUCTIONS and mask & 1
    }


def _cores() -> list[int]:
    return [mask for mask, shared, *_ in _records() if shared == _CORE]


def _records() -> list[tuple[Any, ...]]:
    size = ctypes.c_uint32()
    call("GetLogicalProcessorInformation", None, ctypes.byref(size))
    buffer = ctypes.create_string_buffer(size.value)
    is_known = call("GetLogicalProcessorInformation", buffer, ctypes.byref(size))
    return list(_RECORD.iter_unpack(buffer.raw)) if is_known else []
