"""The blocked matrix product that MatMul and the convolutions are written with."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bevel.backends.cpu.kernels.copying import copy, laid_out
from bevel.backends.cpu.kernels.functions import COMPLAINT
from bevel.backends.cpu.products.block import multiply_block
from bevel.backends.cpu.products.blocking import MOST_ROWS, SMALL_WEIGHTS, Blocks, choose_blocks
from bevel.backends.cpu.products.epilogue import Epilogue, Outputs
from bevel.backends.cpu.products.panels import Panels, packed
from bevel.backends.cpu.products.tile import Left
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor, coalesce, typical
from bevel.dims import Dim, Expr, ceil_div, exact_quotient, maximum, minimum, product
from bevel.jit.commands import Command
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Chunk, Pointer
from bevel.jit.values import F32, I64, Vec, at_most
from bevel.ops.fused import Formula

RUN = 4
_FEW_ROWS = 96


class Axes(NamedTuple):
    sizes: Sequence[Any]
    strides: Sequence[Any]


def multiply(
    s: Schedule, left: Tensor, right: Tensor, epilogue: Epilogue, *, paired: bool = False
) -> None:
    """[*lead, *depth] times [*lead, depth, columns] gives [*lead, columns].

    The left side's depth may be several axes. The leading axes along which `right` only repeats
    become the rows, as far as the result and the epilogue's operands can be walked as one axis.
    """
    if 0 in epilogue.sums.shape:
        return
    count = epilogue.sums.rank - 1
    repeats = [axis for axis in range(count) if right.shape[axis] == 1 or right.strides[axis] == 0]
    order = [*(axis for axis in range(count) if axis not in repeats), *repeats]

    def ordered(x: Tensor) -> Tensor:
        return x.permute((*order, *range(count, x.rank)))

    left, right, epilogue = ordered(left), ordered(right), epilogue.viewed(ordered)
    lead, first = left.shape[:count], count - len(repeats)
    split = _first_row_axis(first, epilogue.tensors)
    few_rows = split > first and typical(product(lead[split:])) < _FEW_ROWS
    if not few_rows or typical(product(right.shape[-2:])) <= SMALL_WEIGHTS:
        _launch(s, left, right, epilogue, split, paired)
        return
    # Reading large weights again for every few rows would cost more than these copies.
    result = s.allocate(epilogue.result.dtype, epilogue.result.shape)
    dense = replace(
        epilogue,
        sums=result if result.dtype == F32 else s.allocate(F32, result.shape),
        result=result,
        addend=epilogue.addend and _evenly_spaced(s, epilogue.addend, first),
        operands=tuple(_evenly_spaced(s, x, first) for x in epilogue.operands),
    )
    _launch(s, left, right, dense, first, paired)
    copy(s, result, epilogue.result)


def _first_row_axis(first: int, tensors: Sequence[Tensor]) -> int:
    """The first axis, from `first` on, after which all the tensors' rows are evenly spaced."""
    lead = tensors[0].shape[:-1]
    while len(coalesce(lead[first:], [x.strides[first:-1] for x in tensors])[0]) > 1:
        first += 1
    return first


def _evenly_spaced(s: Schedule, x: Tensor, first: int) -> Tensor:
    return x if _first_row_axis(first, [x]) == first else laid_out(s, x)


def _launch(
    s: Schedule, left: Tensor, right: Tensor, epilogue: Epilogue, split: int, paired: bool
) -> None:
    count = epilogue.sums.rank - 1
    lead, (depth, columns) = left.shape[:count], right.shape[-2:]
    offsets, run = depth_offsets(s, left.shape[count:], left.strides[count:])
    panels = Panels.of(s.target, columns, run)._replace(paired=paired)
    if right.unrepeated(count).array is not None:
        panels = panels.folded(s.target, typical(depth), typical(columns))
    weights = packed(s, right, panels)
    outer, rows = [axis for axis in range(split) if lead[axis] != 1], product(lead[split:])
    if typical(weights.storage.size) <= 4 * SMALL_WEIGHTS:
        # Items that read the same rows follow each other, as the phases of a ConvTranspose do.
        outer.sort(key=lambda axis: left.strides[axis] == 0)

    def stacked(x: Tensor) -> Tensor:
        _, (steps,) = coalesce(lead[split:], [x.strides[split:count]])
        strides = (*(x.strides[axis] for axis in outer), *(steps or [0]), x.strides[-1])
        return x.view((*(lead[axis] for axis in outer), rows, columns), strides)

    sizes, (steps,) = coalesce(lead[split:], [left.strides[split:count]])
    # Windows overlap, so a row may bring fewer new elements than it reads.
    fresh = min(typical(depth), max(abs(typical(steps[-1])), 1) * 3) if steps else 1
    blocks = choose_blocks(
        s, tuple(lead[a] for a in outer), rows, columns, offsets.size, fresh, panels
    )
    outputs, formula = epilogue.viewed(stacked).argument()
    vectors = ceil_div(minimum(blocks.block_columns, columns), s.target.lanes)
    s.launch(
        _product,
        blocks,
        (left, [left.strides[axis] for axis in outer], Axes(sizes or [1], steps or [0]), offsets),
        (weights, [weights.strides[axis] for axis in outer]),
        outputs,
        items=product(blocks.outer) * blocks.down * blocks.across,
        cost=(rows // maximum(blocks.down, 1) + 2) * vectors * (depth // 2 + epilogue.cycles),
        complaint=COMPLAINT,
        panels=panels,
        formula=formula,
        small_weights=isinstance(depth, int) and 0 < typical(depth * columns) <= SMALL_WEIGHTS,
    )


def depth_offsets(s: Schedule, sizes: Sequence[Dim], strides: Sequence[Dim]) -> tuple[Tensor, int]:
    """The offset of each run of a row's elements, and the length of a run."""
    sizes, (strides,) = coalesce(sizes, [strides])
    runs = exact_quotient(sizes[-1], RUN) if sizes and strides[-1] == 1 else None
    run = 1 if runs is None else RUN
    if runs is not None:
        sizes[-1], strides[-1] = runs, RUN
    if not any(isinstance(n, Expr) for n in (*sizes, *strides)):
        table = np.zeros((), np.int64)
        for size, stride in zip(sizes, strides, strict=True):
            table = np.add.outer(table, np.arange(typical(size)) * typical(stride))
        return s.shared(table.reshape(-1)), run
    with s.once_per_shape():
        offsets = s.allocate(I64, (product(sizes),))
        s.launch(_list_offsets, offsets, Axes(sizes, strides), items=offsets.size, cost=20)
    return offsets, run


def _list_offsets(k: Command, offsets: Pointer, axes: Axes) -> None:
    for item in k.items():
        offsets[item] = k.dot(k.unravel(item, axes.sizes), axes.strides)


def list_starts(k: Kernel, starts: Pointer, axes: Axes, first: Vec, count: Vec) -> None:
    """The offsets of `count` positions in a box. It may write a vector beyond them."""
    done = k.variable(0)
    with k.repeat_while(lambda: done.value < count):
        position = k.unravel(first + done.value, axes.sizes)
        length = at_most(axes.sizes[-1] - position[-1], count - done.value)
        lanes, stride = k.lanes // 2, axes.strides[-1]
        line = k.variable(Chunk(k.constant(0), lanes).positions * stride)
        line.value = line.value + k.dot(position, axes.strides)
        for index in k.range(0, length, lanes):
            (starts + done.value + index).store(line.value)
            line.value = line.value + stride * lanes
        done.value = done.value + length


def _product(
    k: Command,
    blocks: Blocks,
    left_side: tuple[Pointer, Sequence[Vec], Axes, Pointer],
    right_side: tuple[Pointer, Sequence[Vec]],
    outputs: Outputs,
    *,
    panels: Panels,
    formula: Formula | None,
    small_weights: bool,
) -> None:
    (left, left_strides, row_axes, offsets), (right, right_strides) = left_side, right_side
    starts, depth = k.stack(MOST_ROWS + k.lanes, I64), blocks.runs * panels.run
    k.flush_subnormals()
    for item in k.items():
        *outer, down, across = k.unravel(item, [*blocks.outer, blocks.down, blocks.across])
        row, rows = k.share(blocks.rows, blocks.down, down)
        begin = across * blocks.block_columns
        end = at_most(begin + blocks.block_columns, blocks.columns)
        list_starts(k, starts, row_axes, row, rows)
        first, weights = left + k.dot(outer, left_strides), right + k.dot(outer, right_strides)
        place = (outer, row, begin)
        k.call(
            multiply_block,
            outputs.sums.at(k, *place),
            Left(first, starts, rows, offsets, blocks.runs),
            weights + begin * depth,
            end - begin,
            outputs.finish(k, *place),
            blocks.block_runs,
            None if small_weights else weights + end * depth,
            panels=panels,
        )
        outputs.complete(k, formula, rows, end - begin, *place)
