"""Moving an ONNX model to another opset, with ONNX's converter."""

from collections.abc import Callable, Iterator
from copy import copy

import onnx
from onnx import inliner, version_converter

from bevel.errors import BevelError, printable
from bevel.formats.onnx import read_model, write_model
from bevel.graph import Model, Node, walk
from bevel.graph.graph import DEFAULT_OPSET
from bevel.graph.inferred import inferred_types
from bevel.ops import protos
from bevel.ops.onnx_core.definitions import NEWEST_OPSET
from bevel.ops.validate import validate
from bevel.ops.versions import newest_alike

_FIRST_OPSET = 7
# From this version on, a weight need not be listed among the inputs.
_LEAST_IR = 4
# The converter reads small constants, such as axes. The large ones stay out of its 2 GB.
_LARGE_ELEMENTS = 1024
_HIDDEN = "bevel.unchanged"


def with_opset(model: Model, opset: int) -> Model:
    if model.format != "onnx":
        raise BevelError(f"only ONNX has opsets, and this is a {model.format} model")
    if not isinstance(opset, int) or not _FIRST_OPSET <= opset <= NEWEST_OPSET:
        raise BevelError(f"the opset must be from {_FIRST_OPSET} to {NEWEST_OPSET}, not {opset!r}")
    own = model.graph.opsets.get("", opset)
    if own == opset:
        return model.copy()
    # The body of one of ONNX's functions may call another.
    model = inlined(inlined(model, opset), opset).copy()
    for value, type in inferred_types(model.graph).items():
        value.type = type if value.producer and not value.is_output else value.type
    ready = set()
    for node in walk(model.graph) if opset < own else ():
        if not node.domain and not protos.schema(node.op, "", opset):
            raise BevelError(f"{node} has no counterpart in opset {opset}")
        if _means_the_same(node, opset):
            ready.add(tuple(value.name if value else "" for value in node.outputs))

    def convert(proto: onnx.ModelProto) -> onnx.ModelProto:
        # Going down, the converter refuses many nodes that need no change. It passes over these.
        proto = onnx.shape_inference.infer_shapes(proto)
        proto.opset_import.add(domain=_HIDDEN, version=1)
        for inner in _nodes(proto.graph):
            inner.domain = _HIDDEN if tuple(inner.output) in ready else inner.domain
        converted = version_converter.convert_version(proto, opset)
        for inner in _nodes(converted.graph):
            inner.domain = "" if inner.domain == _HIDDEN else inner.domain
        converted.opset_import.remove(onnx.helper.make_opsetid(_HIDDEN, 1))
        least = onnx.helper.find_min_ir_version_for(list(converted.opset_import), True)
        converted.ir_version = max(least, _LEAST_IR, proto.ir_version if opset > own else 0)
        return converted

    return _rewritten(model, convert, f"cannot convert from opset {own} to {opset}")


def _means_the_same(node: Node, opset: int) -> bool:
    """At an older opset. It first drops the attributes that are new and have their defaults."""
    if node.domain or not all(_means_the_same(n, opset) for body in node.subgraphs for n in body):
        return False
    newer, older = (protos.schema(node.op, "", version) for version in (node.version, opset))
    if newer is None or older is None:
        return False
    for name in node.attributes.keys() - older.attributes.keys():
        default = newer.attributes[name].default_value if name in newer.attributes else None
        if (
            default
            and default.name
            and protos.attribute_from_proto(default) == node.attributes[name]
        ):
            del node.attributes[name]
    target = node.input(1) if node.op == "Reshape" else None
    if target and target.constant is not None and target.constant.all():
        node.attributes.pop("allowzero", None)
    twin = copy(node)
    twin.version = opset
    try:
        validate(twin)
    except BevelError:
        return False
    return newest_alike(twin) >= min(node.version, DEFAULT_OPSET)


def _nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            for body in (attribute.g, *attribute.graphs):
                yield from _nodes(body)


def inlined(model: Model, opset: int) -> Model:
    """With bodies in place of the model's functions, and of ONNX's that are newer than `opset`."""
    older = (node for node in walk(model.graph) if not node.domain and node.version > opset)
    newer = {node.op for node in older if not protos.schema(node.op, "", opset)}
    if not (newer or model.graph.meta.get("functions")):
        return model

    def inline(proto: onnx.ModelProto) -> onnx.ModelProto:
        proto = inliner.inline_local_functions(proto, convert_version=True)
        if not newer:
            return proto
        typed = onnx.shape_inference.infer_shapes(proto)
        typed.graph.value_info.extend(
            onnx.helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims)
            for weight in typed.graph.initializer
        )
        names = [("", op) for op in sorted(newer)]
        return inliner.inline_selected_functions(typed, names, inline_schema_functions=True)

    return _rewritten(model, inline, "cannot inline its functions")


def _rewritten(
    model: Model, rewrite: Callable[[onnx.ModelProto], onnx.ModelProto], failure: str
) -> Model:
    light = model.copy()
    large = {v.name: v for v in model.graph.constants if v.contents.size >= _LARGE_ELEMENTS}
    for name in large:
        value = light.graph.values[name]
        value.data = value.known = None
        light.graph.mark_input(value)
    proto = write_model(light)
    proto.ir_version = max(proto.ir_version, _LEAST_IR)
    try:
        proto = rewrite(proto)
    except (
        RuntimeError,
        ValueError,
        onnx.checker.ValidationError,
        version_converter.ConvertError,
    ) as error:
        cause = str(error).strip().rpartition("failed: ")[2]
        raise BevelError(f"{failure}: {printable(cause)}") from None
    del proto.graph.value_info[:]
    result = read_model(proto)
    graph = result.graph
    graph.inputs = [value for value in graph.inputs if value.name not in large]
    graph.input_ids = list(model.graph.input_ids)
    for name, original in large.items():
        value = graph.values[name]
        value.data, value.known, value.meta = original.data, original.known, dict(original.meta)
    for new, old in zip(graph.outputs, model.graph.outputs, strict=True):
        new.type, new.meta = old.type, dict(old.meta)
    notes = {node.output.name: node.meta.get("onnx") for node in model.graph if node.outputs}
    for node in graph:
        if node.outputs and (note := notes.get(node.output.name)):
            node.meta["onnx"] = note
    graph.awaits_types = True
    result.meta["external_files"] = model.meta.get("external_files", ())
    return result
