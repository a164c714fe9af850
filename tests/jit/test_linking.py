"""Code is linked wherever the process has room, and leaves with its last user."""

import ctypes
import gc
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from bevel.jit import linking
from bevel.jit.kernel import PointerTo, compile_routine
from bevel.jit.target import host_target
from bevel.jit.values import F32

linux = pytest.mark.skipif(sys.platform != "linux", reason="it depends on how Linux maps memory")

# Holes of a few pages lie 3 GB apart, and a new mapping takes the highest that it fits in.
FRAGMENTED = """
import mmap
import numpy as np
from bevel.jit.target import host_target
from tests.jit.support import mapped

x = np.arange(40, dtype=np.float32)
mapped(host_target(), lambda x: x, x)
kept = []
for turn in range(6):
    pages = [mmap.mmap(-1, 4096) for _ in range(3000)]
    kept += [pages, mmap.mmap(-1, 3 << 30, prot=0)]
    for page in pages[-1 - turn % 3 :]:
        page.close()
    scale = turn + 0.5
    assert (mapped(host_target(), lambda x: x * scale, x) == x * scale).all()
"""


@linux
def test_a_process_that_holds_gigabytes_still_links_kernels():
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-c", FRAGMENTED], cwd=root, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


def _store(k, out, *, number):
    out[0] = out[0] + number


def _adding(number):
    return compile_routine(_store, (PointerTo(F32),), (("number", number),), host_target())


def _executable_bytes():
    rows = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
    spans = [row[0].split("-") for row in rows if "x" in row[1] and len(row) == 5]
    return sum(int(end, 16) - int(start, 16) for start, end in spans)


@linux
def test_code_that_nothing_holds_is_freed_and_the_rest_still_runs(monkeypatch):
    monkeypatch.setattr(linking, "_FUNCTIONS_PER_LINKER", 4)
    gc.collect()
    (address,), _held = linking.link([_adding(0.5)])
    before = _executable_bytes()
    for number in range(40):
        linking.link([_adding(number + 1.5)])
    assert _executable_bytes() - before <= 8 * 4096
    out = np.ones(1, np.float32)
    ctypes.CFUNCTYPE(None, ctypes.c_int64)(address)(out.ctypes.data)
    assert out[0] == 1.5
