"""The order of nodes, their ids, and the places of bodies."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import count
from typing import TYPE_CHECKING

from bevel.errors import BevelError
from bevel.graph.node import Node

if TYPE_CHECKING:
    from bevel.graph.graph import Graph


def topological(nodes: Iterable[Node]) -> list[Node]:
    """Keeps the given order, but for moving a node up to just before the first that needs it."""
    order: dict[Node, None] = {}
    for root in nodes:
        if root in order:
            continue
        if all(map(order.__contains__, _producers(root))):
            order[root] = None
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


def node_ids(graph: Graph) -> dict[Node, int]:
    """Each node's position in its file, in topological order. New nodes are numbered after."""
    fresh = count(max((node.id for node in graph if node.id is not None), default=-1) + 1)
    ids: dict[int, Node] = {}
    for node in graph:
        ids[next(fresh) if node.id is None or node.id in ids else node.id] = node
    return {node: id for id, node in ids.items()}


def scopes(graph: Graph, scope: str = "") -> Iterator[tuple[str, Graph]]:
    """The graph, then all bodies within it, each with its place, such as "3/then_branch"."""
    yield scope, graph
    owners = [node for node in graph if node.attributes and node.bodies]
    ids = node_ids(graph) if owners else {}
    for node in owners:
        for name, body in node.bodies.items():
            yield from scopes(body, inner_scope(scope, ids[node], name))


def inner_scope(scope: str, id: int, body: str) -> str:
    return f"{scope}/{id}/{body}".removeprefix("/")


def walk(graph: Graph) -> Iterator[Node]:
    """All nodes, with those of bodies."""
    return (node for _, inner in scopes(graph) for node in inner)


def _producers(node: Node) -> Iterator[Node]:
    return (v.producer for v in node.inputs if v is not None and v.producer is not None)


def _cycle(path: list[Node], start: Node) -> BevelError:
    cycle = path[path.index(start) :][::-1]
    more = f" -> {len(cycle) - 12} more" if len(cycle) > 12 else ""
    return BevelError(f"the graph has a cycle: {' -> '.join(map(str, cycle[:12]))}{more}")
