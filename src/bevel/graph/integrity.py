"""Checking that a graph's links hold together, whatever its operators mean."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bevel.errors import BevelError, quoted
from bevel.graph.node import Node, Value, present
from bevel.graph.order import scopes, topological

if TYPE_CHECKING:
    from bevel.graph.graph import Graph


def check_links(graph: Graph) -> None:
    for _, inner in scopes(graph):
        _check_ports(inner)
        sources = {*inner.inputs, *inner.captures}
        for node in topological(inner):
            _check_node(node, inner, sources)
        for value in inner.outputs:
            _check_defined(value, inner, sources, "the graph's caller")


def _check_ports(graph: Graph) -> None:
    sides = {"input": (graph.inputs, graph.input_ids), "output": (graph.outputs, graph.output_ids)}
    for side, (values, ids) in sides.items():
        if len(set(ids)) != len(values):
            raise BevelError(f"each {side} of a graph needs a binding id of its own")
    for value in (*graph.inputs, *graph.captures):
        if value.producer is not None:
            raise BevelError(f"{value.producer} writes {quoted(value.name)}, which is an input")


def _check_node(node: Node, graph: Graph, sources: set[Value]) -> None:
    for port, value in enumerate(node.inputs):
        if value is not None:
            _check_defined(value, graph, sources, node)
            if (node, port) not in value.uses:
                raise BevelError(f"input {port} of {node} was changed behind the graph's back")
    for value in present(node.outputs):
        if value.producer is not node:
            raise BevelError(f"an output of {node} was changed behind the graph's back")
    for name, body in node.bodies.items():
        if len(body.captures) != node.capture_count:
            raise BevelError(
                f"{node} passes {node.capture_count} outer values to {quoted(name)}, "
                f"which captures {len(body.captures)}"
            )


def _check_defined(value: Value, graph: Graph, sources: set[Value], reader: object) -> None:
    if graph.values.get(value.name) is not value:
        raise BevelError(f"{reader} reads {quoted(value.name)}, which is not in its graph")
    if value.producer not in graph and value.data is None and value not in sources:
        raise BevelError(f"{reader} reads {quoted(value.name)}, which nothing defines")
