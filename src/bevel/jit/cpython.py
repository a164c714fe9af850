"""The way from Python into the command loop: one call, which takes a tuple of arrays."""

import ctypes
from collections.abc import Callable
from typing import Any, TypeAlias

from bevel.jit.code import Code
from bevel.jit.commands import FIRST_TENSOR, run_table
from bevel.jit.kernel import Kernel, PointerTo, compile_routine
from bevel.jit.memory import Pointer
from bevel.jit.target import Target
from bevel.jit.values import I64, U8

Enter: TypeAlias = Callable[[int, tuple[Any, ...]], None]
"""Takes a context's address and a tuple of arrays. It releases the GIL."""


def compile_runner(target: Target) -> Code:
    return compile_routine(_run_on_arrays, (PointerTo(I64), PointerTo(U8)), (), target)


def runner_function(address: int) -> Enter:
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.py_object)(address)


def _run_on_arrays(k: Kernel, context: Pointer, arrays: Pointer) -> None:
    """Reads the data pointers out of a tuple of arrays, as the C APIs' macros do.

    Asking NumPy for them from Python costs over a microsecond each.
    """
    header = object.__basicsize__
    items = (arrays + tuple.__basicsize__).cast(I64)
    for index in k.range((arrays + header).cast(I64)[0]):
        context[FIRST_TENSOR + index] = Pointer.at(items[index] + header, I64)[0]
    run_table(k, context)
