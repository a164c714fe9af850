"""What macOS says of its machine."""

import ctypes


def ask(name: str) -> int:
    """A number that `sysctl` knows, or else 0."""
    answer, size = ctypes.c_int64(0), ctypes.c_size_t(8)
    places = ctypes.byref(answer), ctypes.byref(size)
    ctypes.CDLL(None).sysctlbyname(name.encode(), *places, None, ctypes.c_size_t(0))
    return answer.value
