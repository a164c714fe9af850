"""Cutting a model into two stages that chain."""

from bevel.errors import BevelError, quoted
from bevel.formats.tflite.effects import notices_of_lost_updates, writers_left_out
from bevel.graph import Graph, Model, Node, Value, present
from bevel.passes.select.choice import Choice, as_model, before
from bevel.passes.select.cutting import constant_values
from bevel.passes.select.naming import Names, find_values, one_or_many


def stages(model: Model, at: Names) -> tuple[Model, Model]:
    """The first stage is all that the values `at` need, and it takes every input of the model.

    Whatever else the second reads, or gives as the model's output, passes through the first.
    """
    graph, fixed = model.graph, constant_values(model.graph)
    ends = find_values(graph, list(one_or_many(at)))
    for value in ends:
        if value.producer is None or value in fixed:
            raise BevelError(f"cannot split at {quoted(value.name)}: no input's data flows into it")
    early = _with_initializers(graph, before(ends, ()))
    computed = [n for n in graph if not n.outputs or not fixed.issuperset(present(n.outputs))]
    late = _with_initializers(graph, {node for node in computed if node not in early})
    if not any(node.outputs for node in late):
        raise BevelError("cannot split there: nothing is left for the second stage")
    for notice in (*notices_of_lost_updates(graph, early), *notices_of_lost_updates(graph, late)):
        raise BevelError(f"cannot split there, as both stages use one variable: {notice}")
    read = [*(value for node in graph if node in late for value in present(node.inputs))]
    passed: list[Value] = [v for v in (*read, *graph.outputs) if v.producer not in late]
    crossing = list(dict.fromkeys([*ends, *(value for value in passed if value not in fixed)]))
    required = [value for value in graph.inputs if value.data is None]
    first = Choice(graph, [node for node in graph if node in early], required, crossing)
    second = Choice(graph, [node for node in graph if node in late], crossing, graph.outputs)
    return as_model(model, first), as_model(model, second)


def _with_initializers(graph: Graph, nodes: set[Node]) -> set[Node]:
    return nodes | {n for n in writers_left_out(graph, nodes) if n.op_type == "CALL_ONCE"}
