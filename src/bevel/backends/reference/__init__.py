"""The backend of last resort: node by node, in NumPy."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from bevel.backends.known import KnownValues
from bevel.backends.protocol import Compiled, Interpret, KernelInfo, Launch, Options
from bevel.dims import Sizes
from bevel.errors import BevelError, quoted
from bevel.graph import Array, Graph, Node, Value, present
from bevel.ops import evaluate as meanings
from bevel.ops.cost import flops

_SHAPE_FUSION = "bevel.ShapeFusion"


class Reference:
    name = "reference"
    memory = None

    def declines(self, node: Node) -> str | None:
        return None if node.op == _SHAPE_FUSION else meanings.unknown_operator(node)

    def compile(self, partition: Graph) -> Compiled:
        return _Partition(partition)

    def interpret(self, partition: Graph) -> Interpret:
        return partial(_interpret, partition)


def create(options: Options) -> Reference:
    return Reference()


class _Partition(Compiled):
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._known = KnownValues(_shape_values(graph))
        self.kernels = [KernelInfo(n.op, n.origins, flops(n)) for n in _computing_nodes(graph)]
        self.weight_bytes = sum(value.contents.nbytes for value in graph.constants)

    def reshape(self, sizes: Sizes, offsets: Sequence[int]) -> Launch:
        known = dict(zip(_shape_values(self._graph), self._known(sizes), strict=True))
        return partial(self._launch, known)

    def _launch(self, known: dict[Value, Array], tensors: tuple[Any, ...]) -> None:
        graph, count = self._graph, len(self._graph.inputs)
        results = _interpret(graph, tensors[:count], known)
        for value, result, target in zip(graph.outputs, results, tensors[count:-1], strict=True):
            if np.shape(result) != target.shape:
                raise BevelError(
                    f"{value.producer}: {quoted(value.name)} should have the shape "
                    f"{target.shape}, but the reference backend made it {np.shape(result)}"
                )
            np.copyto(target, result, casting="unsafe")


def _interpret(
    graph: Graph, inputs: Sequence[Any], known: dict[Value, Array] | None = None
) -> list[Any]:
    arrays: dict[Value | None, Any] = {None: None}
    arrays.update((value, value.data) for value in graph.constants)
    arrays.update(zip(graph.inputs, inputs, strict=True))
    arrays.update((known or {}).items())
    reads: Counter[Value] = Counter()
    for node in _computing_nodes(graph):
        results = meanings.evaluate(node, [arrays[value] for value in node.inputs])
        arrays.update((v, r) for v, r in zip(node.outputs, results, strict=False) if v is not None)
        for value in present(node.inputs):
            reads[value] += 1
            if reads[value] == len(value.uses) and not value.is_output:
                del arrays[value]
    return [arrays[value] for value in graph.outputs]


def _computing_nodes(graph: Graph) -> list[Node]:
    return [node for node in graph if node.op != _SHAPE_FUSION]


def _shape_values(graph: Graph) -> list[Value]:
    return [v for node in graph if node.op == _SHAPE_FUSION for v in present(node.outputs)]
