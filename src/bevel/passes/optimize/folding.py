"""Folding constants where that does not make the file larger."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from bevel.errors import BevelError
from bevel.graph import Graph, Node, Value, present
from bevel.passes.fold import byte_size, compute, is_computable, replace_by_constants

# About what a few nodes take in a file, with their names.
FREE_BYTES = 1024


def fold(graph: Graph) -> None:
    """Nodes that share a weight are weighed together, as three slices of it take no more room."""
    candidates: dict[Node, None] = {}
    for node in graph:
        if "sparse_value" in node.attributes:
            continue
        is_ready = all(
            v.constant is not None or v.producer in candidates for v in present(node.inputs)
        )
        if all(value.constant is not None for value in present(node.outputs)):
            replace_by_constants(node, (value.contents for value in present(node.outputs)))
        elif is_ready and not node.domain and is_computable(node):
            candidates[node] = None
    graph.drop_dead()
    for group in _connected([node for node in candidates if node in graph]):
        is_worth_it = _adds_little(group)
        for node in group:
            is_ready = all(value.constant is not None for value in present(node.inputs))
            if is_ready and (is_worth_it or _adds_little([node])) and is_computable(node):
                # A node that cannot be computed is for the engine that runs it to report.
                with suppress(BevelError):
                    replace_by_constants(node, compute(node))
    graph.drop_dead()


def freed_bytes(nodes: set[Node]) -> int:
    """The size of the constants that are stored here, and that only these nodes read."""
    stored = {v for node in nodes for v in present(node.inputs) if v.data is not None}
    return byte_size(
        value
        for value in stored
        if value.constant is not None and "sparse" not in value.meta and stays_in(value, nodes)
    )


def _adds_little(group: list[Node]) -> bool:
    nodes = set(group)
    results = (v for node in group for v in present(node.outputs) if not stays_in(v, nodes))
    return byte_size(results) <= freed_bytes(nodes) + FREE_BYTES


def stays_in(value: Value, nodes: set[Node]) -> bool:
    return not value.is_output and all(reader in nodes for reader, _ in value.uses)


def _connected(nodes: list[Node]) -> Iterator[list[Node]]:
    """The groups, each in order, that are joined by a result or a large constant."""
    places = {node: place for place, node in enumerate(nodes)}
    left = set(nodes)
    crossed: set[Value] = set()
    for start in nodes:
        group = [start] if start in left else []
        left.discard(start)
        for node in group:
            for value in set(_links(node)) - crossed:
                crossed.add(value)
                joined = left.intersection([value.producer, *value.readers])
                left -= joined
                group += joined
        if group:
            yield sorted(group, key=places.__getitem__)


def _links(node: Node) -> Iterable[Value]:
    values = present((*node.inputs, *node.outputs))
    return (v for v in values if v.producer is not None or byte_size([v]) > FREE_BYTES)
