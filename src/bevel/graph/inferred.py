"""The types of a graph's values, found without changing the graph."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bevel.graph.edits import has_stale_types
from bevel.graph.node import Value
from bevel.graph.order import scopes
from bevel.graph.services import services
from bevel.graph.types import TensorType

if TYPE_CHECKING:
    from bevel.graph.graph import Graph


def inferred_types(graph: Graph, *, strict: bool = False) -> dict[Value, TensorType]:
    """For bodies too. Unless `strict`, a node that is not valid is passed over."""
    twin = graph.copy()
    services.infer_types(twin, strict)
    return {
        value: typed.values[name].type
        for (_, inner), (_, typed) in zip(scopes(graph), scopes(twin), strict=True)
        for name, value in inner.values.items()
    }


def types_to_show(graph: Graph) -> dict[Value, TensorType]:
    """The graph's own types if it has them all, and otherwise those inferred."""
    own = {value: value.type for _, inner in scopes(graph) for value in inner.values.values()}
    if has_stale_types(graph) or not all(type.is_complete for type in own.values()):
        return inferred_types(graph)
    return own
