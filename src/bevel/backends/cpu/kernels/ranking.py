"""ArgMax, ArgMin and TopK. Among equal elements, the first ranks highest unless told otherwise."""

from collections.abc import Sequence
from typing import Any

from bevel.backends.cpu.kernels.columns import lies_across, short_rows_turned
from bevel.backends.cpu.kernels.copying import with_unit_axis
from bevel.backends.cpu.kernels.lines import Lines
from bevel.backends.cpu.kernels.reductions import neutral
from bevel.backends.cpu.kernels.sorting import Room, key_of, key_type, last_key, sort_best
from bevel.backends.cpu.kernels.walk import Walk
from bevel.backends.cpu.registry import NUMBERS, emitter
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor
from bevel.dims import minimum
from bevel.graph import Node
from bevel.jit.across import fold_lanes
from bevel.jit.commands import Command
from bevel.jit.memory import Chunk
from bevel.jit.values import I64, Vec, at_least, at_most, select
from bevel.ops.checks import replaced

_MOST_IN_REGISTERS = 4


@emitter("ArgMax", "ArgMin", dtypes=NUMBERS)
def arg_extreme(
    s: Schedule,
    x: Tensor,
    *,
    node: Node,
    axis: int = 0,
    keepdims: int = 1,
    select_last_index: int = 0,
) -> Tensor:
    """NaN is passed over."""
    axis %= x.rank
    x = short_rows_turned(s, x, axis)
    count, out = x.shape[axis], s.allocate(I64, replaced(x.shape, axis, 1), x.order)
    options: dict[str, Any] = {"largest": node.op == "ArgMax", "last": bool(select_last_index)}
    if x.is_unit(axis) and count != 1:
        lines = Lines.along(axis, x, out)
        s.launch(_arg_along, lines, count, items=lines.items, cost=count // 2 + 40, **options)
    else:
        walk = Walk.over([out, x.slice(axis, 0, 1)], x.order)
        cost = walk.block_size * count // 4
        s.launch(_arg_across, walk, count, x.strides[axis], items=walk.items, cost=cost, **options)
    return out if keepdims else out.pick(axis, 0)


def _arg_along(k: Command, lines: Lines, count: Vec, *, largest: bool, last: bool) -> None:
    better, earlier = at_least if largest else at_most, at_least if last else at_most
    for row, out in lines.each(k):
        worst = neutral("ReduceMax" if largest else "ReduceMin", row.dtype)
        best = k.variable(k.vector(worst, row.dtype))
        for chunk in k.chunks(count):
            best.value = better(best.value, chunk.load(row, worst))
        top = fold_lanes(best.value, better)
        found = k.variable((k.constant(0) if last else count - 1).splat(k.lanes))
        for chunk in k.chunks(count):
            hit = chunk.keep(chunk.load(row) == top, False)
            found.value = select(hit, earlier(found.value, chunk.positions), found.value)
        out[0] = fold_lanes(found.value, earlier)


def _arg_across(
    k: Command, walk: Walk, count: Vec, stride: Vec, *, largest: bool, last: bool
) -> None:
    for (out, x), rows, columns in walk.blocks(k):
        for row in k.range(rows):
            for chunk in k.chunks(columns):
                best, found = k.variable(x.load(row, chunk)), k.variable(k.vector(0, I64))
                for index in k.range(1, count):
                    value = chunk.load(x.row(row) + index * stride, stride=x.column_step)
                    high, low = (value, best.value) if largest else (best.value, value)
                    wins = (high >= low if last else high > low) | (best.value != best.value)
                    best.value = select(wins, value, best.value)
                    found.value = select(wins, index, found.value)
                chunk.store(out.row(row), found.value)


@emitter("TopK", dtypes=NUMBERS)
def top_k(
    s: Schedule, x: Tensor, *_: Tensor, node: Node, axis: int = -1, largest: int = 1
) -> list[Tensor]:
    """The results are always sorted. NaN ranks above every number."""
    axis %= x.rank
    shape = next(filter(None, node.outputs)).shape
    count, kept, is_largest = x.shape[axis], shape[axis], bool(largest)
    if isinstance(kept, int) and 0 < kept <= _MOST_IN_REGISTERS:
        x = short_rows_turned(s, x, axis)
        if count == 1 or lies_across(s, x, axis):
            return _top_of_columns(s, x, axis, kept, is_largest)
    x, order = with_unit_axis(s, x, axis), [*(a for a in x.order if a != axis), axis]
    results = [s.allocate(dtype, shape, order) for dtype in (x.dtype, I64)]
    lines = Lines.along(axis, x, *results)
    if kept == 1:
        s.launch(_top_one, lines, count, items=lines.items, cost=count + 40, largest=is_largest)
        return results
    items, cost, room = (
        lines.items * minimum(kept, 1),
        count + 100 * kept,
        Room.of(s, count, x.dtype),
    )
    s.launch(_top_k, lines, count, kept, room, items=items, cost=cost, largest=is_largest)
    return results


def _top_of_columns(s: Schedule, x: Tensor, axis: int, kept: int, largest: bool) -> list[Tensor]:
    shape, count = replaced(x.shape, axis, kept), x.shape[axis]
    results = [s.allocate(dtype, shape, x.order) for dtype in (x.dtype, I64)]
    walk = Walk.over([t.slice(axis, 0, 1) for t in (*results, x)], x.order)
    steps, cost = (results[0].strides[axis], x.strides[axis]), walk.block_size * count * kept // 2
    s.launch(
        _top_across, walk, count, steps, items=walk.items, cost=cost, kept=kept, largest=largest
    )
    return results


def _top_across(
    k: Command, walk: Walk, count: Vec, steps: Sequence[Vec], *, kept: int, largest: bool
) -> None:
    """Each lane inserts its elements into a sorted list, whose places are filled in turn."""
    for (*results, x), rows, columns in walk.blocks(k):
        dtypes = key_type(x.first.dtype), x.first.dtype, I64
        for row in k.range(rows):
            for chunk in k.chunks(columns):
                best = [[k.variable(k.vector(0, dtype)) for dtype in dtypes] for _ in range(kept)]
                for index in k.range(count):
                    value = chunk.load(x.row(row) + index * steps[1], stride=x.column_step)
                    new = key_of(value, descending=largest), value, index.splat(k.lanes)
                    old = [[part.value for part in entry] for entry in best]
                    wins = [(new[0] < entry[0]) | (index <= i) for i, entry in enumerate(old)]
                    for i, entry in enumerate(best):
                        for j, part in enumerate(entry):
                            comer = select(wins[i - 1], old[i - 1][j], new[j]) if i else new[j]
                            part.value = select(wins[i], comer, old[i][j])
                for i, entry in enumerate(best):
                    for out, part in zip(results, entry[1:], strict=True):
                        chunk.store(out.row(row) + i * steps[0], part.value)


def _top_one(k: Command, lines: Lines, count: Vec, *, largest: bool) -> None:
    """Each lane keeps its best key and the start of the vector that had it."""
    for row, values, indices in lines.each(k):
        last = last_key(row.dtype)
        best, found = k.variable(k.vector(last, key_type(row.dtype))), k.variable(k.vector(0, I64))
        for chunk in k.chunks(count):
            keys = chunk.keep(key_of(chunk.load(row), descending=largest), last)
            found.value = select(keys < best.value, chunk.start, found.value)
            best.value = at_most(best.value, keys)
        is_top = best.value == fold_lanes(best.value, at_most)
        places = found.value + Chunk(k.constant(0), k.lanes).positions
        indices[0] = index = fold_lanes(select(is_top, places, count), at_most)
        values[0] = row[index]


def _top_k(k: Command, lines: Lines, count: Vec, kept: Vec, room: Room, *, largest: bool) -> None:
    for row, values, indices in lines.each(k):
        limit = k.constant(last_key(row.dtype), room.entries.keys.dtype)
        k.call(sort_best, room, k.stack(1, I64), row, count, kept, limit, descending=largest)
        for place in k.range(kept):
            index = room.entries.indices[place]
            values[place], indices[place] = row[index], index
