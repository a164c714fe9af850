"""Noticing the edits that do not go through the graph: to attributes, and to an input's type."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from bevel.graph.node import Node
from bevel.graph.order import walk

if TYPE_CHECKING:
    from bevel.graph.graph import Graph

_TYPED_WITH = "typed with"


def note_typed(node: Node) -> None:
    node.meta[_TYPED_WITH] = _plain(node)


def note_all_typed(graph: Graph) -> None:
    graph.meta[_TYPED_WITH] = {value.name: value.type for value in graph.inputs}
    for node in walk(graph):
        note_typed(node)


def is_edited(node: Node) -> bool:
    """Whether the attributes are other than those from which its outputs got their types."""
    if (then := node.meta.get(_TYPED_WITH)) is None:
        return False
    now = _plain(node)
    return now.keys() != then.keys() or not all(_is_same(a, then[name]) for name, a in now.items())


def has_stale_types(graph: Graph) -> bool:
    then = graph.meta.get(_TYPED_WITH, {})
    is_retyped = any(then.get(value.name, value.type) != value.type for value in graph.inputs)
    return graph.types_are_stale or is_retyped or any(map(is_edited, walk(graph)))


def _plain(node: Node) -> dict[str, Any]:
    bodies = {name.partition("[")[0] for name in node.bodies} if node.attributes else ()
    return {name: a for name, a in node.attributes.items() if name not in bodies}


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (not isinstance(a, np.ndarray) and type(a) is type(b) and bool(a == b))
