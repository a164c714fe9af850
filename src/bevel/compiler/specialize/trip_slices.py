"""Slices that move with a loop's counter, such as `x[:, i : i + 1]`, as Gathers of a fixed size.

Slice clamps its bounds, so in general its shape depends on the trip. Under a guard that even the
last trip stays inside the tensor it does not, and the loop can run natively.
"""

from typing import Any

import numpy as np

from bevel.compiler.specialize.inputs import checkpoint, unknown_ancestry
from bevel.dims import Dim, Expr, less_equal, substitute, symbol, symbols_of
from bevel.graph import Array, Node, Value, present
from bevel.ops import infer_node
from bevel.ops.registry import UNINFERRED
from bevel.passes.rewrite import Patch

_TRIP = "trip#"


def follows_counter(node: Node, counter: Value) -> bool:
    """Whether this is a Slice whose bounds would be known if the counter were."""
    unknown = [value for value in present(node.operands[1:]) if value.known is None]
    return (
        node.op == "Slice"
        and all(value.constant is not None for value in present(node.operands[3:]))
        and all(unknown_ancestry(value)[0] == [counter] for value in unknown)
    )


def slice_as_gather(node: Node, counter: Value, trips: Dim) -> list[Node] | None:
    """Replaces such a Slice and gives the new nodes in order, or None if its length may change."""
    x, starts, ends, axes, steps = (*node.operands, None, None)[:5]
    assert x is not None and starts is not None and ends is not None
    bounds = _in_terms_of_trip([starts, ends], counter)
    if bounds is None:
        return None
    count = len(bounds[0])
    axis_list = range(count) if axes is None else axes.contents.tolist()
    step_list = [1] * count if steps is None else steps.contents.tolist()
    if not count == len(bounds[1]) == len(axis_list) == len(step_list):
        return None
    if len({axis % x.rank for axis in axis_list if -x.rank <= axis < x.rank}) < count:
        return None
    ranges = list(zip(*(b.tolist() for b in bounds), axis_list, step_list, strict=True))
    moving = [_TRIP in symbols_of([start, end]) for start, end, _, _ in ranges]
    for (start, end, axis, step), moves in zip(ranges, moving, strict=True):
        if moves and (step != 1 or not _stays_inside(node, start, end, x.shape[axis], trips)):
            return None
    patch = Patch(node)
    for index, (start, end, axis, step) in enumerate(ranges):
        if moving[index]:
            first = patch.cast(patch.add("Gather", starts, np.int64(index)), np.int64)
            offsets = patch.add("Range", *map(patch.dims, (0, end - start, 1)))
            x = patch.add("Gather", x, patch.add("Add", offsets, first), axis=axis)
        else:
            x = patch.add("Slice", x, [start], [end], [axis], [step])
    patch.replace_outputs(x)
    return patch.commit(sweep=False)


def _in_terms_of_trip(values: list[Value], counter: Value) -> list[Array] | None:
    """The elements of some vectors, as expressions of a symbol that stands for the counter."""
    facts = counter.graph.facts
    nodes = [node for value in values if value.known is None for node in unknown_ancestry(value)[1]]
    changed = [counter, *(value for node in nodes for value in present(node.outputs))]
    before = [(value, value.type, value.known) for value in changed]
    restore_facts, guard_count = checkpoint(facts), len(facts.guards)
    try:
        counter.known = np.full((1,) * counter.rank, symbol(_TRIP), object)
        for node in nodes:
            infer_node(node)
        is_exact = len(facts.guards) == guard_count and all(value.rank == 1 for value in values)
        return [value.contents for value in values] if is_exact else None
    except UNINFERRED:
        return None
    finally:
        restore_facts()
        for value, type, known in before:
            value.type, value.known = type, known


def _stays_inside(node: Node, start: Any, end: Any, size: Dim, trips: Dim) -> bool:
    first, second, last = (substitute(start, {_TRIP: trip}) for trip in (0, 1, trips - 1))
    stride, length = second - first, end - start
    if not isinstance(start, Expr) or start != first + stride * symbol(_TRIP):
        return False
    orders = ((0, length), (0, stride), (0, first), (last + length, size))
    return _TRIP not in symbols_of([length]) and all(
        node.graph.facts.decide(less_equal(low, high), usually=True) for low, high in orders
    )
