"""Counting what a model is made of, to show what optimizing it changed."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from bevel.graph import Graph, Node, Value, present, scopes, walk
from bevel.ops.traits import is_random

_READ_SHAPES = ("Shape", "Size", "SHAPE")


@dataclass(frozen=True)
class Census:
    """Bodies count, and Constant nodes do not. A shape node reads only shapes and constants."""

    nodes: int
    shape_nodes: int
    weights: int
    weight_bytes: int
    operators: dict[str, int]


def census(graph: Graph) -> Census:
    operators = Counter(node.op_type for node in walk(graph) if node.op != "Constant")
    arrays = [value.data for _, body in scopes(graph) for value in body.values.values()]
    arrays += [node.attributes.get("value", 0) for node in walk(graph) if node.op == "Constant"]
    sizes = [np.asarray(array).nbytes for array in arrays if array is not None]
    shape_nodes = _shape_nodes(graph, set())
    return Census(operators.total(), shape_nodes, len(sizes), sum(sizes), dict(operators))


def _shape_nodes(graph: Graph, fixed: set[Value]) -> int:
    """`fixed` gathers the values that are the same for all feeds of one shape."""
    fixed.update(graph.constants)
    count = 0
    for node in graph:
        for body in node.subgraphs:
            pairs = zip(body.captures, node.captures, strict=True)
            count += _shape_nodes(body, {inner for inner, outer in pairs if outer in fixed})
        if _is_shape_node(node, fixed):
            fixed.update(present(node.outputs))
            count += node.op != "Constant"
    return count


def _is_shape_node(node: Node, fixed: set[Value]) -> bool:
    is_fixed = fixed.issuperset(present(node.inputs)) and not is_random(node)
    return is_fixed or node.op_type in _READ_SHAPES
