"""Running the cpu backend's kernels between pages that no access survives.

    @each_target
    def test_relu(target):
        session = guarded_session(onnx_model("g (float[N] x) => (y) { y = Relu(x) }"), target)

Every input, output and arena buffer gets pages of its own. A partition runs twice: with each of
them starting just after a forbidden page, and ending just before one. A stray access is then a
segmentation fault, and a read of what was never written shows as NaN or -1.

What runs on the emulated NEON target is also compiled for the real one.
"""

import ctypes
import mmap
import sys

import numpy as np
import pytest

import bevel
from bevel.backends.cpu.backend import CpuBackend
from bevel.backends.protocol import Compiled, Options
from bevel.dims import substitute
from bevel.jit import target as targets

SIZES = (0, 1, 17, 33)
TARGETS = targets.runnable_targets()
AARCH64 = targets.TARGETS["neon"]
each_target = pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)

_ELF_AARCH64 = 183
_PAGE_NOACCESS = 1


def _forbid(address):
    page = ctypes.c_void_p(address), ctypes.c_size_t(mmap.PAGESIZE)
    if sys.platform == "win32":
        before = ctypes.byref(ctypes.c_uint32())
        assert ctypes.windll.kernel32.VirtualProtect(*page, _PAGE_NOACCESS, before)
    else:
        assert ctypes.pythonapi.mprotect(*page, 0) == 0


def guarded_bytes(size, at_end=True):
    """Bytes, all 0xFF, that touch a forbidden page at their end or else at their start."""
    room = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE), np.uint8)
    pages[:] = 0xFF
    for start in (0, mmap.PAGESIZE + room):
        _forbid(pages.ctypes.data + start)
    start = mmap.PAGESIZE + (room - size if at_end else 0)
    return pages[start:][:size]


def guarded_copy(array, at_end=True):
    twin = guarded_bytes(array.nbytes, at_end).view(array.dtype).reshape(array.shape)
    twin[...] = array
    return twin


class _GuardedProgram(Compiled):
    def __init__(self, program, input_count):
        self.program, self.input_count = program, input_count
        self.kernels = program.kernels

    def reshape(self, sizes, offsets):
        def launch(tensors):
            for at_end in (False, True):
                self._run(sizes, tensors[:-1], at_end)

        return launch

    def _run(self, sizes, ports, at_end):
        buffers = [guarded_bytes(substitute(b.size, sizes), at_end) for b in self.program.buffers]
        arena = np.empty(1, np.uint8)
        offsets = [buffer.ctypes.data - arena.ctypes.data for buffer in buffers]
        twins = [guarded_copy(port, at_end) for port in ports]
        for output in twins[self.input_count :]:
            output.reshape(-1).view(np.uint8)[:] = 0xFF
        self.program.reshape(sizes, offsets)((*twins, arena))
        for number, (port, twin) in enumerate(zip(ports, twins, strict=True)):
            if number < self.input_count:
                assert twin.tobytes() == port.tobytes(), "a kernel wrote to an input"
            else:
                port[...] = twin


class GuardedBackend(CpuBackend):
    def compile(self, partition):
        input_count = len(partition.inputs)
        program = super().compile(partition)
        if self.target.name == "neon-emulated":
            foreign = CpuBackend(self.options, AARCH64).compile(partition)
            assert all(code.image[18] == _ELF_AARCH64 for code in (foreign.runner, *foreign.codes))
        return _GuardedProgram(program, input_count)


def guarded_session(model, target=None, threads=1, precision="float32"):
    """A session on the cpu backend alone, from a path, bytes or a ModelProto."""
    source = model.SerializeToString() if hasattr(model, "SerializeToString") else model
    backend = GuardedBackend(Options(threads=threads, precision=precision), target)
    return bevel.Session(source, backends=[backend], threads=threads, precision=precision)
