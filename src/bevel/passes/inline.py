"""Putting the nodes of a branch in the place of their If."""

from bevel.errors import BevelError
from bevel.graph import Graph, Node, Value, copy_nodes, copy_value
from bevel.passes.fold import detach


def inline_branch(node: Node, taken: bool) -> list[Node]:
    """Replaces an If by a copy of one branch, and gives the new nodes in order, yet to be inferred.

    The If's outputs stay the same values, each now an Identity of what the branch returns. The
    branch's own values keep their names where those are free.
    """
    graph, name = node.graph, "then_branch" if taken else "else_branch"
    branch = node.attributes.get(name)
    if not isinstance(branch, Graph) or branch.inputs or len(branch.outputs) != len(node.outputs):
        raise BevelError(f"{node}: {name} must take no inputs and give {len(node.outputs)} outputs")
    mapping: dict[Value, Value] = dict(zip(branch.captures, node.captures, strict=True))
    outputs = node.outputs
    detach(node)
    nodes = copy_nodes(branch, graph, mapping)
    for inner, outer in zip(branch.outputs, outputs, strict=True):
        if outer is not None:
            if inner not in mapping:
                mapping[inner] = copy_value(inner, graph)
            link = Node(graph, "Identity", "", node.version, {})
            link.inputs, link.outputs, link.origins = (mapping[inner],), (outer,), node.origins
            graph.attach(link)
            nodes.append(link)
    return nodes
