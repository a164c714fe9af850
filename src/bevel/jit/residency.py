"""Letting go of the compiler's code once a process has little more use for it."""

import ctypes
import mmap
from contextlib import suppress
from pathlib import Path


def unmap_compiler_code() -> None:
    """Starting LLVM touches tens of megabytes of its code, of which linking needs a part.

    Those pages are never written, so any that is needed again comes back from its file.
    """
    with suppress(OSError):
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            if line.endswith(b"/libllvmlite.so") and line.split()[1] == b"r-xp":
                start, end = (int(address, 16) for address in line.split()[0].split(b"-"))
                size = ctypes.c_size_t(end - start)
                ctypes.CDLL(None).madvise(ctypes.c_void_p(start), size, mmap.MADV_DONTNEED)
