"""Mending what a cut makes stale in an ONNX model's metadata."""

from bevel.formats.onnx.functions import called_functions
from bevel.formats.onnx.kept import Declared
from bevel.graph import Graph, Model
from bevel.ops.onnx_core.messages import GraphProto, ModelProto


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
    graph.meta["functions"] = called_functions(graph)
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
