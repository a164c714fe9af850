"""The places where a graph splits in two at the fewest tensors."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from bevel.graph import Graph, Node, Value, present
from bevel.passes.select.cutting import constant_values

# A place is compared with those within this share of the graph to either side.
_NEIGHBOURHOOD = 1 / 10


class Cut(NamedTuple):
    """`values` are all that the nodes up to `after` share with the rest, constants apart."""

    after: Node
    values: list[Value]


def narrowest_cuts(graph: Graph) -> list[Cut]:
    """Each place in the order of nodes that has no narrower one near it on both sides.

    The narrowest of all would not do: a mask that every layer reads crosses each place between
    layers, and none in the model's last few nodes.
    """
    fixed = constant_values(graph)
    nodes = [node for node in graph if not fixed.issuperset(present(node.outputs))]
    widths = [len(live) for live in _crossing(nodes, fixed)]
    reach = max(round(len(nodes) * _NEIGHBOURHOOD), 2)
    before = _trailing_minima(widths, reach)
    after = _trailing_minima(widths[::-1], reach)[::-1]
    return [
        Cut(nodes[place], list(live))
        for place, live in enumerate(_crossing(nodes, fixed))
        if widths[place] == min(before[place], after[place])
    ]


def _crossing(nodes: list[Node], fixed: set[Value]) -> Iterator[dict[Value, None]]:
    """After each node but the last, the values met so far that a later node reads."""
    last_reader = {value: node for node in nodes for value in present(node.inputs)}
    live: dict[Value, None] = {}
    for node in nodes[:-1]:
        for value in present((*node.inputs, *node.outputs)):
            if last_reader.get(value, node) is node:
                live.pop(value, None)
            elif value not in fixed:
                live[value] = None
        yield live


def _trailing_minima(widths: list[int], reach: int) -> list[int]:
    minima = []
    window: deque[int] = deque()
    for place, width in enumerate(widths):
        while window and widths[window[-1]] >= width:
            window.pop()
        window.append(place)
        if window[0] < place - reach:
            window.popleft()
        minima.append(widths[window[0]])
    return minima
