"""Mending what a cut makes stale in an ONNX model's metadata."""

from collections.abc import Iterable, Iterator
from typing import Any

from onnx import GraphProto, ModelProto, NodeProto

from bevel.formats.onnx.kept import Declared
from bevel.formats.onnx.reader import qualified
from bevel.graph import Graph, Model, walk


def after_cut(part: Model) -> list[str]:
    """Gives a notice for each thing that was dropped and that its user might miss."""
    graph = part.graph
    graph.name = graph.name or "part"
    ports = {value.name for value in (*graph.inputs, *graph.outputs)}
    graph.meta["value_info"] = tuple(
        (name, kept)
        for name, kept in graph.meta.get("value_info", ())
        if isinstance(kept, Declared) and name in graph.values and name not in ports
    )
    graph.meta["functions"] = _called_functions(graph)
    _drop_annotations(graph)
    part.meta["external_files"] = ()
    proto = ModelProto.FromString(part.meta.get("onnx", b""))
    if not proto.training_info:
        return []
    del proto.training_info[:]
    part.meta["onnx"] = proto.SerializeToString()
    return ["dropped the training information, which is about the whole model"]


def _drop_annotations(graph: Graph) -> None:
    proto = GraphProto.FromString(graph.meta.get("onnx", b""))
    for annotation in list(proto.quantization_annotation):
        named = [
            annotation.tensor_name,
            *(p.value for p in annotation.quant_parameter_tensor_names),
        ]
        if not all(name in graph.values for name in named):
            proto.quantization_annotation.remove(annotation)
    graph.meta["onnx"] = proto.SerializeToString()


def _called_functions(graph: Graph) -> dict[tuple[str, str], Any]:
    functions = graph.meta.get("functions", {})
    pending = (
        [(node.op, node.meta.get("overload", "")) for node in walk(graph)] if functions else []
    )
    called = set()
    while pending:
        key = pending.pop()
        if key in functions and key not in called:
            called.add(key)
            pending += _calls(functions[key].node)
    return {key: function for key, function in functions.items() if key in called}


def _calls(nodes: Iterable[NodeProto]) -> Iterator[tuple[str, str]]:
    for node in nodes:
        yield qualified(node.domain, node.op_type), node.overload
        for attribute in node.attribute:
            for body in (attribute.g, *attribute.graphs):
                yield from _calls(body.node)
