"""A partition as ONNX models. It takes several only if its nodes have no opset in common."""

from collections.abc import Iterator, Sequence

from bevel.graph import Graph, Node, TensorType, Value, extract, present, walk
from bevel.ops import protos

_OLDEST_OPSET = 7


def piece_of(
    graph: Graph, nodes: Sequence[Node], inputs: Sequence[Value], outputs: Sequence[Value]
) -> Graph:
    """A graph to be written. It declares no output's shape, for ONNX Runtime to disagree with."""
    piece = extract(graph, nodes, inputs, outputs)
    piece.meta, piece.opsets = {}, _opsets(list(walk(piece)))
    for value in piece.values.values():
        value.meta = {}
    for value in piece.inputs:
        value.data = None
    for value in piece.outputs:
        dtype, container = value.type.dtype, value.type.container
        value.type = TensorType() if dtype is None else TensorType(dtype, container=container)
    return piece


def split(graph: Graph) -> Iterator[Graph]:
    """Lowering writes one opset, while the nodes that it leaves alone keep the file's."""
    runs: list[list[Node]] = [[]]
    kinds: dict[tuple[str, int], Node] = {}
    for node in graph:
        kinds[node.op, node.version] = node
        if runs[-1] and not _agree(list(kinds.values())):
            runs.append([])
            kinds = {(node.op, node.version): node}
        runs[-1].append(node)
    for nodes in runs:
        inside = set(nodes)
        read = dict.fromkeys(value for node in nodes for value in present(node.inputs))
        inputs = [v for v in read if v.producer not in inside and v.data is None]
        made = (value for node in nodes for value in present(node.outputs))
        outputs = [v for v in made if v.is_output or not inside.issuperset(v.readers)]
        yield piece_of(graph, nodes, inputs, outputs)


def _defined_in(node: Node, opset: int) -> int:
    """The opset that last changed a node's operator, as of `opset`."""
    schema = protos.schema(node.op_type, node.domain, opset)
    return opset if schema is None else int(schema.since_version)


def _opsets(nodes: Sequence[Node]) -> dict[str, int]:
    """The oldest that have these operators, since ONNX Runtime lags behind ONNX."""
    opsets = {"": _OLDEST_OPSET}
    for node in nodes:
        opsets[node.domain] = max(opsets.get(node.domain, 1), _defined_in(node, node.version))
    return opsets


def _agree(nodes: Sequence[Node]) -> bool:
    opsets = _opsets(nodes)
    return all(_defined_in(n, opsets[n.domain]) == _defined_in(n, n.version) for n in nodes)
