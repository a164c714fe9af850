"""The changes to a graph that make it behave as it does in ONNX Runtime."""

from collections.abc import Collection

import numpy as np

from bevel.graph import Graph, TensorType, copy_graph, walk
from bevel.ops.traits import is_random

# A seed is stored as a float32, which holds whole numbers up to here.
_SEEDS = 1 << 24


def with_open_ranks(graph: Graph, names: Collection[str]) -> Graph:
    graph = copy_graph(graph)
    for value in graph.inputs:
        if value.name in names:
            value.type = TensorType(value.type.dtype)
    return graph


def with_seeds(graph: Graph, seed: int) -> Graph | None:
    """Gives each random node that has no seed one of its own. None if there is no such node."""
    graph = copy_graph(graph)
    random = (node for node in walk(graph) if not node.domain and not node.subgraphs)
    nodes = [node for node in random if is_random(node) and "seed" not in node.attributes]
    seeds = np.random.default_rng(seed % 2**64).choice(_SEEDS, len(nodes), replace=False)
    for node, number in zip(nodes, seeds, strict=True):
        node.attributes["seed"] = int(number) if node.op == "Dropout" else float(number)
    return graph if nodes else None
