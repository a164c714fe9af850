"""Which variables and hash tables an operator uses, since the graph's edges do not say."""

from collections.abc import Collection, Iterable

from bevel.errors import quoted
from bevel.formats.tflite.tensors import is_variable, variable_name
from bevel.graph import Graph, Node, present, walk

_HANDLES = ("VAR_HANDLE", "HASHTABLE")
_WRITERS = ("ASSIGN_VARIABLE", "HASHTABLE_IMPORT")
_RECURRENT = ("LSTM", "RNN", "SVDF")


def resource_name(handle: Node) -> str:
    options = handle.attributes
    if handle.op_type == "HASHTABLE":
        return f"table:{options.get('table_id', 0)}"
    return f"{options.get('container') or 'variable'}:{options.get('shared_name', '')}"


def used_by(node: Node) -> set[str]:
    """The names of all that a node or its bodies may read or write."""
    names = set()
    for each in _with_inner(node):
        for value in present(each.inputs):
            if is_variable(value):
                names.add(variable_name(value))
            elif value.producer and value.producer.op_type in _HANDLES:
                names.add(resource_name(value.producer))
            elif value.type.dtype is None and value.producer and value.producer.subgraphs:
                names |= used_by(value.producer)
    return names


def writers_left_out(graph: Graph, nodes: Collection[Node]) -> list[Node]:
    """The other nodes that set or update what these use."""
    used, chosen = {name for node in nodes for name in used_by(node)}, set(nodes)
    others = (node for node in graph if used and node not in chosen)
    return [node for node in others if _writes(node) and used & used_by(node)]


def notices_of_lost_updates(graph: Graph, nodes: Collection[Node]) -> Iterable[str]:
    for node in writers_left_out(graph, nodes):
        names = ", ".join(map(quoted, sorted(used_by(node))))
        yield f"{node} is not in the selection, so it no longer updates the variable {names}"


def _writes(node: Node) -> bool:
    return any(each.op_type.endswith((*_WRITERS, *_RECURRENT)) for each in _with_inner(node))


def _with_inner(node: Node) -> list[Node]:
    return [node, *(each for body in node.subgraphs for each in walk(body))]
