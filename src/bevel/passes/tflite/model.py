"""Lowering a whole model, or refusing it."""

from itertools import count

from bevel.dims import symbols_of
from bevel.errors import BevelError, printable, quoted
from bevel.formats.tflite.tensors import stored
from bevel.graph import Graph, Model, Node, present
from bevel.passes.tflite.builder import LOWERINGS, Builder, new_graph
from bevel.passes.tflite.tensors import is_variable, plain_type, quantization_of
from bevel.passes.tflite.walk import walk

NEXT_STATE = ":next"


def lower(model: Model, *, stateful: bool = False) -> Graph:
    """The model's main graph in ONNX's operators.

    Variable tensors, such as an LSTM's state, start from zero. With `stateful` each is an input
    too, and its final value is an output whose name ends in `NEXT_STATE`.
    """
    source = model.graph
    _refuse_unsupported(source)
    builder = Builder(new_graph(source.name), count(), source.values)
    builder.forced = _forced_symbols(source)
    graph = builder.graph
    states = [v for v in source.constants if stateful and v.uses and is_variable(v)]
    for value in (*source.inputs, *states):
        graph.mark_input(builder.bind(value, graph.new_value(value.name, plain_type(value.type))))
        builder.lowered[value].meta["is quantized"] = quantization_of(value) is not None
    graph.input_ids[: len(source.inputs)] = source.input_ids
    graph.set_outputs(walk(builder, source), source.output_ids)
    for value in states:
        final = builder.add("Identity", builder.lowered[value])
        graph.rename(final, value.name + NEXT_STATE)
        graph.add_output(final)
    return builder.finished()


def _forced_symbols(source: Graph) -> frozenset[str]:
    """The sizes of the inputs that are free now, though the file fixes them."""
    shapes = [(v.type.shape, tensor.type.shape) for v in source.inputs if (tensor := stored(v))]
    pairs = (pair for now, was in shapes for pair in zip(now or (), was or (), strict=False))
    return symbols_of(dim for dim, declared in pairs if isinstance(declared, int))


def _refuse_unsupported(source: Graph) -> None:
    found: dict[str, list[Node]] = {}
    pending = [source]
    while pending:
        for node in pending.pop():
            pending.extend(node.subgraphs)
            if what := _unsupported(node):
                found.setdefault(what, []).append(node)
    lines = [
        f"\n  {what}: {nodes[0]}" + (f" and {len(nodes) - 1} more" if nodes[1:] else "")
        for what, nodes in found.items()
    ]
    if lines:
        raise BevelError(f"the model has operators that Bevel cannot run:{''.join(lines)}")
    for value in (*source.inputs, *source.outputs):
        if value.type.dtype is None:
            raise BevelError(f"Bevel cannot run the element type of {quoted(value.name)}")


def _unsupported(node: Node) -> str | None:
    name = printable(node.op_type)
    if node.op not in LOWERINGS:
        return f"the custom operator {name}" if node.domain.endswith("custom") else name
    for value in present((*node.inputs, *node.outputs)):
        tensor = stored(value)
        fields = tensor.table.fields if tensor else {"type": "untyped"}
        if value.type.dtype is None:
            is_elsewhere = fields.get("compression_type") or fields.get("external_buffer")
            return (
                f"{name} on {'compressed or external' if is_elsewhere else fields['type']} tensors"
            )
        details = tensor.details if tensor else None
        if details and (
            details.kind != "BlockwiseQuantization" or details.fields.get("block_shape") is not None
        ):
            return f"{name} with {details.kind}"
    return None
