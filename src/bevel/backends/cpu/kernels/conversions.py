"""Cast on vectors. The 16-bit floats travel as their bits, and may need integer steps."""

from bevel.backends.cpu.registry import ARITHMETIC
from bevel.graph import DType
from bevel.jit.halves import F16, narrowed, widened, widens_float16
from bevel.jit.values import F32, I32, I64, U16, U32, Vec, select

_INFINITY = 0x7F800000
_REBIAS = (127 - 15) << 23


def is_convertible(dtype: DType) -> bool:
    return dtype in ARITHMETIC or dtype.name in ("float16", "bfloat16")


def convert(x: Vec, dtype: DType) -> Vec:
    if x.dtype == dtype:
        return x
    has_instruction = x.lanes > 1 and widens_float16(x.function.target)
    if x.dtype == F16 and has_instruction:
        x = widened(x)
    elif x.dtype not in ARITHMETIC:
        bits = x.bitcast(U16).to(U32)
        x = (_from_float16(bits) if x.dtype.name == "float16" else bits << 16).bitcast(F32)
    if dtype == F16 and has_instruction:
        return narrowed(x.to(F32))
    if dtype not in ARITHMETIC:
        narrow = _to_float16 if dtype.name == "float16" else _to_bfloat16
        return narrow(x.to(F32).bitcast(U32)).to(U16).bitcast(dtype)
    if x.is_float and dtype.kind in "iu" and dtype.itemsize < 4:
        x = x.to(I32)  # Out of range it then wraps, on every target, as NumPy's does.
    elif x.is_float and dtype == U32:
        x = x.to(I64)
    return x.to(dtype)


def _from_float16(bits: Vec) -> Vec:
    size = bits & 0x7FFF
    normal = (size << 13) + select(size >= 0x7C00, size.like(2 * _REBIAS), _REBIAS)
    subnormal = (size.to(I32).to(F32) * 2.0**-24).bitcast(U32)
    return select(size < 0x400, subnormal, normal) | (bits & 0x8000) << 16


def _to_float16(bits: Vec) -> Vec:
    """Rounds to nearest, ties to even. Adding 0.5 does that for a subnormal result."""
    size = bits & 0x7FFFFFFF
    normal = (size - _REBIAS + 0xFFF + (size >> 13 & 1)) >> 13
    subnormal = (size.bitcast(F32) + 0.5).bitcast(U32) - 0x3F000000
    finite = select(size < _REBIAS + (1 << 23), subnormal, normal)
    special = select(size > _INFINITY, size.like(0x7E00), 0x7C00)
    return select(size >= _REBIAS + (31 << 23), special, finite) | bits >> 16 & 0x8000


def _to_bfloat16(bits: Vec) -> Vec:
    rounded = bits + 0x7FFF + (bits >> 16 & 1)
    return select((bits & 0x7FFFFFFF) > _INFINITY, bits | 0x400000, rounded) >> 16
