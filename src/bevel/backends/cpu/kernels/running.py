"""CumSum and CumProd."""

from typing import Any

from bevel.backends.cpu.kernels.lines import Lines
from bevel.backends.cpu.kernels.walk import Walk
from bevel.backends.cpu.registry import NUMBERS, emitter
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor
from bevel.graph import Node, present
from bevel.jit.commands import Command
from bevel.jit.kernel import Variable
from bevel.jit.values import Vec, at_most

_STRIP = 1024


@emitter("CumSum", "CumProd", dtypes=NUMBERS)
def running(
    s: Schedule, x: Tensor, *_: Tensor, node: Node, exclusive: int = 0, reverse: int = 0
) -> Tensor:
    axis = node.graph.facts.concrete(present(node.inputs)[1].contents.item()) % x.rank
    count, result = x.shape[axis], s.allocate(x.dtype, x.shape, x.order)
    source, target = (t.slice(axis, count - 1, count, -1) if reverse else t for t in (x, result))
    line = (count, target.strides[axis], source.strides[axis])
    options: dict[str, Any] = {"multiplies": node.op == "CumProd", "exclusive": bool(exclusive)}
    if result.is_unit(axis) and count != 1:
        lines = Lines.along(axis, target, source)
        s.launch(_run_along, lines, *line, items=lines.items, cost=4 * count, **options)
    else:
        walk = Walk.over([t.slice(axis, 0, 1) for t in (target, source)], x.order)
        cost = walk.block_size * count // 2
        s.launch(_run_across, walk, *line, items=walk.items, cost=cost, **options)
    return result


def _advanced(total: Variable, term: Vec, *, multiplies: bool, exclusive: bool) -> Vec:
    before = total.value
    total.value = before * term if multiplies else before + term
    return before if exclusive else total.value


def _run_along(
    k: Command, lines: Lines, count: Vec, out_step: Vec, step: Vec, **options: bool
) -> None:
    for out, x in lines.each(k):
        total = k.variable(k.constant(options["multiplies"], x.dtype))
        for index in k.range(count):
            out[index * out_step] = _advanced(total, x[index * step], **options)


def _run_across(
    k: Command, walk: Walk, count: Vec, out_step: Vec, step: Vec, **options: bool
) -> None:
    """Takes whole rows in turn, since a column of a wide matrix falls in one set of the cache."""
    for (out, x), rows, columns in walk.blocks(k):
        totals = k.stack(_STRIP, x.first.dtype)
        for row in k.range(rows):
            for start in k.range(0, columns, _STRIP):
                width = at_most(columns - start, _STRIP)
                for place in k.range(0, width, k.lanes):
                    (totals + place).store(k.vector(options["multiplies"], totals.dtype))
                source, target = (plane.at(row, start).first for plane in (x, out))
                for index in k.range(count):
                    for chunk in k.chunks(width):
                        total = k.variable((totals + chunk.start).load(k.lanes))
                        term = chunk.load(source + index * step, stride=x.column_step)
                        chunk.store(target + index * out_step, _advanced(total, term, **options))
                        (totals + chunk.start).store(total.value)
