"""Optimizing TFLite and Circle in their own operators: dead and duplicate things go."""

from collections.abc import Hashable

from bevel.formats.tflite.tensors import stored
from bevel.graph import Graph, Model, Node, Value, present
from bevel.ops.traits import is_random
from bevel.passes.fuse.duplicates import signature
from bevel.passes.infer import infer
from bevel.passes.optimize.weights import merge_constants
from bevel.passes.tflite import lower


def optimize_flatbuffer(model: Model, *, is_frozen: bool) -> None:
    graph = model.graph
    merge_constants([value for value in graph.constants if _is_plain(value)])
    _merge_operators(graph)
    for node in reversed(list(graph)):
        if _is_pure(node) and not any(v.uses or v.is_output for v in present(node.outputs)):
            graph.erase(node)
    for value in graph.constants:
        if not value.uses and not value.is_output:
            graph.remove_value(value)
    if is_frozen:
        _fix_sizes(model)


def _merge_operators(graph: Graph) -> None:
    """The types count too, since a result's scale is part of what an operator computes."""
    first: dict[Hashable, Node] = {}
    for node in filter(_is_pure, graph):
        outputs = present(node.outputs)
        types = tuple((value.type.dtype, value.type.quantization) for value in outputs)
        twin = first.setdefault((signature(node), types), node)
        if twin is not node and not any(value.is_output for value in outputs):
            for old, new in zip(outputs, present(twin.outputs), strict=True):
                graph.replace_uses(old, new)


def _is_pure(node: Node) -> bool:
    """Whether an operator does nothing but compute its outputs from its inputs."""
    if node.domain not in ("tflite", "circle") or node.op_type.startswith("STABLEHLO"):
        return False
    if is_random(node) or not node.outputs or node.subgraphs or node.meta.get("intermediates"):
        return False
    return all(map(_is_plain, present((*node.inputs, *node.outputs))))


def _is_plain(value: Value) -> bool:
    """Not a state, a resource, a sparse tensor or one that refers to others."""
    tensor = stored(value)
    if tensor and (tensor.is_variable or tensor.details or tensor.table.fields["sparsity"]):
        return False
    return value.type.is_complete


def _fix_sizes(model: Model) -> None:
    lowered = lower(model)
    infer(lowered)
    for node in model.graph:
        for value in present(node.outputs):
            twin = lowered.values.get(value.name)
            shape = twin.type.shape if twin else None
            if shape is not None and all(isinstance(dim, int) for dim in shape):
                value.type = value.type.with_shape(shape)
