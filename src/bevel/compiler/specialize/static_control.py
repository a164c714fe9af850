"""Typing a Loop once for all trips, or an If for both ways, so that it runs natively."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from bevel import limits
from bevel.compiler.placement import Placer
from bevel.compiler.specialize.bodies import enter_body, loop_body, stack_axes, unknown_captures
from bevel.compiler.specialize.carving import needed_nodes, supply_known
from bevel.compiler.specialize.inputs import unknown_ancestry
from bevel.dims import INT64_MAX, Dim, Facts, less_equal, maximum, minimum, product
from bevel.graph import Graph, Node, Value, extract, present
from bevel.ops.contents import is_small
from bevel.passes.infer import canonicalize
from bevel.passes.rewrite import Patch

# A loop that may stop early fills stacks of at most this much, as often as it needs to.
_BATCH_BYTES = 16 << 20
_BATCH_ROWS = 4096
_BRANCHES_IN_AN_ARENA = 16
_NATIVE = "cpu"


class Walk(Protocol):
    """The typing of the graph that holds a branch or a loop."""

    facts: Facts
    placer: Placer

    def nested(self, body: Graph, owner: Node) -> Walk: ...

    def walk(self) -> None: ...


class NotStatic(Exception):
    """A shape in the body depends on the trip or on data, or the body needs several backends.

    Knowing the elements of `needed`, if there is such a value, might remove the obstacle.
    """

    def __init__(self, needed: Value | None = None) -> None:
        self.needed = needed


def typed_loop_body(loop: Node, outer: Walk) -> Graph:
    """The body of a `bevel.Loop` that would do what `loop` does."""
    _require_native(loop, outer)
    body = loop_body(loop)
    going = body.inputs.pop(1)
    body.input_ids.pop(1)
    going.data = going.known = np.ones((1,) * going.rank, bool)
    for value, dtype in zip(loop.operands, (np.int64, bool), strict=False):
        if value is not None:
            _require_scalar(value, dtype, outer)
    _type_body(body, loop, outer)
    _require_scalar(body.outputs[0], bool, outer)
    _require_same_types(body.inputs[1:], body.outputs[1 : len(body.inputs)], outer)
    return body


def has_known_length(loop: Node, body: Graph) -> bool:
    """Whether the loop has no stacks, or always makes as many trips as its limit says."""
    if len(body.outputs) == len(body.inputs):
        return True
    limit, conditions = loop.input(0), present([loop.input(1), body.outputs[0]])
    always = all(value.constant is not None and value.constant.all() for value in conditions)
    return always and limit is not None and limit.known is not None


def static_loop(loop: Node, body: Graph) -> list[Node]:
    """Replaces a loop of known length, and gives the new nodes in order."""
    limit, going, *states = (*loop.operands, None, None)[: 1 + len(body.inputs)]
    has_stacks = len(body.outputs) > len(body.inputs)
    rows = maximum(limit.contents.item(), 0) if has_stacks and limit is not None else 0
    stacks = zip(stack_axes(loop), body.outputs[len(body.inputs) :], strict=True)
    if not all(-row.rank - 1 <= axis <= row.rank for axis, row in stacks):
        raise NotStatic
    patch = Patch(loop)
    counters = (np.int64(0), limit or np.int64(INT64_MAX), going or np.True_)
    node = _loop_node(patch.graph, [*counters, *states], unknown_captures(loop), body, rows)
    patch.added.append(node)
    results = present(node.outputs[2:])
    for index, axis in enumerate(stack_axes(loop), len(states)):
        rank = results[index].rank
        order = list(range(1, rank))
        order.insert(axis % rank, 0)
        results[index] = patch.transpose(results[index], order)
    patch.replace_outputs(results[: len(loop.outputs)])
    return patch.commit(sweep=False)


def batch_graph(loop: Node, body: Graph) -> Graph:
    """Makes some trips of a loop whose length only running tells, through one `bevel.Loop`."""
    graph = Graph(loop.graph.name, loop.graph.opsets)
    counters = [("first", np.int64), ("limit", np.int64), ("going", bool)]
    inputs = [graph.add_input(name, dtype, ()) for name, dtype in counters]
    for index, value in enumerate((*body.inputs[1:], *body.captures)):
        inputs.append(graph.add_input(str(index), value.dtype, value.shape))
    row_bytes = sum(row.size * row.dtype.itemsize for row in body.outputs[len(body.inputs) :])
    rows = maximum(minimum(_BATCH_BYTES // maximum(row_bytes, 1), _BATCH_ROWS), 1)
    count = 2 + len(body.inputs)
    node = _loop_node(graph, inputs[:count], inputs[count:], body, rows)
    node.origins = loop.origins
    graph.set_outputs(present(node.outputs))
    return graph


def static_if(branch: Node, outer: Walk) -> list[Node]:
    """Replaces an If on data by a `bevel.If`."""
    _require_native(branch, outer)
    bodies: dict[str, Any] = {n: enter_body(branch, n) for n in ("then_branch", "else_branch")}
    for body in bodies.values():
        if body.inputs or len(body.outputs) != len(branch.outputs):
            raise NotStatic
        _type_body(body, branch, outer)
        _require_modest_sizes(body, outer)
    _require_same_types(bodies["then_branch"].outputs, bodies["else_branch"].outputs, outer)
    flag, count = branch.inputs[0], len(branch.outputs)
    patch = Patch(branch)
    captures = unknown_captures(branch)
    node = patch.graph.add("bevel.If", flag, outputs=count, captures=captures, **bodies)
    patch.added.append(node)
    patch.replace_outputs(node.outputs)
    return patch.commit(sweep=False)


def settled_body(body: Graph, facts: Facts) -> Graph:
    """The nodes of a typed body that must run, their dims spelled as the graph round it does."""
    body.facts = facts
    canonicalize(body)
    nodes = needed_nodes(list(body), body.outputs)
    for node in nodes:
        settle_bodies(node, facts)
    part = extract(body, nodes, [*body.inputs, *body.captures], body.outputs)
    count = len(body.inputs)
    part.inputs, part.captures = part.inputs[:count], part.inputs[count:]
    del part.input_ids[count:]
    supply_known(part)
    return part


def settle_bodies(node: Node, facts: Facts) -> None:
    if node.op in ("bevel.Loop", "bevel.If"):
        node.attributes.update({n: settled_body(body, facts) for n, body in node.bodies.items()})


def _loop_node(
    graph: Graph, operands: Sequence[Any], captures: Sequence[Value], body: Graph, rows: Dim
) -> Node:
    outputs = 1 + len(body.outputs)
    return graph.add(
        "bevel.Loop", *operands, outputs=outputs, captures=captures, body=body, rows=rows
    )


def _type_body(body: Graph, owner: Node, outer: Walk) -> None:
    if not all(v.type.is_complete and v.dtype != object for v in (*body.inputs, *body.captures)):
        raise NotStatic
    try:
        outer.nested(body, owner).walk()
    except NotStatic as obstacle:
        if obstacle.needed is not None and obstacle.needed.graph is body:
            raise NotStatic(_outer_source(obstacle.needed, owner)) from None
        raise
    for node in needed_nodes(list(body), body.outputs):
        backend = outer.placer.place(node).backend
        if backend is None or backend.name != _NATIVE:
            raise NotStatic


def _outer_source(needed: Value, owner: Node) -> Value | None:
    """A capture that `needed` follows from, if only the counter and small integers decide it."""
    outer = dict(zip(needed.graph.captures, unknown_captures(owner), strict=True))
    sources = [v for v in unknown_ancestry(needed)[0] if v not in needed.graph.inputs[:1]]
    if sources and all(v in outer and v.dtype.kind in "biu" and is_small(v.type) for v in sources):
        return outer[sources[0]]
    return None


def may_run_natively(node: Node, outer: Walk) -> bool:
    return any(backend.name == _NATIVE for backend in outer.placer.candidates(node))


def _require_native(node: Node, outer: Walk) -> None:
    if not may_run_natively(node, outer):
        raise NotStatic


def _require_modest_sizes(body: Graph, outer: Walk) -> None:
    """A branch has its room in the arena even when it is not taken."""
    most = limits.ARENA_BYTES.value // _BRANCHES_IN_AN_ARENA
    types = dict.fromkeys((v.shape, v.dtype) for node in body for v in present(node.outputs))
    size = sum(product(shape) * dtype.itemsize for shape, dtype in types)
    if not outer.facts.decide(less_equal(size, most), usually=True):
        raise NotStatic


def _require_scalar(value: Value, dtype: Any, outer: Walk) -> None:
    if not value.type.is_complete or value.dtype != dtype or outer.facts.resolve(value.size) != 1:
        raise NotStatic


def _require_same_types(first: Sequence[Value], second: Sequence[Value], outer: Walk) -> None:
    def types(values: Sequence[Value]) -> list[Any]:
        return [(value.dtype, list(map(outer.facts.resolve, value.shape))) for value in values]

    if types(first) != types(second):
        raise NotStatic
