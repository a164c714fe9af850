"""Lowering a whole model, or refusing it."""

from collections.abc import Mapping
from itertools import count

from bevel.dims import symbols_of
from bevel.errors import BevelError, printable, quoted
from bevel.formats.tflite.tensors import stored
from bevel.graph import Array, Graph, Model, Node, Shape, TensorType, present
from bevel.passes.tflite.builder import LOWERINGS, Builder, new_graph
from bevel.passes.tflite.tensors import plain_type, quantization_of
from bevel.passes.tflite.variables import first_contents
from bevel.passes.tflite.walk import walk


def lower(model: Model, assigned: Mapping[str, Array] | None = None) -> Graph:
    """The model's main graph in ONNX's operators.

    Each variable is an input whose default is its first contents, or those in `assigned`. The
    graph's `meta["variables"]` maps their names to those of the values that they end up with.
    """
    source = model.graph
    _refuse_unsupported(source)
    contents, tables = first_contents(source)
    contents |= assigned or {}
    shapes: dict[str, tuple[int | None, ...] | None] = {n: x.shape for n, x in contents.items()}
    # A variable keeps its shape in most models. Where it does not, that is not to be relied on.
    while True:
        b = Builder(new_graph(source.name), count(), {*source.values, *contents})
        b.forced, b.tables = _forced_symbols(source), dict(tables)
        graph = b.graph
        for value in source.inputs:
            graph.mark_input(b.bind(value, graph.new_value(value.name, plain_type(value.type))))
        graph.input_ids = list(source.input_ids)
        for name, shape in shapes.items():
            dims = (
                None if shape is None else tuple(b.facts.fresh() if n is None else n for n in shape)
            )
            b.variables[name] = graph.new_value(name, TensorType(contents[name].dtype, dims))
            graph.mark_input(b.variables[name])
        graph.set_outputs(walk(b, source), source.output_ids)
        common = {name: _common(shapes[name], b.variables[name].type.shape) for name in shapes}
        if common == shapes:
            break
        shapes = common
    for name, array in contents.items():
        graph.values[name].data = array
    graph.meta["variables"] = {name: value.name for name, value in b.variables.items()}
    graph = b.finished()
    for ours, theirs in ((graph.inputs, source.inputs), (graph.outputs, source.outputs)):
        for value, original in zip(ours, theirs, strict=False):
            value.meta["quantization"] = quantization_of(original)
    return graph


def _common(
    first: tuple[int | None, ...] | None, last: Shape | None
) -> tuple[int | None, ...] | None:
    if first is None or last is None or len(first) != len(last):
        return None
    return tuple(n if n == other else None for n, other in zip(first, last, strict=True))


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
        if value.type.dtype is None and fields["type"] != "RESOURCE":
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
