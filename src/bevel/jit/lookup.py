"""Looking up bytes in a table of 256, with shuffles of 16 entries and a tree of selections."""

from bevel.jit.memory import Pointer
from bevel.jit.target import Target
from bevel.jit.values import U8, Vec, select

_ROW = 16
_SHUFFLES = {16: "x86.ssse3.pshuf.b.128", 32: "x86.avx2.pshuf.b", 64: "x86.avx512.pshuf.b.512"}


def lookup_lanes(target: Target) -> int:
    """How many bytes `lookup` takes at once."""
    return 64 if "avx512bw" in target.features else 32 if "avx2" in target.features else _ROW


def lookup(table: Pointer, indices: Vec) -> Vec:
    if indices.lanes == 1:
        return table[indices]
    function, lanes, columns = indices.function, indices.lanes, indices & _ROW - 1
    name = _SHUFFLES[lanes] if function.target.is_x86 else "aarch64.neon.tbl1.v16i8"

    def among(start: int, count: int) -> Vec:
        if count > _ROW:
            half = count // 2
            return select(indices & half != 0, among(start + half, half), among(start, half))
        row = (table + start).load(_ROW).shuffle([lane % _ROW for lane in range(lanes)])
        args = [(x.type, x.ref) for x in (row, columns)]
        return Vec(function, function.external(row.type, f"llvm.{name}", args), U8, lanes)

    return among(0, 256)
