"""Which value of one model stands for which of another, though a quantizer has been at work."""

from dataclasses import replace

from bevel.graph import Model, Node, Quantization, TensorType, Value, present
from bevel.ops.traits import traits_of

# Where the scale of an operator's result is among its inputs. The zero point follows it.
_SCALE_PORTS = {
    "QuantizeLinear": 1, "QLinearConv": 6, "QLinearMatMul": 6, "QLinearAdd": 6, "QLinearMul": 6,
    "QGemm": 7, "QLinearConcat": 0, "QLinearWhere": 7, "QLinearSigmoid": 3, "QLinearLeakyRelu": 3,
    "QLinearSoftmax": 3, "QLinearAveragePool": 3, "QLinearGlobalAveragePool": 3,
}  # fmt: skip
_KEEP_THE_SCALE = ("MaxPool", "Resize", "Relu")
_CLAMPS = ("Relu", "Clip")


def computed_values(model: Model) -> list[Value]:
    """Without the handles of TFLite's variables, which have no element type."""
    made = (value for node in model.graph for value in present(node.outputs))
    return [value for value in made if model.format == "onnx" or value.type.dtype is not None]


def real_type(value: Value) -> TensorType:
    """Its type, with the scale that ONNX keeps among the inputs of the node that made it."""
    source = value
    while (node := source.producer) and source is node.output and _keeps_the_scale(node):
        source = present(node.inputs)[0]
    steps = _steps(node) if node and node.op_type in _SCALE_PORTS else None
    return value.type if steps is None else replace(value.type, quantization=steps)


def _keeps_the_scale(node: Node) -> bool:
    return traits_of(node.op).moves or node.op in _KEEP_THE_SCALE


def _steps(node: Node) -> Quantization | None:
    port = _SCALE_PORTS[node.op_type]
    scale, zero_point = (_number(node.input(place)) for place in (port, port + 1))
    if scale is None or (zero_point is None and node.input(port + 1)):
        return None
    return Quantization((scale,), (int(zero_point or 0),))


def _number(value: Value | None) -> float | None:
    while value and value.producer and value.producer.op == "Identity":
        value = value.producer.input(0)
    if value is None:
        return None
    array = value.producer.attributes.get("value") if value.producer else value.data
    return None if array is None or array.size != 1 else float(array.item())


def _names(model: Model) -> dict[Value, str]:
    """Integers go by the name of the floats that they stand for, and those are then left out.

    What is only ever quantized may lack its Relu, since saturation does that work.
    """
    names = {value: value.name for value in computed_values(model)}
    for value in list(names):
        node = value.producer
        if node is None or model.format != "onnx" or real_type(value).quantization is None:
            continue
        source = present(node.inputs)[0]
        if node.op_type != "QuantizeLinear":
            names[value] = value.name.removesuffix("_quantized")
        elif source.producer and not source.is_output and _is_only_quantized(source):
            names[value] = source.name
            names.pop(source, None)
        for reader in value.readers:
            if reader.op_type == "DequantizeLinear" and reader.output.name == names.get(value):
                del names[value if reader.output.is_output else reader.output]
    return names


def _is_only_quantized(value: Value) -> bool:
    return all(node.op_type == "QuantizeLinear" or node.op == "Shape" for node in value.readers)


def twins_by_name(ours: Model, theirs: Model) -> dict[Value, Value]:
    own, named = _names(ours), {name: value for value, name in _names(theirs).items()}
    twins = {value: named[name] for value, name in own.items() if name in named}
    matched = set(twins.values())
    for value, twin in twins.items():
        clamp = twin.sole_reader
        is_missing = clamp and clamp.op in _CLAMPS and clamp.output not in matched
        if clamp and is_missing and real_type(value).quantization and not _is_clamped(value):
            twins[value] = clamp.output
    return twins


def _is_clamped(value: Value) -> bool:
    return any(
        node.op in _CLAMPS or (node.op_type == "DequantizeLinear" and _is_clamped(node.output))
        for node in value.readers
    )
