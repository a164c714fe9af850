"""Moving an ONNX model to another opset, with ONNX's converter."""

from collections.abc import Callable

import onnx
from onnx import inliner, version_converter

from bevel.errors import BevelError, printable
from bevel.formats.onnx import read_model, write_model
from bevel.graph import Model, walk
from bevel.ops import protos
from bevel.ops.onnx_core.definitions import NEWEST_OPSET

_FIRST_OPSET = 7
# From this version on, a weight need not be listed among the inputs.
_LEAST_IR = 4
# The converter reads small constants, such as axes. The large ones stay out of its 2 GB.
_LARGE_ELEMENTS = 1024


def with_opset(model: Model, opset: int) -> Model:
    if model.format != "onnx":
        raise BevelError(f"only ONNX has opsets, and this is a {model.format} model")
    if not isinstance(opset, int) or not _FIRST_OPSET <= opset <= NEWEST_OPSET:
        raise BevelError(f"the opset must be from {_FIRST_OPSET} to {NEWEST_OPSET}, not {opset!r}")
    own = model.graph.opsets.get("", opset)
    if own == opset:
        return model.copy()
    model = inlined(model, opset)
    for node in walk(model.graph):
        if not node.domain and not protos.schema(node.op, "", opset) and opset < own:
            raise BevelError(f"{node} has no counterpart in opset {opset}")

    def convert(proto: onnx.ModelProto) -> onnx.ModelProto:
        converted = version_converter.convert_version(proto, opset)
        least = onnx.helper.find_min_ir_version_for(list(converted.opset_import), True)
        converted.ir_version = max(least, _LEAST_IR, proto.ir_version if opset > own else 0)
        return converted

    return _rewritten(model, convert, f"cannot convert from opset {own} to {opset}")


def inlined(model: Model, opset: int) -> Model:
    """With bodies in place of the model's functions, and of ONNX's that are newer than `opset`."""
    newer = {n.op for n in walk(model.graph) if not n.domain and not protos.schema(n.op, "", opset)}
    if not (newer or model.graph.meta.get("functions")):
        return model

    def inline(proto: onnx.ModelProto) -> onnx.ModelProto:
        proto = inliner.inline_local_functions(proto, convert_version=True)
        if not newer:
            return proto
        typed = onnx.shape_inference.infer_shapes(proto)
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
