"""Calling Windows' own libraries."""

import ctypes
from functools import cache
from typing import Any

INVALID_HANDLE = -1
# A type checker on another system does not know the names that this module has on Windows.
_ctypes: Any = ctypes


def call(name: str, *arguments: Any, library: str = "kernel32", is_handle: bool = False) -> int:
    """Each integer is passed as a whole word, which suits handles, addresses and narrower types."""
    words = [ctypes.c_ssize_t(a) if isinstance(a, int) else a for a in arguments]
    result: int = _function(library, name, is_handle)(*words)
    return result


def checked(name: str, *arguments: Any, library: str = "kernel32", is_handle: bool = False) -> int:
    """As `call`, for a function that gives zero or an invalid handle when it fails."""
    result = call(name, *arguments, library=library, is_handle=is_handle)
    if result in (0, INVALID_HANDLE):
        raise _ctypes.WinError(_ctypes.get_last_error())
    return result


def filled(name: str, *arguments: Any, library: str = "kernel32") -> ctypes.Array[ctypes.c_char]:
    """The answer of a function that ends with a buffer, its size, and a place for the size."""
    size = ctypes.c_uint32()
    call(name, *arguments, None, 0, ctypes.byref(size), library=library)
    buffer = ctypes.create_string_buffer(size.value)
    checked(name, *arguments, buffer, size.value, ctypes.byref(size), library=library)
    return buffer


@cache
def _function(library: str, name: str, is_handle: bool) -> Any:
    function = _ctypes.WinDLL(library, use_last_error=True)[name]
    function.restype = ctypes.c_ssize_t if is_handle else ctypes.c_int32
    return function
