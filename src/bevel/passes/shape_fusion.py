"""Gathering a graph's shape arithmetic into one node."""

from bevel.graph import Graph, Node, merged_origins, present
from bevel.ops.contents import as_results
from bevel.passes.fold import detach, make_constant
from bevel.passes.infer import canonicalize

OP = "bevel.ShapeFusion"


def fuse_shapes(graph: Graph) -> None:
    """Replaces the nodes whose outputs inference knows by one node that reads no tensor.

    The values that other nodes or the caller read stay as they are, under their own names.
    """
    canonicalize(graph)
    fused = [n for n in graph if all(value.known is not None for value in present(n.outputs))]
    origins = merged_origins(node for node in fused if node.op != "Constant")
    results = []
    for node in reversed(fused):
        outputs = present(node.outputs)
        if not any(value.uses or value.is_output for value in outputs):
            graph.erase(node)
            continue
        detach(node)
        for value in reversed(outputs):
            if value.constant is None:
                results.append(value)
            else:
                make_constant(value, value.constant)
    if results:
        results.reverse()
        node = Node(graph, OP, "bevel", 1, {"results": as_results(results)})
        node.outputs, node.origins = tuple(results), origins
        graph.attach(node)
    graph.drop_dead()
