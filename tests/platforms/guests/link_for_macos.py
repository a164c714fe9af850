"""Links Mach-O objects for Apple's processors into this Arm process, as macOS would, and runs them.

Apple's calling convention is Linux's for these arguments. Its names start with an underscore.
"""

import ctypes
from dataclasses import replace

import llvmlite.binding as llvm
import numpy as np

from bevel.jit.function import callee_symbol
from bevel.jit.kernel import PointerTo, compile_routine
from bevel.jit.target import host_target
from bevel.jit.values import F32, I64
from bevel.jit.vector_math import exp

MACH_O = bytes.fromhex("cffaedfe")


def _inner(k, count, out, x):
    for chunk in k.chunks(count):
        chunk.store(out, exp(chunk.load(x)))


def _outer(k, count, out, x):
    k.call(_inner, count, out, x)


def link(code):
    assert code.image.startswith(MACH_O)
    library = llvm.JITLibraryBuilder().add_object_img(code.image)
    for position, callee in enumerate(code.callees):
        library.import_symbol(f"_{callee_symbol(position)}", link(callee))
    linked.append(library.export_symbol(f"_{code.symbol}").link(engine, code.name))
    return linked[-1][f"_{code.symbol}"]


target = replace(host_target(), triple="arm64-apple-darwin23.0.0")
outer = compile_routine(_outer, (I64, PointerTo(F32), PointerTo(F32)), (), target)
engine, linked = llvm.create_lljit_compiler(use_jit_link=True), []
x, y = np.linspace(-5, 5, 23, dtype=np.float32), np.zeros(23, np.float32)
ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)(link(outer))(x.size, y.ctypes.data, x.ctypes.data)
assert np.allclose(y, np.exp(x), rtol=1e-5)
