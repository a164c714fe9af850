"""Compiling a kernel and calling it on arrays, with no graph."""

import ctypes

import numpy as np

from bevel.jit.kernel import PointerTo, compile_routine
from bevel.jit.linking import link
from bevel.jit.values import I64


def call(target, kernel, *arguments, **static):
    """An array is passed as a pointer, and a number as an int64."""
    is_array = [isinstance(x, np.ndarray) for x in arguments]
    pairs = list(zip(arguments, is_array, strict=True))
    signature = tuple(PointerTo(x.dtype) if array else I64 for x, array in pairs)
    code = compile_routine(kernel, signature, tuple(static.items()), target)
    addresses, _linker = link([code])
    function = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * len(arguments))(addresses[0])
    function(*(x.ctypes.data if array else x for x, array in pairs))


def _map(k, count, out, *rows, function):
    for chunk in k.chunks(count):
        chunk.store(out, function(*(chunk.load(row) for row in rows)))


def mapped(target, function, *arrays, dtype=None):
    """A function of vectors, applied all along some arrays."""
    out = np.empty(arrays[0].shape, dtype or arrays[0].dtype)
    call(target, _map, out.size, out, *arrays, function=function)
    return out
