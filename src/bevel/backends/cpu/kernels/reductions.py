"""Sums, means, products and extremes over any axes.

Axes that are neighbours in memory are reduced as one. A long axis is cut into pieces, whose results
a second pass combines: threads can then share it, and a sum of floats loses little.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from bevel.backends.cpu.kernels.columns import has_short_rows, short_rows_turned
from bevel.backends.cpu.kernels.elementwise import Recipe
from bevel.backends.cpu.kernels.functions import COMPLAINT
from bevel.backends.cpu.kernels.terms import Reader, Terms
from bevel.backends.cpu.kernels.walk import Plane
from bevel.backends.cpu.registry import ARITHMETIC, JOINS, emitter, is_free
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.cpu.steps import Step
from bevel.backends.tensor import Tensor, coalesce, typical
from bevel.dims import Dim, ceil_div, exact_quotient, minimum, product
from bevel.graph import DType, Node, present
from bevel.jit import values
from bevel.jit.across import fold_each, fold_lanes
from bevel.jit.commands import Command
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Chunk, Pointer
from bevel.jit.values import BOOL, Vec, at_least, at_most
from bevel.ops.fused import Formula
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
_SHORT_ROW_VECTORS = 32
# A kernel has six copies of its formula.
_MOST_JOINED_CYCLES = 16


def neutral(op: str, dtype: DType) -> float:
    """The result of a reduction over nothing."""
    if op not in ("ReduceMax", "ReduceMin"):
        return int(op == "ReduceProd")
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if op == "ReduceMax" else np.iinfo(dtype).max
    if dtype == BOOL:
        return op == "ReduceMin"
    return -math.inf if op == "ReduceMax" else math.inf


def _join_formulas(s: Schedule, steps: Sequence[Step]) -> list[Step]:
    """A short formula that only a reduction reads is computed in that reduction's place."""
    result: list[Step] = []
    waiting: dict[Node, Node] = {}
    for step in steps:
        node = step.nodes[0]
        if node in waiting:
            result.append(Step([waiting[node], node], partial(_of_formula, node=node)))
        elif reader := _reduction_of(node):
            waiting[reader] = node
        else:
            result.append(step)
    return result


JOINS.append(_join_formulas)


def _reduction_of(node: Node) -> Node | None:
    reader = node.output.sole_reader if node.op == "bevel.Elementwise" else None
    if reader is None or reader.op not in _COMBINE or reader.input(0) is not node.output:
        return None
    is_short = Recipe(node.attributes["formula"], ()).cycles <= _MOST_JOINED_CYCLES
    return reader if is_short and node.output.dtype.itemsize >= 4 and not is_free(reader) else None


def _of_formula(s: Schedule, *, node: Node) -> list[Tensor]:
    chain = present(node.inputs)[0].producer
    assert chain is not None
    operands = [s.tensor(x).broadcast_to(chain.output.shape) for x in present(chain.inputs)]
    return [_reduce(s, Terms(operands, chain.attributes["formula"]), node)]


@emitter(*_COMBINE, dtypes=ARITHMETIC)
def reduction(s: Schedule, x: Tensor, *_: Tensor | None, node: Node) -> Tensor:
    return _reduce(s, Terms([x]), node)


def _reduce(s: Schedule, x: Terms, node: Node) -> Tensor:
    axes = reduced_axes(node)
    inner = [a for a in x.order if x.shape[a] != 1][-1:]
    if inner and not x.is_unit(inner[0]):
        x = Terms([x.stored(s, x.order)])
    if inner and list(axes) == inner and has_short_rows(s, x.shape, inner[0]):
        x = Terms([short_rows_turned(s, x.stored(s, x.order), inner[0])])
    kept, gone = ([a for a in x.order if (a in axes) == side] for side in (False, True))
    lengths = [x.shape[a] for a in gone]
    sizes, strides = coalesce(lengths, [t.permute(gone).strides for t in x.operands])
    rest = zip((t.permute(kept) for t in x.operands), strides, strict=True)
    x = x._replace(operands=[t.view((*t.shape, *sizes), (*t.strides, *own)) for t, own in rest])
    for left in reversed(range(len(sizes))):
        op = "ReduceSum" if left and node.op == "ReduceMean" else node.op
        x = Terms([_reduce_last(s, x, op, product(lengths))])
    result = x.stored(s) if x.formula else x.operands[0]
    steps = dict(zip(kept, result.strides, strict=True))
    shown = sorted([*kept, *gone] if node.attributes.get("keepdims", 1) else kept)
    return result.view(node.output.shape, (steps.get(a, 0) for a in shown))


def _reduce_last(s: Schedule, x: Terms, op: str, divisor: Dim) -> Tensor:
    """`divisor` is for a mean."""
    first = "ReduceSum" if op == "ReduceMean" else op
    if (fold := _rows_to_a_line(s, x)) > 1:
        last = len(x.shape) - 1
        lines = x.operands[0].split(last, x.shape[-1] // fold, fold)
        order = (*range(last), last + 1, last)
        x = Terms([_reduce_last(s, x._replace(operands=[lines.permute(order)]), first, 1)])
    count = x.shape[-1]
    piece = _ROW_PIECE if x.is_unit(-1) else _COLUMN_PIECE
    if typical(count) > 2 * piece or (not isinstance(count, int) and not x.is_unit(-1)):
        x = Terms([_reduce_pieces(s, x, ceil_div(count, piece), piece, first, 1)])
    return _reduce_pieces(s, x, 1, x.shape[-1], op, divisor).pick(-1, 0)


def _rows_to_a_line(s: Schedule, x: Terms) -> int:
    """How many rows to take as one, where many lie end to end and each would leave lanes idle."""
    first, lanes = x.operands[0], s.target.lanes
    (*others, count), (*steps, width) = first.shape, first.strides
    is_narrow = isinstance(width, int) and 1 < width <= lanes // 2 and typical(count) > 24
    if x.operands[1:] or not is_narrow or (width, 1) not in zip(others, steps, strict=True):
        return 1
    folds = range(2, min(2 * lanes // typical(width), typical(count) // 4) + 1)
    whole = [n for n in folds if exact_quotient(count, n) is not None]
    return max(whole, default=1)


def _reduce_pieces(s: Schedule, x: Terms, pieces: Dim, piece: Dim, op: str, divisor: Dim) -> Tensor:
    """Reduces the last axis to `pieces` numbers, each from `piece` elements or what is left."""
    last, by_rows = len(x.shape) - 1, x.is_unit(-1)
    others = [a for a in x.order if a != last and x.shape[a] != 1]
    if not by_rows and not (others and x.is_unit(others[-1])):
        return _reduce_pieces(s, Terms([x.stored(s)]), pieces, piece, op, divisor)
    units = [a for a in range(last) if a not in others]
    order = [*units, *others, last] if by_rows else [*units, last, *others]
    out = s.allocate(x.dtype, (*x.shape[:-1], pieces), order)
    outer = [t.permute(others) for t in (out, *x.operands)]
    sizes, strides = coalesce(outer[0].shape, [t.strides for t in outer])
    width: Dim = 1
    count, recipe = x.shape[-1], x.recipe
    is_short = isinstance(count, int) and count <= _SHORT_ROW_VECTORS * s.target.lanes
    if by_rows and not (is_short and sizes and typical(sizes[-1]) >= _CHAINS):
        kernel: Callable[..., None] = _reduce_rows
        planes = [Plane.of(t, 0, 1 if t.is_unit(-1) else 0) for t in x.operands]
    else:
        kernel = _reduce_short_rows if by_rows else _reduce_columns
        pairs = zip(x.operands, strides[1:], strict=True)
        planes = [
            Plane.of(t, own[-1], int(t.is_unit(-1)))
            if by_rows
            else Plane.of(t, t.strides[-1], own[-1])
            for t, own in pairs
        ]
        width, sizes[-1] = sizes[-1], ceil_div(sizes[-1], _COLUMN_BLOCK)
        strides = [[*own[:-1], own[-1] * _COLUMN_BLOCK] for own in strides]
    steps = [(*own, piece * t.strides[-1]) for t, own in zip(x.operands, strides[1:], strict=True)]
    s.launch(
        kernel,
        (
            Reader(planes, steps, recipe.numbers),
            out,
            (*sizes, pieces),
            (*strides[0], out.strides[-1]),
        ),
        count,
        piece,
        divisor,
        width,
        items=product(sizes) * pieces,
        cost=piece * minimum(width, _COLUMN_BLOCK) * recipe.cycles // 8 + 40,
        complaint=COMPLAINT,
        op=op,
        formula=recipe.formula,
    )
    return out


def _places(k: Command, layout: Any) -> Iterator[tuple[Reader, Pointer, Sequence[Vec]]]:
    x, out, sizes, out_strides = layout
    for position in k.positions(sizes):
        yield x.at(k, position), out + k.dot(position, out_strides), position


def _finished(total: Vec, op: str, divisor: Vec) -> Vec:
    return total / at_least(divisor, 1).to(total.dtype) if op == "ReduceMean" else total


def _reduce_rows(
    k: Command,
    layout: Any,
    count: Vec,
    piece: Vec,
    divisor: Vec,
    width: Vec,
    *,
    op: str,
    formula: Formula,
) -> None:
    combine, step = _COMBINE[op], _CHAINS * k.lanes
    for x, out, position in _places(k, layout):
        length, start = at_most(count - position[-1] * piece, piece), neutral(op, out.dtype)
        total, whole = k.variable(k.vector(start, out.dtype)), length & -step
        for block in k.range(0, whole, _CHAIN_LENGTH * step):
            chains = [k.variable(k.vector(start, out.dtype)) for _ in range(_CHAINS)]
            for first in k.range(block, at_most(block + _CHAIN_LENGTH * step, whole), step):
                for number, chain in enumerate(chains):
                    chunk = Chunk(first + number * k.lanes, k.lanes)
                    chain.value = combine(chain.value, x.load(k, formula, 0, chunk))
            total.value = combine(total.value, reduce(combine, (chain.value for chain in chains)))
        for chunk in k.chunks(length - whole):
            rest = Chunk(chunk.start + whole, k.lanes, chunk.mask)
            total.value = combine(total.value, rest.keep(x.load(k, formula, 0, rest), start))
        out[0] = _finished(fold_lanes(total.value, combine), op, divisor)


def _reduce_short_rows(
    k: Command,
    layout: Any,
    count: Vec,
    piece: Vec,
    divisor: Vec,
    width: Vec,
    *,
    op: str,
    formula: Formula,
) -> None:
    """Several rows are the chains, and share the steps that combine their lanes."""
    for x, out, (*_, block, _) in _places(k, layout):
        rows, start = at_most(width - block * _COLUMN_BLOCK, _COLUMN_BLOCK), neutral(op, out.dtype)
        for first in k.range(0, rows, _CHAINS):
            lines = [at_most(first + i, rows - 1) for i in range(_CHAINS)]
            totals = [k.variable(k.vector(start, out.dtype)) for _ in range(_CHAINS)]
            for chunk in k.chunks(count):
                for line, total in zip(lines, totals, strict=True):
                    term = x.load(k, formula, line, chunk)
                    total.value = _COMBINE[op](total.value, chunk.keep(term, start))
            results = fold_each([total.value for total in totals], _COMBINE[op])
            results = _finished(results, op, divisor)
            for i, line in enumerate(lines):
                out[line] = results.lane(i)


def _reduce_columns(
    k: Command,
    layout: Any,
    count: Vec,
    piece: Vec,
    divisor: Vec,
    width: Vec,
    *,
    op: str,
    formula: Formula,
) -> None:
    for x, out, (*_, block, number) in _places(k, layout):
        length = at_most(count - number * piece, piece)
        for chunks in strips(k, at_most(width - block * _COLUMN_BLOCK, _COLUMN_BLOCK)):
            totals = [k.variable(k.vector(neutral(op, out.dtype), out.dtype)) for _ in chunks]
            for row in k.range(length):
                for chunk, total in zip(chunks, totals, strict=True):
                    total.value = _COMBINE[op](total.value, x.load(k, formula, row, chunk))
            for chunk, total in zip(chunks, totals, strict=True):
                chunk.store(out, _finished(total.value, op, divisor))


def strips(k: Kernel, count: Vec) -> Iterator[list[Chunk]]:
    """Walks `count` positions several vectors at a time, for work that is a chain in each."""
    whole = count & -(_CHAINS * k.lanes)
    for first in k.range(0, whole, _CHAINS * k.lanes):
        yield [Chunk(first + chain * k.lanes, k.lanes) for chain in range(_CHAINS)]
    for chunk in k.chunks(count - whole):
        yield [Chunk(chunk.start + whole, k.lanes, chunk.mask, chunk.count)]
