"""The graph: values, nodes and their types."""

from bevel.graph.copying import copy_graph, copy_nodes, copy_value, extract
from bevel.graph.graph import Graph
from bevel.graph.model import Model
from bevel.graph.node import (
    Node,
    Origin,
    UnknownContents,
    UnknownType,
    Value,
    merged_origins,
    present,
)
from bevel.graph.order import node_ids, scopes, walk
from bevel.graph.types import Array, DType, Quantization, Shape, TensorType

__all__ = [
    "Array",
    "DType",
    "Graph",
    "Model",
    "Node",
    "Origin",
    "Quantization",
    "Shape",
    "TensorType",
    "UnknownContents",
    "UnknownType",
    "Value",
    "copy_graph",
    "copy_nodes",
    "copy_value",
    "extract",
    "merged_origins",
    "node_ids",
    "present",
    "scopes",
    "walk",
]
