"""Refusing, as a session opens, the nodes that no feed could make runnable.

Compiling ahead finds most of them. It does not get past an input of unknown rank or a value whose
type only running gives, and it tries only a few of the ways through a model's branches.
"""

from collections.abc import Iterator
from contextlib import suppress

from bevel.compiler.placement import Placement, Placer, refusal
from bevel.errors import BevelError
from bevel.graph import Graph, Node, copy_graph, present, walk
from bevel.ops.evaluate import unknown_operator
from bevel.ops.registry import RULES
from bevel.passes.lower import can_lower, lower_node

_CONTROL = ("If", "Loop", "Scan", "SequenceMap")
# These take no operator that Bevel itself does not know.
_OWN_BACKENDS = ("cpu", "opencl", "reference")


def refuse_unknown_operators(graph: Graph, placer: Placer) -> None:
    if not any(map(_is_unknown, walk(graph))):
        return
    from bevel.passes.infer import infer

    graph = copy_graph(graph)
    _inline_calls(graph)
    graph.drop_dead()
    if not any(map(_is_unknown, walk(graph))):
        return
    with suppress(BevelError):
        infer(graph, strict=False)
    placements = (_place(node, placer) for node in _reachable(graph) if _is_unknown(node))
    if refused := [each for each in placements if each is not None and each.backend is None]:
        raise refusal(refused)


def _is_unknown(node: Node) -> bool:
    if node.op in RULES or node.op in _CONTROL or node.domain == "bevel":
        return False
    return unknown_operator(node) is not None and not can_lower(node)


def _inline_calls(graph: Graph) -> None:
    functions = graph.meta.get("functions", {})
    pending = list(walk(graph))
    while functions and pending:
        node = pending.pop()
        if (node.op, node.meta.get("overload", "")) in functions:
            for made in lower_node(node) or ():
                pending += [made, *(inner for body in made.subgraphs for inner in walk(body))]


def _reachable(graph: Graph) -> Iterator[Node]:
    """All but the nodes in a branch that a constant rules out."""
    for node in graph:
        yield node
        flag = node.input(0) if node.op == "If" else None
        known = None if flag is None else flag.constant
        skipped = None if known is None else ("then_branch", "else_branch")[bool(known.any())]
        for name, body in node.bodies.items():
            if name != skipped:
                body.drop_dead()
                yield from _reachable(body)


def _place(node: Node, placer: Placer) -> Placement | None:
    """None if another's backend would have to judge the node without its types."""
    if all(backend.name.partition(":")[0] in _OWN_BACKENDS for backend in placer.candidates(node)):
        return placer.place(node, typed=False)
    if not all(value.type.is_complete for value in present(node.inputs)):
        return None
    is_typed = placer.infer(node) or all(v.type.is_complete for v in present(node.outputs))
    return placer.place(node, typed=is_typed)
