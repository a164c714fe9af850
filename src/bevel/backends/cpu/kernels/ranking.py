"""ArgMax, ArgMin and TopK. Among equal elements, the first ranks highest unless told otherwise."""

from typing import Any, NamedTuple

from bevel.backends.cpu.kernels.columns import short_rows_turned
from bevel.backends.cpu.kernels.copying import with_unit_axis
from bevel.backends.cpu.kernels.lines import Lines
from bevel.backends.cpu.kernels.reductions import neutral
from bevel.backends.cpu.kernels.walk import Walk
from bevel.backends.cpu.registry import NUMBERS, emitter
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor
from bevel.dims import minimum
from bevel.graph import Node
from bevel.jit.across import fold_lanes
from bevel.jit.commands import Command
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Pointer
from bevel.jit.values import I64, Vec, at_least, at_most, select
from bevel.ops.checks import replaced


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
    if x.is_unit(axis):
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
    x, shape = with_unit_axis(s, x, axis), next(filter(None, node.outputs)).shape
    order = [*(a for a in x.order if a != axis), axis]
    results = [s.allocate(dtype, shape, order) for dtype in (x.dtype, I64)]
    lines, count, kept = Lines.along(axis, x, *results), x.shape[axis], shape[axis]
    items, cost = lines.items * minimum(kept, 1), 3 * count + 300 * kept
    s.launch(_top_k, lines, count, kept, items=items, cost=cost, largest=bool(largest))
    return results


def _beats(a: Vec, b: Vec, largest: bool) -> Vec:
    a, b = (a, b) if largest else (b, a)
    return ~(a <= b) & (b == b)


class _Heap(NamedTuple):
    """Values and their indices, with the one that ranks lowest at the root."""

    values: Pointer
    indices: Pointer

    def get(self, place: Vec | int) -> tuple[Vec, Vec]:
        return self.values[place], self.indices[place]

    def put(self, place: Vec, entry: tuple[Vec, Vec]) -> None:
        self.values[place], self.indices[place] = entry


def _sink(
    k: Kernel, heap: _Heap, size: Vec, start: Vec, entry: tuple[Vec, Vec], *, largest: bool
) -> None:
    """Puts `entry` in place of the one at `start`, and restores the order below that."""

    def outranks(a: tuple[Vec, Vec], b: tuple[Vec, Vec]) -> Vec:
        return _beats(a[0], b[0], largest) | ~_beats(b[0], a[0], largest) & (a[1] < b[1])

    place = k.variable(start)
    with k.repeat_while(lambda: 2 * place.value + 1 < size):
        left = 2 * place.value + 1
        right = at_most(left + 1, size - 1)
        lower = select(outranks(heap.get(left), heap.get(right)), right, left)
        with k.when(outranks(heap.get(lower), entry)):
            heap.put(place.value, entry)
            k.stop()
        heap.put(place.value, heap.get(lower))
        place.value = lower
    heap.put(place.value, entry)


def _top_k(k: Command, lines: Lines, count: Vec, kept: Vec, *, largest: bool) -> None:
    for row, values, indices in lines.each(k):
        heap = _Heap(values, indices)
        for step in k.range(kept):
            place = kept - 1 - step
            k.call(_sink, heap, kept, place, (row[place], place), largest=largest)
        for index in k.range(kept, count):
            with k.when(_beats(row[index], values[0], largest)):
                k.call(_sink, heap, kept, 0, (row[index], index), largest=largest)
        for step in k.range(1, kept):
            size = kept - step
            displaced = heap.get(size)
            heap.put(size, heap.get(0))
            k.call(_sink, heap, size, 0, displaced, largest=largest)
