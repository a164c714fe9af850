"""Copying nodes between graphs. Arrays are shared, since nothing writes to them."""

from collections.abc import Iterable, MutableMapping, Sequence
from typing import Any

from bevel.graph.graph import Graph
from bevel.graph.node import Node, Value


def copy_graph(graph: Graph) -> Graph:
    twin = empty_like(graph)
    mapping = {value: copy_value(value, twin) for value in graph.values.values()}
    twin.inputs, twin.input_ids = [mapping[v] for v in graph.inputs], list(graph.input_ids)
    twin.captures = [mapping[v] for v in graph.captures]
    twin.types_are_stale = graph.types_are_stale
    copy_nodes(graph, twin, mapping)
    twin.set_outputs((mapping[v] for v in graph.outputs), graph.output_ids)
    return twin


def extract(
    graph: Graph, nodes: Iterable[Node], inputs: Sequence[Value], outputs: Sequence[Value]
) -> Graph:
    """A new graph of `nodes`, given in order. Constants that are not among `inputs` come along."""
    part = empty_like(graph)
    mapping = {value: copy_value(value, part) for value in inputs}
    part.inputs, part.input_ids = [mapping[v] for v in inputs], list(range(len(inputs)))
    copy_nodes(nodes, part, mapping)
    part.set_outputs(_mapped(value, part, mapping) for value in outputs)
    return part


def copy_nodes(
    nodes: Iterable[Node], into: Graph, mapping: MutableMapping[Value, Value]
) -> list[Node]:
    """Copies nodes, reading the values that `mapping` gives and adding to it the rest."""
    copies, known = [], mapping.get
    for node in nodes:
        twin = Node(into, node.op, node.domain, node.version, node.attributes)
        for name, attribute in node.attributes.items():
            twin.attributes[name] = _copy_attribute(attribute)
        twin.name, twin.id, twin.origins = node.name, node.id, node.origins
        twin.capture_count, twin.meta = node.capture_count, node.meta.copy()
        twin.inputs = tuple([v and (known(v) or _mapped(v, into, mapping)) for v in node.inputs])
        twin.outputs = tuple([v and (known(v) or _mapped(v, into, mapping)) for v in node.outputs])
        into.attach(twin)
        copies.append(twin)
    return copies


def copy_value(value: Value, into: Graph) -> Value:
    """The copy keeps the value's name, unless `into` has it already."""
    twin = into.new_value(None if value.name in into.values else value.name, value.type)
    twin.data, twin.known, twin.meta = value.data, value.known, value.meta.copy()
    return twin


def _mapped(value: Value, into: Graph, mapping: MutableMapping[Value, Value]) -> Value:
    if value not in mapping:
        mapping[value] = copy_value(value, into)
    return mapping[value]


def empty_like(graph: Graph) -> Graph:
    twin = Graph(graph.name, graph.opsets)
    twin.meta, twin.facts = dict(graph.meta), graph.facts.copy()
    return twin


def _copy_attribute(attribute: Any) -> Any:
    if isinstance(attribute, Graph):
        return copy_graph(attribute)
    if isinstance(attribute, tuple) and attribute and isinstance(attribute[0], Graph):
        return tuple(map(copy_graph, attribute))
    return attribute
