"""Whatever turns one byte into another, such as a quantized activation, as a table."""

from typing import NamedTuple

import numpy as np

from bevel.errors import BevelError
from bevel.graph import Array, Graph, Node, Value, present
from bevel.ops.evaluate import evaluate
from bevel.ops.traits import having
from bevel.passes.rewrite import Patch, scalar

_BYTES = (np.int8, np.uint8)
_POINTWISE = {*having("elementwise"), "QuantizeLinear", "DequantizeLinear"}


class _Function(NamedTuple):
    """A value that `nodes` compute, element by element, from `source` and single numbers."""

    source: Value
    nodes: tuple[Node, ...]


def tabulate(graph: Graph) -> None:
    functions: dict[Value, _Function] = {}
    for node in graph:
        if function := _function(node, functions):
            functions[node.output] = function
    for function in reversed(functions.values()):
        last = function.nodes[-1]
        if last in graph and last.op == "QuantizeLinear":
            _replace(last, function)


def _function(node: Node, known: dict[Value, _Function]) -> _Function | None:
    if node.op not in _POINTWISE or node.output.known is not None:
        return None
    reads = [value for value in present(node.inputs) if scalar(value) is None]
    parts = [known.get(value) or _Function(value, ()) for value in reads]
    if len({part.source for part in parts}) != 1:
        return None
    source = parts[0].source
    if source.dtype not in _BYTES or source.shape != node.output.shape:
        return None
    earlier = dict.fromkeys(step for part in parts for step in part.nodes)
    return _Function(source, (*earlier, node))


def _replace(node: Node, function: _Function) -> None:
    every_byte = np.arange(256, dtype=np.uint8).view(function.source.dtype)
    arrays: dict[Value, Array] = {function.source: every_byte}
    try:
        for step in function.nodes:
            inputs = [v and arrays.get(v, v.constant) for v in step.inputs]
            (arrays[step.output],) = evaluate(step, inputs)
    except BevelError:
        return  # The byte that it fails on may never come.
    patch, table = Patch(node), arrays[node.output].reshape(-1)
    is_unchanged = table.dtype == every_byte.dtype and np.array_equal(table, every_byte)
    x = function.source
    patch.replace_outputs(x if is_unchanged else patch.add("bevel.Lookup", x, table))
    patch.commit()
