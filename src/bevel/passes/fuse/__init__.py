"""Operator fusion, for a typed and folded graph of core operators whose dims are canonical."""

from bevel.graph import Graph
from bevel.passes.fuse.activations import ACTIVATIONS
from bevel.passes.fuse.attention import attention, attention_with_weights
from bevel.passes.fuse.cleanup import CLEANUP
from bevel.passes.fuse.duplicates import merge_duplicates
from bevel.passes.fuse.elementwise import gather_elementwise
from bevel.passes.fuse.images import pointwise_conv_before_resize, pool_of_whole_image
from bevel.passes.fuse.normalization import NORMALIZATIONS
from bevel.passes.fuse.transposes import SINK_TRANSPOSES
from bevel.passes.fuse.weights import FOLD_INTO_WEIGHTS, join_projections
from bevel.passes.quantized import fuse_quantized
from bevel.passes.rewrite import apply


def fuse(graph: Graph, *, attention_weights: bool = False) -> None:
    """Afterwards every element-wise node is inside a `bevel.Elementwise`.

    `attention_weights` is for a backend whose `bevel.Attention` can give its second output.
    """
    for node in graph:
        for body in node.subgraphs:
            fuse(body, attention_weights=attention_weights)
    apply(graph, CLEANUP)
    merge_duplicates(graph)
    # Whole patterns come first, as the later steps would take pieces out of them.
    apply(graph, (*CLEANUP, *NORMALIZATIONS, *ACTIVATIONS, attention))
    if attention_weights:
        apply(graph, [attention_with_weights])
    apply(graph, (*CLEANUP, *SINK_TRANSPOSES, pool_of_whole_image))
    fuse_quantized(graph)
    apply(graph, (*CLEANUP, *FOLD_INTO_WEIGHTS))
    apply(graph, [pointwise_conv_before_resize])
    merge_duplicates(graph)
    apply(graph, [join_projections])
    gather_elementwise(graph)
