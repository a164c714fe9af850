"""The kernel calls that compute a partition, as its nodes' emitters write them."""

from collections.abc import Sequence
from dataclasses import dataclass
from string import Template

from bevel.backends.opencl.formula import Output
from bevel.backends.opencl.registry import EMITTERS, is_free
from bevel.backends.opencl.source import Argument, Passed, Source, write_kernel
from bevel.backends.protocol import KernelInfo
from bevel.backends.tensor import Storage, Tensor, dense_strides
from bevel.dims import Dim, product
from bevel.graph import DType, Graph, Node, Value, merged_origins
from bevel.ops.cost import flops


@dataclass
class Call:
    """A kernel that can fail writes 1 and a detail to `status`; `complaint` has `{}` for that."""

    source: Source
    arguments: Sequence[Passed]
    groups: Dim
    info: KernelInfo
    status: Storage | None = None
    complaint: tuple[str, str] = ("", "")


class Schedule:
    """`nodes` are those whose kernels are being written: one, and perhaps the chain after it."""

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.nodes: Sequence[Node] = ()
        self._tensors: dict[Value, Tensor] = {}
        self._ports = 0

    def add_graph(self, graph: Graph) -> list[Tensor]:
        self._tensors.update((value, self.port(value)) for value in graph.inputs)
        # A node that takes a chain waits for it, since that may read later values too.
        waiting: dict[Node, Node] = {}
        for node in graph:
            if is_free(node):
                continue
            chain = _chain_after(node)
            if chain is not None and chain not in waiting:
                waiting[chain] = node
            else:
                self._emit([waiting.pop(node), node] if node in waiting else [node])
        return [self.tensor(value) for value in graph.outputs]

    def tensor(self, value: Value) -> Tensor:
        if value not in self._tensors:
            if value.constant is not None:
                self._tensors[value] = Tensor.of(value.constant, value.name)
            else:
                tensor = self._tensors[value] = self.allocate(value.dtype, value.contents.shape)
                tensor.storage.known, tensor.storage.steady = value, True
        return self._tensors[value]

    def port(self, value: Value) -> Tensor:
        """The next of the tensors that the runtime passes."""
        tensor = self.allocate(value.dtype, value.shape)
        tensor.storage.slot = self._ports
        self._ports += 1
        return tensor

    def allocate(
        self, dtype: DType, shape: Sequence[Dim], order: Sequence[int] | None = None
    ) -> Tensor:
        """A dense tensor in the arena, with its axes in `order` from the outermost."""
        name = self.nodes[-1].output.name if self.nodes else ""
        storage = Storage(name, product(shape) * dtype.itemsize)
        return Tensor(storage, dtype, tuple(shape), dense_strides(shape, order))

    def output(self, order: Sequence[int] | None = None) -> Output:
        """A new tensor for the current node's result, by way of the chain after it, if any."""
        node, last = self.nodes[0], self.nodes[-1]
        # What leaves the partition is row-major, and kernels can write with any strides.
        order = None if last.output.is_output else order
        tensor = self.allocate(last.output.dtype, last.output.shape, order)
        if last.op != "bevel.Elementwise":
            return Output(tensor)
        operands = [
            self.tensor(value).broadcast_to(tensor.shape)
            if value is not None and value.producer is not node
            else None
            for value in last.inputs
        ]
        return Output(tensor, operands, last.attributes["formula"].steps)

    def launch(
        self, name: str, body: str, output: Output, groups: Dim, **arguments: Argument
    ) -> Call:
        """Runs `body` on `groups` work-groups. Where it says `$store`, it applies `output`."""
        store, stored = output.spell()
        text = Template(body).substitute(store=store)
        source, passed = write_kernel(name, text, stored | arguments)
        call = Call(source, passed, groups, KernelInfo(name, merged_origins(self.nodes)))
        if groups != 0:
            self.calls.append(call)
        return call

    def _emit(self, nodes: Sequence[Node]) -> None:
        self.nodes, first = nodes, len(self.calls)
        inputs = [value and self.tensor(value) for value in nodes[0].inputs]
        made = EMITTERS[nodes[0].op].function(self, nodes[0], *inputs)
        results = [made] if isinstance(made, Tensor) else made
        for value, tensor in zip(nodes[-1].outputs, results, strict=False):
            if value is not None:
                self._tensors[value] = tensor
        if calls := self.calls[first:]:
            credited = sum(call.info.flops for call in calls)
            calls[-1].info = calls[-1].info._replace(flops=sum(map(flops, nodes)) - credited)


def _chain_after(node: Node) -> Node | None:
    reader = node.output.sole_reader if EMITTERS[node.op].takes_chain else None
    if reader is None or reader.op != "bevel.Elementwise":
        return None
    return reader if reader.output.shape == node.output.shape else None
