"""Topological order."""

from collections.abc import Iterable, Iterator

from bevel.errors import BevelError
from bevel.graph.node import Node


def topological(nodes: Iterable[Node]) -> list[Node]:
    """Keeps the given order, but for moving a node up to just before the first that needs it."""
    order: dict[Node, None] = {}
    for root in nodes:
        if root in order:
            continue
        path = {root: _producers(root)}
        while path:
            node = next(reversed(path))
            producer = next((p for p in path[node] if p not in order), None)
            if producer is None:
                order[path.popitem()[0]] = None
            elif producer in path:
                raise _cycle(list(path), producer)
            else:
                path[producer] = _producers(producer)
    return list(order)


def _producers(node: Node) -> Iterator[Node]:
    return (v.producer for v in node.inputs if v is not None and v.producer is not None)


def _cycle(path: list[Node], start: Node) -> BevelError:
    cycle = path[path.index(start) :][::-1]
    more = f" -> {len(cycle) - 12} more" if len(cycle) > 12 else ""
    return BevelError(f"the graph has a cycle: {' -> '.join(map(str, cycle[:12]))}{more}")
