"""Writing a graph's shape arithmetic again, in as few standard nodes as can be found.

Each value that a working node reads is taken from an equal one, spelled anew, or kept, whichever
adds least. Nothing new reads a tensor that comes after its first reader, so no cycle can form.
"""

from itertools import chain

import numpy as np

from bevel.dims import symbols_of
from bevel.graph import Graph, Node, Value, present
from bevel.passes.optimize.spelling import Plan, Speller
from bevel.passes.optimize.targets import constant_target, other_targets


def rewrite_shapes(graph: Graph) -> None:
    for node in graph:
        if node.op == "Reshape":
            _make_target_constant(node)
    working = _working_nodes(graph)
    speller, settled = Speller(graph), set(working)
    for value in (*graph.inputs, *graph.captures):
        speller.offer(value)
    for node in working:
        for kept in reversed(_settle_inputs(node, speller, settled)):
            for value in present(kept.outputs):
                speller.offer(value)
    graph.drop_dead()


def _make_target_constant(node: Node) -> None:
    x, asked = present(node.inputs)
    if asked.constant is None and x.type.is_complete and node.output.type.is_complete:
        target = constant_target(x.shape, node.output.shape, node.graph.facts)
        if target is not None:
            node.graph.set_input(node, 1, node.graph.add_constant(np.array(target, np.int64)))
            node.attributes.pop("allowzero", None)


def _working_nodes(graph: Graph) -> list[Node]:
    """Those that the outputs need for their elements, or for a size that depends on data."""
    needed = set(graph.outputs)
    sizes: set[str] = set()
    working = []
    for node in reversed(list(graph)):
        if not needed.isdisjoint(node.outputs) or not sizes.isdisjoint(_new_symbols(node)):
            working.append(node)
            inputs = present(node.inputs)
            needed.update(value for value in inputs if value.known is None)
            sizes |= _symbols([value for value in inputs if value.known is not None])
    return working[::-1]


def _new_symbols(node: Node) -> frozenset[str]:
    return _symbols(present(node.outputs)) - _symbols(present(node.inputs))


def _symbols(values: list[Value]) -> frozenset[str]:
    """Those in the shapes, and in what is known of the elements."""
    known = (v.contents.flat for v in values if v.known is not None and v.constant is None)
    return symbols_of(chain(*known, *(value.type.shape or () for value in values)))


def _settle_inputs(root: Node, speller: Speller, settled: set[Node]) -> list[Node]:
    """Gives `root`, and the nodes behind it that stay as they are and were not settled before."""
    kept = [root]
    for node in kept:
        for port, value in enumerate(node.inputs):
            if value is None or value.constant is not None:
                continue
            plan = _best_plan(node, value, speller)
            if plan is not None and _costs_more(value, speller.cost(plan), settled):
                node.graph.set_input(node, port, speller.build(plan))
            elif value.producer is not None and value.producer not in settled:
                settled.add(value.producer)
                kept.append(value.producer)
    return kept


def _best_plan(reader: Node, value: Value, speller: Speller) -> Plan | None:
    if value.known is None:
        return None
    others = (np.array(target, object) for target in other_targets(reader, value))
    plans = (speller.plan(contents, value.dtype) for contents in (*others, value.known))
    return min((plan for plan in plans if plan is not None), key=speller.cost, default=None)


def _costs_more(value: Value, count: int, settled: set[Node]) -> bool:
    """Whether keeping `value` keeps over `count` nodes that nothing else needs so far."""
    nodes: set[Node] = set()
    behind = [value]
    for each in behind:
        node = each.producer
        if node is not None and node not in settled and node not in nodes:
            nodes.add(node)
            if len(nodes) > count:
                return True
            behind += present(node.inputs)
    return False
