"""The float model that quantizing starts from, and the opset that its result needs."""

from collections.abc import Collection

from bevel.errors import BevelError
from bevel.graph import Model, walk
from bevel.passes.optimize import optimize
from bevel.passes.surgery.opsets import with_opset

_QUANTIZED = ("Quantize", "Dequantize", "QLinear", "Integer", "NBits", "QGemm", "QAttention")


def simplified(model: Model, fed: Collection[str]) -> Model:
    """A copy with constants folded and batch normalizations in the weights.

    Some exporters list every weight as an input too. Those that are not `fed` become constants.
    """
    if model.format != "onnx":
        raise BevelError(f"only ONNX models can be quantized, and this is a {model.format} one")
    for node in walk(model.graph):
        if any(word in node.op_type for word in _QUANTIZED):
            raise BevelError(f"it is quantized already, as {node} shows; give the float model")
    model = model.copy()
    graph = model.graph
    for place, value in reversed(list(enumerate(graph.inputs))):
        if value.data is not None and value.data.size > 1 and value.name not in fed:
            del graph.inputs[place], graph.input_ids[place]
            value.known, value.type = value.data, value.type.with_shape(value.data.shape)
    return optimize(model)


def at_opset(model: Model, opset: int) -> Model:
    """The model itself, if its opset is this or a later one."""
    if model.graph.opsets.get("", 0) >= opset:
        return model
    raised = with_opset(model, opset)
    # Reports name the nodes of the user's file, and the converter has numbered them afresh.
    origins = {node.output.name: node.origins for node in walk(model.graph)}
    for node in walk(raised.graph):
        node.origins = origins.get(node.output.name, ())
    return optimize(raised)
