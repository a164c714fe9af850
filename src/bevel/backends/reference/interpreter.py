"""Running a graph one node at a time."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from bevel.backends.known import KnownValues
from bevel.backends.protocol import Compiled, KernelInfo, Launch
from bevel.dims import Evaluator as DimEvaluator
from bevel.dims import Sizes
from bevel.errors import BevelError, quoted
from bevel.graph import Array, Graph, Node, Value, present
from bevel.lazy import lazy
from bevel.limits import ARENA_BYTES
from bevel.ops.cost import flops
from bevel.ops.evaluate import Evaluator
from bevel.passes.evaluation import evaluator


class Interpreted(Compiled):
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        fusions = [node for node in graph if node.op == "bevel.ShapeFusion"]
        self._shape_values = [value for node in fusions for value in present(node.outputs)]
        self._known = KnownValues(self._shape_values)
        self._nodes = [node for node in graph if node not in fusions]
        self.kernels = [KernelInfo(node.op, node.origins, flops(node)) for node in self._nodes]
        made = [v for node in self._nodes for v in present(node.outputs) if v.type.is_complete]
        self._byte_sizes = DimEvaluator({value.size * value.dtype.itemsize for value in made})
        self.weight_bytes = sum(value.contents.nbytes for value in graph.constants)

    def reshape(self, sizes: Sizes, offsets: Sequence[int]) -> Launch:
        largest = max(self._byte_sizes(sizes), default=0)
        ARENA_BYTES.check(largest, "the size in bytes of a tensor on the reference backend")
        return partial(self._launch, list(zip(self._shape_values, self._known(sizes), strict=True)))

    def profile(self, launch: Launch, tensors: tuple[Any, ...]) -> Sequence[float]:
        assert isinstance(launch, partial)
        seconds: list[float] = []
        launch(tensors, seconds)
        return seconds

    def run(
        self,
        inputs: Sequence[Any],
        known: Iterable[tuple[Value, Array]] = (),
        seconds: list[float] | None = None,
    ) -> list[Any]:
        """`seconds`, if given, gains the time of each node."""
        graph = self._graph
        arrays: dict[Value | None, Any] = {None: None}
        arrays.update((value, value.data) for value in graph.constants)
        arrays.update((*zip(graph.inputs, inputs, strict=True), *known))
        reads: Counter[Value] = Counter()
        for node, evaluate in self._steps:
            start = perf_counter()
            results = evaluate([arrays[value] for value in node.inputs])
            if seconds is not None:
                seconds.append(perf_counter() - start)
            arrays.update(zip(node.outputs, results, strict=True))
            for value in present(node.inputs):
                reads[value] += 1
                if reads[value] == len(value.uses) and not value.is_output:
                    del arrays[value]
        return [arrays[value] for value in graph.outputs]

    def __reduce__(self) -> tuple[Any, ...]:
        return Interpreted, (self._graph,)

    @lazy
    def _steps(self) -> list[tuple[Node, Evaluator]]:
        return [(node, evaluator(node)) for node in self._nodes]

    def _launch(
        self,
        known: list[tuple[Value, Array]],
        tensors: tuple[Any, ...],
        seconds: list[float] | None = None,
    ) -> None:
        count = len(self._graph.inputs)
        results, targets = self.run(tensors[:count], known, seconds), tensors[count:-1]
        for value, result, target in zip(self._graph.outputs, results, targets, strict=True):
            if np.shape(result) != target.shape:
                raise BevelError(
                    f"{value.producer}: {quoted(value.name)} should have the shape "
                    f"{target.shape}, but the reference backend made it {np.shape(result)}"
                )
            np.copyto(target, result, casting="unsafe")


class OneNode:
    """As `Interpreted.run` for a graph of one node, without the time that bookkeeping takes."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        (self._node,) = graph
        self._given = [None, *(value.data for value in graph.constants)]
        order: list[Value | None] = [None, *graph.constants, *graph.inputs]
        self._reads = list(map(order.index, self._node.inputs))
        self._writes = list(map(self._node.outputs.index, graph.outputs))

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        arrays = [*self._given, *inputs]
        results = self._evaluate([arrays[index] for index in self._reads])
        return [results[index] for index in self._writes]

    def __reduce__(self) -> tuple[Any, ...]:
        return OneNode, (self._graph,)

    @lazy
    def _evaluate(self) -> Evaluator:
        return evaluator(self._node)
