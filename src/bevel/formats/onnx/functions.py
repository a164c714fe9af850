"""A model's own functions. They stay messages, keyed by operator and overload, until inlined."""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from typing import Any, TypeAlias

from bevel.formats.onnx.external import ExternalData
from bevel.formats.onnx.names import qualified, text_of
from bevel.graph import Graph, walk
from bevel.ops.onnx_core.messages import FunctionProto, NodeProto

Functions: TypeAlias = dict[tuple[str, str], FunctionProto]


def read_functions(protos: Iterable[FunctionProto], external: ExternalData) -> Functions:
    """They must not point at files that a saved model leaves behind, so their data comes in."""
    functions = {}
    for function in map(deepcopy, protos):
        _check_names(function)
        for attribute in (a for node in _nodes_in(function.node) for a in node.attribute):
            weights = (t for body in (attribute.g, *attribute.graphs) for t in body.initializer)
            for tensor in (attribute.t, *attribute.tensors, *weights):
                external.inline(tensor)
        functions[qualified(function.domain, function.name), function.overload] = function
    return functions


def called_functions(graph: Graph) -> Functions:
    """Those of the graph's functions that it calls, directly or not."""
    functions: Functions = graph.meta.get("functions", {})
    pending = [(n.op, n.meta.get("overload", "")) for n in walk(graph)] if functions else []
    called = set()
    while pending:
        key = pending.pop()
        if key in functions and key not in called:
            called.add(key)
            nodes = _nodes_in(functions[key].node)
            pending += [(qualified(node.domain, node.op_type), node.overload) for node in nodes]
    return {key: function for key, function in functions.items() if key in called}


def _nodes_in(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for attribute in node.attribute:
            for body in (attribute.g, *attribute.graphs):
                yield from _nodes_in(body.node)


def _check_names(message: Any) -> None:
    for field, value in message.ListFields():
        for item in value if field.is_repeated else [value]:
            if field.message_type:
                _check_names(item)
            elif field.type == field.TYPE_STRING and field.name != "doc_string":
                text_of(item)
