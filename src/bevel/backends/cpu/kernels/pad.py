"""Pad."""

from collections.abc import Sequence

import numpy as np

from bevel.backends.cpu.kernels.copying import copy
from bevel.backends.cpu.kernels.gather import Indexed, take
from bevel.backends.cpu.registry import emitter
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.cpu.tensor import Tensor
from bevel.dims import Dim
from bevel.graph import Node
from bevel.jit.commands import Command
from bevel.jit.memory import Pointer
from bevel.jit.values import I64, Vec, at_least, at_most, clamp
from bevel.ops.movement import pad_amounts


@emitter("Pad")
def pad(
    s: Schedule,
    x: Tensor,
    _pads: Tensor | None = None,
    filler: Tensor | None = None,
    *_: Tensor | None,
    node: Node,
    mode: str = "constant",
    value: float = 0,
) -> Tensor:
    """Copies what is kept, and then grows it by its margins, an axis at a time."""
    shape, facts, order = node.output.shape, node.graph.facts, x.order
    starts = []
    for axis, before in enumerate(pad_amounts(node)[0]):
        size, room = x.shape[axis], shape[axis]
        if (before, size) != (0, room):
            cropped = facts.minimum(facts.maximum(-before, 0), size)
            before = facts.minimum(facts.maximum(before, 0), room)
            x = x.slice(axis, cropped, facts.minimum(size - cropped, room - before))
        starts.append(before)
    if x.shape == shape:
        return x
    result = s.result(node.output, order)
    copy(s, x, _box(result, starts, x.shape))
    filler = Tensor.of(np.array(value, x.dtype)) if filler is None else filler.view((), ())
    sizes = list(x.shape)
    for axis in reversed(order):
        inner, first, end = _box(result, starts, sizes), starts[axis], starts[axis] + sizes[axis]
        starts[axis], sizes[axis] = 0, shape[axis]
        for start, count in ((0, first), (end, shape[axis] - end)):
            margin = _box(result, starts, sizes).slice(axis, start, count)
            if mode == "constant":
                copy(s, filler, margin)
            elif count != 0:
                with s.once_per_shape():
                    table = s.allocate(I64, (count,))
                    where = (start - first, end - first)
                    s.launch(_pad_sources, table, *where, items=count, cost=50, mode=mode)
                take(s, Indexed.along(inner, {axis: table}), margin)
    return result


def _box(x: Tensor, starts: Sequence[Dim], sizes: Sequence[Dim]) -> Tensor:
    for axis, (start, size) in enumerate(zip(starts, sizes, strict=True)):
        x = x.slice(axis, start, size)
    return x


def _pad_sources(k: Command, table: Pointer, start: Vec, size: Vec, *, mode: str) -> None:
    """For each position from `start` on, the one of the `size` real ones that it repeats."""
    period = at_least(size if mode == "wrap" else 2 * (size - 1), 1)
    for item in k.items():
        phase = ((start + item) % period + period) % period
        if mode == "edge":
            table[item] = clamp(start + item, 0, size - 1)
        else:
            table[item] = phase if mode == "wrap" else at_most(phase, period - phase)
