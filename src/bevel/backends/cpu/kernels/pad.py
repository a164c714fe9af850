"""Pad."""

import numpy as np

from bevel.backends.cpu.destinations import Margins
from bevel.backends.cpu.kernels.copying import copy, padded
from bevel.backends.cpu.kernels.gather import Indexed, take
from bevel.backends.cpu.registry import MARGINS, emitter
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor
from bevel.graph import Node
from bevel.jit.commands import Command
from bevel.jit.memory import Pointer
from bevel.jit.values import I64, Vec, at_least, at_most, clamp
from bevel.ops.movement import pad_amounts
from bevel.passes.rewrite import scalar


def _zero_margins(node: Node, s: Schedule) -> Margins | None:
    """What the node adds, if that is only zeros. Its input can then be computed between them."""
    before, after = pad_amounts(node)
    filler = node.attributes.get("value", 0) if node.input(2) is None else scalar(node.input(2))
    only_grows = all(isinstance(amount, int) and amount >= 0 for amount in (*before, *after))
    is_constant = node.attributes.get("mode", "constant") == "constant"
    return (before, after) if is_constant and filler == 0 and only_grows else None


MARGINS["Pad"] = _zero_margins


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
    if (margins := _zero_margins(node, s)) and s.destinations.has_room(x, *margins):
        return padded(s, x, *margins)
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
    copy(s, x, result.box(starts, x.shape))
    filler = Tensor.of(np.array(value, x.dtype)) if filler is None else filler.view((), ())
    sizes = list(x.shape)
    for axis in reversed(order):
        inner, first, end = result.box(starts, sizes), starts[axis], starts[axis] + sizes[axis]
        starts[axis], sizes[axis] = 0, shape[axis]
        for start, count in ((0, first), (end, shape[axis] - end)):
            margin = result.box(starts, sizes).slice(axis, start, count)
            if mode == "constant":
                copy(s, filler, margin)
            elif count != 0:
                with s.once_per_shape():
                    table = s.allocate(I64, (count,))
                    where = (start - first, end - first)
                    s.launch(_pad_sources, table, *where, items=count, cost=50, mode=mode)
                take(s, Indexed.along(inner, {axis: table}), margin)
    return result


def _pad_sources(k: Command, table: Pointer, start: Vec, size: Vec, *, mode: str) -> None:
    """For each position from `start` on, the one of the `size` real ones that it repeats."""
    period = at_least(size if mode == "wrap" else 2 * (size - 1), 1)
    for item in k.items():
        phase = ((start + item) % period + period) % period
        if mode == "edge":
            table[item] = clamp(start + item, 0, size - 1)
        else:
            table[item] = phase if mode == "wrap" else at_most(phase, period - phase)
