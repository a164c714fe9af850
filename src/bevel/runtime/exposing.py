"""Making any value of a model, however deep in its branches and loops, an output of its graph."""

from collections.abc import Sequence

import numpy as np

from bevel.errors import BevelError, quoted
from bevel.graph import Graph, Node, Value, scopes
from bevel.runtime.feeds import suggestion


def expose(graph: Graph, names: Sequence[str]) -> list[str]:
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
