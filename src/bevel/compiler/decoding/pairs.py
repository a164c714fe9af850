"""Finding which output continues which input, by following the present back to the past."""

from collections.abc import Iterator
from typing import NamedTuple

from bevel.graph import Graph, Value, present
from bevel.ops.decoders import GROUPED
from bevel.ops.traits import traits_of

# The input that each output continues, and the axis along which it does.
_CONTINUED = {
    "Attention": ({1: 4, 2: 5}, 2),
    GROUPED: ({1: 3, 2: 4}, 2),
    "com.microsoft.MultiHeadAttention": ({1: 6, 2: 7}, 2),
    "com.microsoft.Attention": ({1: 4}, 3),
    "com.microsoft.QAttention": ({1: 8}, 3),
}
_MOST_STEPS = 16


class Pair(NamedTuple):
    past: Value
    present: Value
    axis: int


def find_pairs(graph: Graph) -> list[Pair]:
    pairs: dict[Value, Pair] = {}
    for output in graph.outputs:
        for past, axes in _sources(output, [], _MOST_STEPS):
            shape = past.type.shape or ()
            if len(shape) < 3 or past.data is not None or all(axis is None for axis in axes):
                continue
            # Where the axes were rearranged on the way, the file's open dims tell which grows.
            open_axes = [i for i, dim in enumerate(shape) if not isinstance(dim, int)]
            axis = axes[0] if len(axes) == 1 else max(open_axes, default=None)
            if axis is not None:
                pairs.setdefault(past, Pair(past, output, axis % len(shape)))
    return list(pairs.values())


def _sources(
    value: Value, axes: list[int | None], steps: int
) -> Iterator[tuple[Value, list[int | None]]]:
    """Inputs whose elements reach a value. `axes` has each join's axis, and None for a move."""
    node = value.producer
    if node is None:
        if value in value.graph.inputs:
            yield value, axes
        return
    operands = present(node.inputs[:1])
    if node.op in _CONTINUED:
        ports, axis = _CONTINUED[node.op]
        port = ports.get(node.outputs.index(value))
        operands, axes = present([node.input(port)] if port else []), [*axes, axis]
    elif node.op == "Concat":
        operands = [x for x in present(node.inputs) if x.data is None or x.data.size]
        axes = [*axes, node.attributes.get("axis")] if len(operands) > 1 else axes
    elif node.op not in ("Cast", "Identity"):
        operands, axes = operands if traits_of(node.op).moves else [], [*axes, None]
    for operand in operands if steps else ():
        yield from _sources(operand, axes, steps - 1)
