"""Cutting a typed graph into graphs that stand alone: partitions, tails and bodies."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from bevel.dims import Facts, symbols_of
from bevel.graph import Graph, Node, TensorType, Value, extract, present, scopes, walk
from bevel.ops.registry import Known

_SHAPE_FUSION = "bevel.ShapeFusion"
_SMALL_BYTES = 1024


def needed_nodes(nodes: Sequence[Node], wanted: Iterable[Value]) -> list[Node]:
    """Those of `nodes` that must run to give `wanted`. A value with `known` needs none."""
    missing = {value for value in wanted if value.known is None}
    needed = []
    for node in reversed(nodes):
        if not missing.isdisjoint(node.outputs):
            needed.append(node)
            missing.update(value for value in present(node.inputs) if value.known is None)
    return needed[::-1]


def carve(
    graph: Graph,
    nodes: Sequence[Node],
    outputs: Sequence[Value],
    is_input: Callable[[Value], bool] = lambda value: value.known is None,
) -> tuple[Graph, list[Value]]:
    """A graph of `nodes`, and the values of `graph` that are its inputs."""
    made = {value for node in nodes for value in node.outputs}
    read = dict.fromkeys([*(v for node in nodes for v in present(node.inputs)), *outputs])
    inputs = [value for value in read if value not in made and is_input(value)]
    part = extract(graph, nodes, inputs, outputs)
    supply_known(part)
    return part, inputs


def supply_known(graph: Graph) -> None:
    """Makes each known value that has no source a constant, or an output of a ShapeFusion."""
    sources = {*graph.inputs, *graph.captures}
    loose = [v for v in graph.values.values() if v.producer is None and v not in sources]
    for value in loose:
        if value.constant is not None:
            value.data = value.constant
    if symbolic := [v for v in loose if v.known is not None and v.constant is None]:
        graph.attach(shape_fusion_of(graph, symbolic))


def shape_fusion_of(graph: Graph, values: Sequence[Value]) -> Node:
    results = tuple(Known(value.type, value.contents) for value in values)
    node = Node(graph, _SHAPE_FUSION, "bevel", 1, {"results": results})
    node.outputs = tuple(values)
    return node


def forget_inference(graph: Graph) -> None:
    """Clears what a file declared or a pass inferred: each variant works it out anew."""
    graph.facts = Facts()
    for node in graph:
        for value in present(node.outputs):
            value.type, value.known = TensorType(), None


def outer_symbols(graph: Graph) -> frozenset[str]:
    """The symbols in a graph's types and in what its ShapeFusion nodes give, bodies included."""
    known = [k for n in walk(graph) if n.op == _SHAPE_FUSION for k in n.attributes["results"]]
    values = (value for _, body in scopes(graph) for value in body.values.values())
    dims = [dim for value in values for dim in value.type.shape or ()]
    return symbols_of([*dims, *(element for k in known for element in k.contents.flat)])


def structure(x: Any) -> Hashable:
    """Equal for graphs that compute the same from the same types. It holds while `x` is alive."""
    if isinstance(x, str | int):
        return x
    if isinstance(x, Graph):
        inputs = [(value.name, value.type) for value in (*x.inputs, *x.captures)]
        constants = [(value.name, value.data) for value in x.constants]
        return structure((inputs, constants, list(x), x.outputs))
    if isinstance(x, Node):
        attributes = sorted(x.attributes.items())
        names = (tuple([v and v.name for v in values]) for values in (x.inputs, x.outputs))
        return x.op, x.version, x.origins, *names, structure(attributes)
    if isinstance(x, Value):
        return x.name
    if isinstance(x, Known):
        return x.type, structure(x.contents)
    if isinstance(x, np.ndarray):
        if x.nbytes > _SMALL_BYTES:
            return "large", x.__array_interface__["data"][0], x.dtype, x.shape, x.strides
        return x.dtype, x.shape, tuple(x.flat) if x.dtype == object else x.tobytes()
    if isinstance(x, tuple | list):
        return tuple(map(structure, x))
    return x if isinstance(x, Hashable) else id(x)
