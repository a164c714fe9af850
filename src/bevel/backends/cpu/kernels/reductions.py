"""Sums, means, products and extremes over any axes.

Axes that are neighbours in memory are reduced as one. A long axis is cut into pieces, whose results
a second pass combines: threads can then share it, and a sum of floats loses little.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np

from bevel.backends.cpu.kernels.columns import short_rows_turned
from bevel.backends.cpu.kernels.copying import laid_out
from bevel.backends.cpu.registry import ARITHMETIC, emitter
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor, coalesce, typical
from bevel.dims import Dim, ceil_div, minimum, product
from bevel.graph import DType, Node
from bevel.jit import values
from bevel.jit.across import fold_lanes
from bevel.jit.commands import Command
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Chunk, Pointer
from bevel.jit.values import BOOL, Vec, at_least, at_most
from bevel.ops.reductions import reduced_axes

_COMBINE: dict[str, Callable[[Vec, Vec], Vec]] = {
    "ReduceSum": Vec.__add__,
    "ReduceMean": Vec.__add__,
    "ReduceProd": Vec.__mul__,
    "ReduceMax": values.maximum,
    "ReduceMin": values.minimum,
}
_CHAINS = 4
_CHAIN_LENGTH = 128
_ROW_PIECE = 16384
_COLUMN_PIECE = 256
_COLUMN_BLOCK = 256


def neutral(op: str, dtype: DType) -> float:
    """The result of a reduction over nothing."""
    if op not in ("ReduceMax", "ReduceMin"):
        return int(op == "ReduceProd")
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if op == "ReduceMax" else np.iinfo(dtype).max
    if dtype == BOOL:
        return op == "ReduceMin"
    return -math.inf if op == "ReduceMax" else math.inf


@emitter(*_COMBINE, dtypes=ARITHMETIC)
def reduction(s: Schedule, x: Tensor, *_: Tensor | None, node: Node, keepdims: int = 1) -> Tensor:
    axes = reduced_axes(node)
    x = short_rows_turned(s, x, axes[0]) if len(axes) == 1 else x
    kept = [a for a in x.order if a not in axes]
    inner = [a for a in x.order if x.shape[a] != 1][-1:]
    if inner and not x.is_unit(inner[0]):
        x = laid_out(s, x, x.order)
    gone = x.permute([a for a in x.order if a in axes])
    sizes, (strides,) = coalesce(gone.shape, [gone.strides])
    rest = x.permute(kept)
    result = rest.view((*rest.shape, *sizes), (*rest.strides, *strides))
    for left in reversed(range(len(sizes))):
        op = "ReduceSum" if left and node.op == "ReduceMean" else node.op
        result = _reduce_last(s, result, op, gone.size)
    steps = dict(zip(kept, result.strides, strict=True))
    shown = [a for a in range(x.rank) if keepdims or a in steps]
    return result.view(node.output.shape, (steps.get(a, 0) for a in shown))


def _reduce_last(s: Schedule, x: Tensor, op: str, divisor: Dim) -> Tensor:
    """`divisor` is for a mean."""
    count = x.shape[-1]
    piece = _ROW_PIECE if x.is_unit(-1) else _COLUMN_PIECE
    if typical(count) > 2 * piece or (not isinstance(count, int) and not x.is_unit(-1)):
        partial = "ReduceSum" if op == "ReduceMean" else op
        x = _reduce_pieces(s, x, ceil_div(count, piece), piece, partial, 1)
    return _reduce_pieces(s, x, 1, x.shape[-1], op, divisor).pick(-1, 0)


def _reduce_pieces(
    s: Schedule, x: Tensor, pieces: Dim, piece: Dim, op: str, divisor: Dim
) -> Tensor:
    """Reduces the last axis to `pieces` numbers, each from `piece` elements or what is left."""
    last, by_rows = x.rank - 1, x.is_unit(-1)
    others = [a for a in x.order if a != last and x.shape[a] != 1]
    if not by_rows and not (others and x.is_unit(others[-1])):
        return _reduce_pieces(s, laid_out(s, x), pieces, piece, op, divisor)
    units = [a for a in range(last) if a not in others]
    order = [*units, *others, last] if by_rows else [*units, last, *others]
    out = s.allocate(x.dtype, (*x.shape[:-1], pieces), order)
    outer = [t.permute(others) for t in (x, out)]
    sizes, (x_strides, out_strides) = coalesce(outer[0].shape, [t.strides for t in outer])
    width: Dim = 1
    if not by_rows:
        width = sizes.pop()
        sizes.append(ceil_div(width, _COLUMN_BLOCK))
        x_strides[-1] = out_strides[-1] = _COLUMN_BLOCK
    stride = x.strides[-1]
    layout = (
        x,
        out,
        (*sizes, pieces),
        (*x_strides, piece * stride),
        (*out_strides, out.strides[-1]),
    )
    s.launch(
        _reduce_rows if by_rows else _reduce_columns,
        layout,
        x.shape[-1],
        piece,
        divisor,
        *(() if by_rows else (stride, width)),
        items=product(sizes) * pieces,
        cost=piece * minimum(width, _COLUMN_BLOCK) // 4 + 40,
        op=op,
    )
    return out


def _place(k: Kernel, layout: Any, item: Vec) -> tuple[Pointer, Pointer, Sequence[Vec]]:
    x, out, sizes, x_strides, out_strides = layout
    position = k.unravel(item, sizes)
    return x + k.dot(position, x_strides), out + k.dot(position, out_strides), position


def _finished(total: Vec, op: str, divisor: Vec) -> Vec:
    return total / at_least(divisor, 1).to(total.dtype) if op == "ReduceMean" else total


def _reduce_rows(k: Command, layout: Any, count: Vec, piece: Vec, divisor: Vec, *, op: str) -> None:
    combine, step = _COMBINE[op], _CHAINS * k.lanes
    for item in k.items():
        row, out, position = _place(k, layout, item)
        length, start = at_most(count - position[-1] * piece, piece), neutral(op, row.dtype)
        total, whole = k.variable(k.vector(start, row.dtype)), length & -step
        for block in k.range(0, whole, _CHAIN_LENGTH * step):
            chains = [k.variable(k.vector(start, row.dtype)) for _ in range(_CHAINS)]
            for first in k.range(block, at_most(block + _CHAIN_LENGTH * step, whole), step):
                for number, chain in enumerate(chains):
                    chain.value = combine(
                        chain.value, (row + first + number * k.lanes).load(k.lanes)
                    )
            total.value = combine(total.value, reduce(combine, (chain.value for chain in chains)))
        for chunk in k.chunks(length - whole):
            total.value = combine(total.value, chunk.load(row + whole, start))
        out[0] = _finished(fold_lanes(total.value, combine), op, divisor)


def _reduce_columns(
    k: Command,
    layout: Any,
    count: Vec,
    piece: Vec,
    divisor: Vec,
    stride: Vec,
    width: Vec,
    *,
    op: str,
) -> None:
    def reduce_strip(x: Pointer, out: Pointer, length: Vec, chunks: Sequence[Chunk]) -> None:
        totals = [k.variable(k.vector(neutral(op, x.dtype), x.dtype)) for _ in chunks]
        for row in k.range(length):
            for chunk, total in zip(chunks, totals, strict=True):
                total.value = _COMBINE[op](total.value, chunk.load(x + row * stride))
        for chunk, total in zip(chunks, totals, strict=True):
            chunk.store(out, _finished(total.value, op, divisor))

    for item in k.items():
        x, out, (*_, block, number) = _place(k, layout, item)
        length = at_most(count - number * piece, piece)
        for chunks in strips(k, at_most(width - block * _COLUMN_BLOCK, _COLUMN_BLOCK)):
            reduce_strip(x, out, length, chunks)


def strips(k: Kernel, count: Vec) -> Iterator[list[Chunk]]:
    """Walks `count` positions several vectors at a time, for work that is a chain in each."""
    whole = count & -(_CHAINS * k.lanes)
    for first in k.range(0, whole, _CHAINS * k.lanes):
        yield [Chunk(first + chain * k.lanes, k.lanes) for chain in range(_CHAINS)]
    for chunk in k.chunks(count - whole):
        yield [Chunk(chunk.start + whole, k.lanes, chunk.mask, chunk.count)]
