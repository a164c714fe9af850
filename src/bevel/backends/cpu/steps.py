"""The order in which a graph's nodes are computed, and which are computed together."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from bevel.backends.cpu.registry import EMITTERS, is_free
from bevel.backends.tensor import Tensor
from bevel.graph import Graph, Node, Value


class Step(NamedTuple):
    """A node and perhaps its epilogue, or else any nodes that `emit(schedule)` computes."""

    nodes: Sequence[Node]
    emit: Callable[..., list[Tensor]] | None = None

    @property
    def epilogue(self) -> Node | None:
        return self.nodes[1] if len(self.nodes) > 1 else None

    @property
    def result(self) -> Value:
        return self.nodes[-1].output


def steps_of(graph: Graph) -> Iterator[Step]:
    # A node that takes an epilogue waits for it, since that may read later values too.
    waiting: dict[Node, Node] = {}
    for node in graph:
        if is_free(node):
            continue
        follower = _epilogue_of(node)
        if follower is not None and follower not in waiting:
            waiting[follower] = node
        else:
            yield Step([waiting.pop(node), node] if node in waiting else [node])


def _epilogue_of(node: Node) -> Node | None:
    if "epilogue" not in EMITTERS[node.op].parameters:
        return None
    reader = node.output.sole_reader
    if reader is None or reader.op != "bevel.Elementwise":
        return None
    return reader if reader.output.shape == node.output.shape else None
