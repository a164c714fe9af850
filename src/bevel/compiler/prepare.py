"""From a model to the graph of an entry: its operators, the inputs fed, and the values wanted."""

from collections.abc import Collection, Sequence

import numpy as np

from bevel.compiler.placement import give_origins
from bevel.compiler.programs import Programs
from bevel.compiler.specialize.carving import forget_inference
from bevel.compiler.specialize.splits import note_declared_pieces
from bevel.errors import BevelError, quoted
from bevel.graph import Graph, Model, Node, Value, copy_graph, scopes
from bevel.program.entry import Entry
from bevel.program.feeds import Port, suggestion

_MOST_COPIED_BYTES = 2 << 30


def runnable_graph(model: Model) -> Graph:
    if model.format == "onnx":
        graph = copy_graph(model.graph)
        note_declared_pieces(graph)
    else:
        from bevel.passes.tflite import lower

        graph = lower(model)
    give_origins(graph)
    if model.meta.get("external_files") and not model.meta.get("weights_are_in_cache"):
        _own_weights(graph)
    return graph


def _own_weights(graph: Graph) -> None:
    """External data is mapped, so it would change under the session if its file were rewritten."""
    values = [value for _, body in scopes(graph) for value in body.values.values()]
    weights = [(value, value.data) for value in values if value.data is not None]
    if sum(array.nbytes for _, array in weights) <= _MOST_COPIED_BYTES:
        for value, array in weights:
            value.data = array.copy()
            value.known = None if value.known is None else value.data


def make_entry(
    graph: Graph,
    programs: Programs,
    ports: Sequence[Port],
    outputs: tuple[str, ...] | None,
    overridden: Collection[str],
) -> Entry:
    """An input with a default is a constant, unless it is among `overridden`."""
    graph = copy_graph(graph)
    inner = [] if outputs is None else _expose(graph, outputs)
    names = tuple(value.name for value in graph.outputs) if outputs is None else outputs
    by_name = {port.name: port for port in ports}
    inputs = []
    for value in graph.inputs:
        if value.data is None or value.name in overridden:
            inputs.append(value)
        else:
            value.known, value.type = value.data, value.type.with_shape(value.data.shape)
    graph.inputs = inputs
    graph.drop_dead()
    if outputs is not None:
        graph.inputs = [value for value in inputs if value.uses or value.is_output]
    graph.input_ids = list(range(len(graph.inputs)))
    forget_inference(graph)
    fed = tuple(by_name[value.name] for value in graph.inputs)
    return Entry(fed, names, tuple(inner), programs.whole(graph))


def _expose(graph: Graph, names: Sequence[str]) -> list[str]:
    """Makes the named values the outputs, and gives the names that were inside a body.

    For each of those, one more output follows that says whether the value was computed. A value
    in a loop is stacked over the trips.
    """
    outputs, flags, inner = [], [], []
    for name in names:
        if name in graph.values:
            outputs.append(graph.values[name])
        elif found := _lift(graph, name):
            outputs.append(found[0])
            flags.append(found[1])
            inner.append(name)
        else:
            hint = suggestion(name, [n for _, body in scopes(graph) for n in body.values])
            raise BevelError(f"the model has no value {quoted(name)}{hint}")
    graph.set_outputs([*outputs, *flags])
    return inner


def _lift(graph: Graph, name: str) -> tuple[Value, Value] | None:
    """The value as `graph` can see it, and whether it is there."""
    if name in graph.values:
        return graph.values[name], graph.add_constant(True)
    for node in graph:
        if node.op not in ("If", "Loop", "Scan"):
            continue
        found = [_lift(body, name) for body in node.subgraphs]
        if any(found):
            for body, pair in zip(node.subgraphs, found, strict=True):
                absent = pair or (body.add_constant(np.float32(0)), body.add_constant(False))
                body.set_outputs([*body.outputs, *absent])
            return _two_more_outputs(node)
    return None


def _two_more_outputs(node: Node) -> tuple[Value, Value]:
    value, flag = node.graph.new_value(), node.graph.new_value()
    value.producer = flag.producer = node
    before = len(node.subgraphs[0].outputs) - 2 - (node.op == "Loop")
    node.outputs = (*node.outputs, *[None] * (before - len(node.outputs)), value, flag)
    for setting in ("scan_output_axes", "scan_output_directions"):
        if node.attributes.get(setting):
            node.attributes[setting] = (*node.attributes[setting], 0, 0)
    return value, flag
