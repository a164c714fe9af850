"""Instructions for floats of 16 bits. A bfloat16 is carried as a uint16."""

import numpy as np

from bevel.jit.target import Target
from bevel.jit.values import F32, U16, U32, Vec, fma

F16 = np.dtype(np.float16)


def widens_float16(target: Target) -> bool:
    return "f16c" in target.features or not target.is_x86


def widened(x: Vec) -> Vec:
    """The same numbers as float32."""
    if x.dtype == U16:
        return (x.to(U32) << 16).bitcast(F32)
    if x.dtype != F16:
        return x
    halves = x.function.emit(f"bitcast {x.typed} to <{x.lanes} x half>")
    return x.derived(f"fpext <{x.lanes} x half> {halves} to <{x.lanes} x float>", F32)


def narrowed(x: Vec) -> Vec:
    """Rounds float32 to float16, where the target `widens_float16`."""
    halves = x.function.emit(f"fptrunc {x.typed} to <{x.lanes} x half>")
    return x.derived(f"bitcast <{x.lanes} x half> {halves} to <{x.lanes} x i16>", F16)


def multiplies_pairs(target: Target) -> bool:
    return "avx512bf16" in target.features or target.is_emulated


def pair_fma(a: Vec, b: Vec, total: Vec) -> Vec:
    """Each lane of `a` and `b` holds two bfloat16 numbers. Adds both products to `total`."""
    if "avx512bf16" not in a.function.target.features or a.lanes != 16:
        x, y = a.bitcast(U32), b.bitcast(U32)
        total = fma((x & 0xFFFF0000).bitcast(F32), (y & 0xFFFF0000).bitcast(F32), total)
        return fma((x << 16).bitcast(F32), (y << 16).bitcast(F32), total)
    pairs = "<32 x bfloat>"
    factors = [(pairs, x.function.emit(f"bitcast {x.typed} to {pairs}")) for x in (a, b)]
    name, args = "llvm.x86.avx512bf16.dpbf16ps.512", [(total.type, total.ref), *factors]
    return Vec(a.function, a.function.external(total.type, name, args), F32, total.lanes)
