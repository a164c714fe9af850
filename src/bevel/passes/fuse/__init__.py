"""Operator fusion, for a typed and folded graph of core operators whose dims are canonical."""

from bevel.graph import Graph
from bevel.passes.fuse.activations import ACTIVATIONS
from bevel.passes.fuse.attention import attention
from bevel.passes.fuse.cleanup import CLEANUP
from bevel.passes.fuse.duplicates import merge_duplicates
from bevel.passes.fuse.elementwise import gather_elementwise
from bevel.passes.fuse.normalization import NORMALIZATIONS
from bevel.passes.fuse.transposes import SINK_TRANSPOSES
from bevel.passes.fuse.weights import FOLD_INTO_WEIGHTS, join_projections
from bevel.passes.quantized import fuse_quantized
from bevel.passes.rewrite import apply


def fuse(graph: Graph) -> None:
    """Afterwards every element-wise node is inside a `bevel.Elementwise`."""
    for node in graph:
        for body in node.subgraphs:
            fuse(body)
    apply(graph, CLEANUP)
    merge_duplicates(graph)
    # Whole patterns come first, as the later steps would take pieces out of them.
    apply(graph, (*CLEANUP, *NORMALIZATIONS, *ACTIVATIONS, attention))
    apply(graph, (*CLEANUP, *SINK_TRANSPOSES))
    fuse_quantized(graph)
    apply(graph, (*CLEANUP, *FOLD_INTO_WEIGHTS))
    merge_duplicates(graph)
    apply(graph, [join_projections])
    gather_elementwise(graph)
