"""Copies that rearrange elements inside registers: transposes, and rows too short for a vector."""

from typing import Any

from bevel.backends.cpu.kernels.walk import Plane, Walk
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor, coalesce, typical
from bevel.dims import Dim
from bevel.jit.across import transpose
from bevel.jit.commands import Command
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Index
from bevel.jit.rearranging import join, transpose_narrow
from bevel.jit.runs import cover
from bevel.jit.values import BOOL, Vec, at_most

_TRANSPOSED_BLOCK_BYTES = 256
_SHORT = 8
# A smaller copy is not worth compiling a kernel for.
_FEWEST = 64
_BLOCK_ROWS = 1024
# The bytes within which every target shuffles freely.
_LANE_BYTES = 16

Pattern = tuple[int, int] | None
"""The steps from row to row and from column to column, or None if each column is dense."""


def shuffled_copy(s: Schedule, source: Tensor, target: Tensor) -> bool:
    """Copies unsigned integers of one shape, if one of these kernels suits their layouts."""
    tensors = [tensor.permute(target.order) for tensor in (target, source)]
    sizes, strides = coalesce(tensors[0].shape, [tensor.strides for tensor in tensors])
    is_small = 0 in sizes or (isinstance(target.size, int) and target.size < _FEWEST)
    if is_small or not sizes or strides[0][-1] != 1:
        return False
    last, (writes, reads), width = len(sizes) - 1, strides, target.dtype.itemsize

    def walk(rows: int, columns: int, *block: Dim) -> Walk:
        axes = [*(a for a in range(len(sizes)) if a not in (rows, columns)), rows, columns]
        new_sizes, *new_strides = ([dims[a] for a in axes] for dims in (sizes, *strides))
        return Walk.of(tensors, new_sizes, new_strides, *block)

    def short_rows(rows: int, columns: int, read: Pattern, written: Pattern) -> bool:
        count = typical(sizes[columns])
        plan = walk(rows, columns, _BLOCK_ROWS, count)
        static: dict[str, Any] = {"count": count, "read": read, "written": written}
        s.launch(_short_rows, plan, items=plan.items, cost=plan.block_size // 4, **static)
        return True

    step = reads[last]
    across = reads.index(1) if 1 in reads[:last] and step not in (0, 1) else None
    if last and _is_short(sizes[last]) and typical(sizes[last - 1]) > _SHORT:
        count, stride = typical(sizes[last]), reads[last - 1]
        if writes[last - 1] == count and _is_short(stride) and _is_short(step):
            return short_rows(last - 1, last, (typical(stride), typical(step)), (count, 1))
        if writes[last - 1] == count and stride == 1 and step != 0:
            return short_rows(last - 1, last, None, (count, 1))
    long = [axis for axis in range(last)[-2:] if typical(sizes[axis]) > _SHORT]
    if long and _is_short(sizes[last]) and step == 1:
        count = typical(sizes[last])
        plan = walk(long[-1], last, _BLOCK_ROWS, count)
        s.launch(_whole_rows, plan, items=plan.items, cost=plan.block_size // 2, count=count)
        return True
    if across is not None:
        side = s.target.lanes // 2 if width == 4 else _side(width)
        block = min(_TRANSPOSED_BLOCK_BYTES // width, 128)
        is_few = _is_short(sizes[across]) and _is_short(step) and typical(sizes[last]) > _SHORT
        if is_few and (width != 4 or typical(sizes[across]) < s.target.lanes):
            return short_rows(last, across, (typical(step), 1), None)
        narrowest = min(typical(sizes[across]), typical(sizes[last]))
        side = 8 if 8 <= narrowest < side else side
        if narrowest >= side:
            plan = walk(across, last, block, block)
            s.launch(_transposing_copy, plan, items=plan.items, cost=plan.block_size, side=side)
            return True
    if step not in (0, 1) and _is_short(step):
        sizes, strides = [*sizes, 1], [[*steps, 1] for steps in strides]
        return short_rows(last, last + 1, (typical(step), 1), None)
    return False


def _is_short(dim: Dim) -> bool:
    return isinstance(dim, int) and abs(dim) <= _SHORT


def _side(width: int) -> int:
    return max(_LANE_BYTES // width, 4)


def copy_one_by_one(k: Kernel, source: Plane, target: Plane, rows: Vec, columns: Index) -> None:
    for row in k.range(rows):
        for column in k.range(columns):
            target.at(row, column).first[0] = source.at(row, column).first[0]


def _whole_rows(k: Command, walk: Walk, *, count: int) -> None:
    for (target, source), rows, _ in walk.blocks(k):
        for row in k.range(rows):
            target.row(row).store(source.row(row).load(count))


def _short_rows(k: Command, walk: Walk, *, count: int, read: Pattern, written: Pattern) -> None:
    """Takes several rows of `count` elements at once, as a shuffle of all that they span."""
    for (target, source), rows, _ in walk.blocks(k):
        width = source.first.dtype.itemsize
        height = max(_side(width), k.lanes // 2 if width == 4 else 0)
        stride, step = read or (1, height)
        places = [[row * stride + c * step for c in range(count)] for row in range(height)]
        low, high = min(map(min, places)), max(map(max, places))
        for row, _ in cover(k, rows, [height]):
            if read is None:
                span = join([source.at(row, c).first.load(height) for c in range(count)])
            else:
                span = (source.row(row) + low).load(high - low + 1).splat(max(high - low + 1, 2))
            if written is None:
                for c in range(count):
                    target.at(row, c).first.store(span.shuffle([line[c] - low for line in places]))
            else:
                target.row(row).store(span.shuffle([n - low for line in places for n in line]))
        with k.when(rows < height):
            copy_one_by_one(k, source, target, rows, count)


def _transposing_copy(k: Command, walk: Walk, *, side: int) -> None:
    """Few targets can mask lanes of other widths than four bytes, so those go in squares."""
    for (target, source), rows, columns in walk.blocks(k):
        turned, width = Plane(source.first, source.step), source.first.dtype.itemsize
        if width == 4:
            k.call(_transpose_plane, turned, target, columns, rows)
            continue
        for row, _ in cover(k, rows, [side]):
            for column, _ in cover(k, columns, [side]):
                lines = [turned.at(column + i, row).first.load(side) for i in range(side)]
                for i, line in enumerate((transpose if width > 4 else transpose_narrow)(lines)):
                    target.at(row + i, column).first.store(line)
        with k.when(at_most(rows, columns) < side):
            copy_one_by_one(k, source, target, rows, columns)


def _transpose_plane(k: Kernel, source: Plane, target: Plane, rows: Vec, columns: Vec) -> None:
    """`target[j][i] = source[i][j]`, a square of vectors at a time."""
    for down in k.chunks(rows):
        for across in k.chunks(columns):
            lines = [down.start + i for i in range(k.lanes)]
            if down.mask is not None:
                lines = [at_most(line, rows - 1) for line in lines]
            for j, vector in enumerate(transpose([source.load(line, across) for line in lines])):
                with k.when(
                    across.start + j < columns
                    if across.mask is not None
                    else k.constant(True, BOOL)
                ):
                    down.store(target.row(across.start + j), vector)
