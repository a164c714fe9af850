"""Putting new keys and values after the old: in a copy, or in a generator's own buffer."""

from typing import Any

from bevel.backends.cpu.kernels.copying import with_unit_axis
from bevel.backends.cpu.kernels.walk import Walk
from bevel.backends.cpu.registry import emitter
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor
from bevel.graph import Node
from bevel.jit.commands import Command
from bevel.jit.memory import Pointer
from bevel.jit.values import F32, Vec, at_most
from bevel.ops.caches import SHORT_PAST


@emitter("bevel.Append", dtypes=(F32,))
def append(
    s: Schedule, past: Tensor, rows: Tensor, starts: Tensor, *_: Tensor, node: Node
) -> Tensor:
    out = s.result(node.output, range(4))
    batch, heads, length, width = out.shape
    s.launch(
        _append,
        [
            (x, x.strides[:3], x.shape[2])
            for x in (with_unit_axis(s, t, 3) for t in (past, rows, out))
        ],
        (starts, starts.strides[0]),
        (heads, width),
        items=batch * heads,
        cost=length * width // 2,
        complaint=SHORT_PAST,
    )
    return out


def _append(k: Command, tensors: Any, starts: Any, sizes: Any) -> None:
    heads, width = sizes
    (_, _, room), (_, _, count), (_, _, length) = tensors
    for item in k.items():
        place = k.unravel(item, [0, heads])
        past, rows, out = ((x + k.dot(place, steps[:2]), steps[2]) for x, steps, _ in tensors)
        start = starts[0][place[0] * starts[1]]
        k.check((start >= 0) & (start <= at_most(room, length)), start)
        end = at_most(start + count, length)
        for source, first, stop in ((past, 0, start), (rows, start, end), (None, end, length)):
            for row in k.range(first, stop):
                line = source and source[0] + (row - first) * source[1]
                for chunk in k.chunks(width):
                    chunk.store(out[0] + row * out[1], chunk.load(line) if line else k.vector(0.0))


@emitter("bevel.Filled")
def filled(s: Schedule, buffer: Tensor, *_: Tensor, node: Node, axis: int) -> Tensor:
    return buffer.slice(axis, 0, node.output.shape[axis])


@emitter("bevel.Store")
def store(
    s: Schedule, buffer: Tensor, rows: Tensor, start: Tensor, *_: Tensor, axis: int
) -> Tensor:
    count = rows.shape[axis]
    walk = Walk.over([buffer.slice(axis, 0, count).as_bits(), rows.as_bits()], range(buffer.rank))
    s.launch(
        _store,
        walk,
        start,
        buffer.strides[axis],
        buffer.shape[axis] - count,
        items=walk.items,
        cost=walk.block_size // 2,
        complaint="the cache has no room at row {}",
    )
    return buffer


def _store(k: Command, walk: Walk, start: Pointer, stride: Vec, last_start: Vec) -> None:
    k.check((start[0] >= 0) & (start[0] <= last_start), start[0])
    for (target, source), rows, columns in walk.blocks(k):
        target = target._replace(first=target.first + start[0] * stride)
        for row in k.range(rows):
            if target.step is None:
                for chunk in k.chunks(columns):
                    chunk.store(target.row(row), source.load(row, chunk))
                continue
            for column in k.range(columns):
                target.at(row, column).first[0] = source.at(row, column).first[0]
