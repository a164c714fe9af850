"""Computing once what the graph computes twice."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from bevel.graph import Graph, Node, Value, present
from bevel.ops.traits import is_random
from bevel.passes.rewrite.patch import needs_own_node

_MOST_COMPARED_ELEMENTS = 64


def merge_duplicates(graph: Graph) -> None:
    first: dict[Hashable, Node] = {}
    for node in graph:
        if node.domain or node.subgraphs or is_random(node):
            continue
        twin = first.setdefault(signature(node), node)
        pairs = list(zip(present(node.outputs), present(twin.outputs), strict=True))
        if twin is not node and not any(needs_own_node(old, new) for old, new in pairs):
            for old, new in pairs:
                graph.replace_uses(old, new)
            graph.erase(node)


def signature(node: Node) -> Hashable:
    return (
        node.op,
        node.version,
        tuple(value and _identity(value) for value in node.inputs),
        tuple(value is None for value in node.outputs),
        tuple((name, _frozen(a)) for name, a in sorted(node.attributes.items())),
    )


def _identity(value: Value) -> Hashable:
    """Exporters write each small constant out again for every node that reads it."""
    known = value.known
    if known is None or known.size > _MOST_COMPARED_ELEMENTS:
        return value
    return value.type, _frozen(known)


def _frozen(x: Any) -> Hashable:
    if isinstance(x, np.ndarray):
        return x.dtype, x.shape, tuple(x.flat) if x.dtype == object else x.tobytes()
    return tuple(map(_frozen, x)) if isinstance(x, tuple | list) else repr(x)
