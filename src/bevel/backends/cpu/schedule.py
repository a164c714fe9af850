"""The commands that compute a partition, as its nodes' emitters write them."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from bevel.backends.cpu.destinations import Destinations, Margins
from bevel.backends.cpu.registry import EMITTERS, JOINS, MARGINS
from bevel.backends.cpu.steps import steps_of
from bevel.backends.protocol import KernelInfo, Options
from bevel.backends.tensor import Storage, Tensor, dense_strides, typical
from bevel.backends.weights import Constants
from bevel.dims import Dim, ceil_div, less, product, symbol, where
from bevel.graph import Array, DType, Graph, Node, Value, merged_origins, present
from bevel.jit.code import Code
from bevel.jit.commands import FIRST_TENSOR, compile_command
from bevel.jit.kernel import PointerTo, map_arguments
from bevel.jit.target import Target
from bevel.jit.values import F32, I64
from bevel.ops.cost import flops
from bevel.ops.traits import is_random
from bevel.system.memory import release_file_pages

# A core that reads through its scratch prefetches beyond it, and would take its neighbour's lines.
_SCRATCH_GAP = 4096
# An exported model learns how many threads it has only when it runs.
ANY_THREADS = symbol("the number of threads", 1, 1024)


@dataclass(eq=False)
class Label:
    """A place among the commands. `Schedule.place` says where."""

    before: int | None = None


@dataclass
class Call:
    code: Code
    arguments: list[Tensor | Dim | float]
    items: Dim
    cost: Dim
    info: KernelInfo
    complaint: tuple[str, str]
    jump: Label | None


@dataclass
class _Step:
    """The nodes whose commands are being written."""

    nodes: Sequence[Node] = ()
    steady: bool = False
    calls: list[Call] = field(default_factory=list)


class Schedule:
    def __init__(self, target: Target, options: Options) -> None:
        self.target = target
        self.options = options
        self.threads: Dim = ANY_THREADS if target.is_exported else options.threads
        self.precision = options.precision
        self.calls: list[Call] = []
        self.constants = Constants(options.weights)
        self.tensor_count = 0
        self._tensors: dict[Value, Tensor] = {}
        self._shared: dict[Hashable, Tensor] = {}
        self._step = _Step()
        self._depth = 0
        self.destinations = Destinations(self.allocate, self._margins)

    def tensor(self, value: Value) -> Tensor:
        if value not in self._tensors:
            if value.constant is not None:
                self._tensors[value] = Tensor.of(value.constant, value.name)
            else:
                assert value.known is not None, f"{value} is read before it is computed"
                tensor = self._tensors[value] = self.allocate(value.dtype, value.contents.shape)
                tensor.storage.known, tensor.storage.steady = value, True
        return self._tensors[value]

    def bind(self, value: Value, tensor: Tensor) -> None:
        self._tensors[value] = tensor

    def allocate(
        self, dtype: DType, shape: Sequence[Dim], order: Sequence[int] | None = None
    ) -> Tensor:
        """A dense tensor in the arena, with its axes in `order` from the outermost."""
        name = self._step.nodes[-1].output.name if self._step.nodes else ""
        storage = Storage(name, product(shape) * dtype.itemsize, steady=self._step.steady)
        return Tensor(storage, dtype, tuple(shape), dense_strides(shape, order))

    def result(
        self, value: Value, order: Sequence[int] | None = None, *, gaps: bool = True
    ) -> Tensor:
        """Where to compute a value: perhaps a view into what a reader would have copied it to.

        Only the last axis in `order` is sure to be dense. Without `gaps`, the others are evenly
        spaced rows.
        """
        if self._step.steady:
            return self.allocate(value.dtype, value.shape, order)
        return self.destinations.choose(value, range(value.rank) if order is None else order, gaps)

    def _margins(self, node: Node) -> Margins | None:
        wish = MARGINS.get(node.op)
        return wish(node, self) if wish else None

    def shared(self, array: Array) -> Tensor:
        """A small constant, stored once however many kernels ask for it."""
        key = (array.dtype, array.shape, array.tobytes())
        return self._shared.setdefault(key, Tensor.of(array))

    @contextmanager
    def once_per_shape(self) -> Iterator[None]:
        """For commands that read no tensor, and so need run only when sizes change."""
        with self.writing(self._step.nodes, steady=True):
            yield

    def scratch(self, count: Dim, dtype: DType = F32) -> Tensor:
        """Working memory of which each thread gets its own, 64-byte aligned."""
        tensor = self.allocate(dtype, (count,))
        gap = _SCRATCH_GAP * less(1, self.threads)
        tensor.storage.size = ceil_div(tensor.storage.size, 64) * 64 + gap
        tensor.storage.per_thread = True
        return tensor

    def items_wanted(self, each: int) -> Dim:
        """Several threads need `each` items to even out their work with. One needs only one."""
        return where(less(1, self.threads), each * self.threads, 1)

    def launch(
        self,
        kernel: Callable[..., None],
        *arguments: Any,
        items: Dim,
        cost: Dim,
        complaint: str = "",
        jump: Label | None = None,
        **static: Hashable,
    ) -> None:
        """Has `kernel(k, *arguments, **static)` do `items` pieces of work, of `cost` cycles each.

        Arguments are tensors, dims and floats, or tuples of them, and are passed at run time, so
        other values reuse the compiled kernel. `complaint` is the message if `k.check` fails, with
        the detail in place of `{}`. `jump` is where `k.jump_if` goes.

        A constant, such as `Tensor.of(packed)`, goes to the session's one copy of those bytes.
        """
        if items == 0:
            return
        flat: list[Tensor | Dim | float] = []

        def describe(argument: Tensor | Dim | float) -> PointerTo | DType:
            flat.append(argument)
            if isinstance(argument, Tensor):
                self.constants.add(argument.storage)
                return PointerTo(argument.dtype)
            return F32 if isinstance(argument, float) else I64

        signature = map_arguments(describe, arguments)
        code = compile_command(kernel, signature, tuple(static.items()), self.target)
        nodes = self._step.nodes
        info = KernelInfo(kernel.__name__.strip("_"), merged_origins(nodes), 0, self._step.steady)
        call = Call(
            code, flat, items, cost, info, (str(nodes[0]) if nodes else "", complaint), jump
        )
        self.calls.append(call)
        self._step.calls.append(call)

    def place(self, label: Label) -> Label:
        label.before = len(self.calls)
        return label

    def port(self, value: Value) -> Tensor:
        """The next of the arrays that the caller passes."""
        tensor = self.allocate(value.dtype, value.shape)
        tensor.storage.slot = FIRST_TENSOR + self.tensor_count
        self.tensor_count += 1
        return tensor

    def add_graph(self, graph: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Writes a partition, or a body in place, given its inputs and then its captures."""
        self._tensors.update(zip((*graph.inputs, *graph.captures), inputs, strict=True))
        self._depth += 1
        self._add_nodes(graph)
        self._depth -= 1
        return [self.tensor(value) for value in graph.outputs]

    def emit(self, node: Node, **extra: Any) -> list[Tensor]:
        found = EMITTERS[node.op]
        offered = {**node.attributes, "node": node, **extra}
        results = found.function(
            self,
            *(value and self.tensor(value) for value in node.inputs),
            **{name: value for name, value in offered.items() if name in found.parameters},
        )
        return [results] if isinstance(results, Tensor) else list(results)

    def _add_nodes(self, graph: Graph) -> None:
        steps = list(steps_of(graph))
        for join in JOINS:
            steps = join(self, steps)
        for step in steps:
            nodes, last = step.nodes, step.nodes[-1]
            with self.writing(nodes, self._is_steady(nodes)) as calls:
                results = (
                    step.emit(self) if step.emit else self.emit(nodes[0], epilogue=step.epilogue)
                )
            for node in nodes if step.emit else nodes[:1]:
                for read in present(node.inputs):
                    if read.data is not None:
                        release_file_pages(read.data)
            if calls and not last.subgraphs:
                heaviest = max(calls, key=lambda call: typical(call.items * call.cost))
                heaviest.info = heaviest.info._replace(flops=sum(map(flops, nodes)))
            for value, tensor in zip(last.outputs, results, strict=False):
                if value is not None:
                    self._tensors[value] = tensor

    def _is_steady(self, nodes: Sequence[Node]) -> bool:
        """Whether the nodes depend on shapes alone. A body may never run, so none of it is."""
        inputs = [v for node in nodes for v in present(node.inputs) if v.producer not in nodes]
        plain = self._depth == 1 and not nodes[0].subgraphs and not is_random(nodes[0])
        return plain and all(self.tensor(value).storage.steady for value in inputs)

    @contextmanager
    def writing(self, nodes: Sequence[Node], steady: bool = False) -> Iterator[list[Call]]:
        """Credits the commands launched meanwhile to some nodes, and lists them."""
        outer, self._step = self._step, _Step(nodes, steady)
        yield self._step.calls
        self._step = outer
