"""Which nodes a provider takes, and running a partition of them."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from bevel.backends.onnxruntime.pieces import piece_of, split
from bevel.backends.onnxruntime.provider import Provider, as_bevel_errors
from bevel.backends.protocol import Compiled, Interpret, KernelInfo, Launch, Memory, Options
from bevel.dims import Expr, Sizes
from bevel.errors import BevelError, quoted
from bevel.graph import Graph, Node, TensorType, merged_origins, present
from bevel.lazy import lazy
from bevel.ops.cost import flops

# A trial keeps the constants that may be axes or shapes, and has larger ones as inputs.
_TRIAL_ELEMENTS = 64
_DTYPES = {
    "tensor(float)": np.dtype(np.float32),
    **{f"tensor({name})": np.dtype(name) for name in ("double", "float16", "bool")},
    **{f"tensor({u}int{n})": np.dtype(f"{u}int{n}") for u in ("", "u") for n in (8, 16, 32, 64)},
}


class OnnxRuntimeBackend:
    """Its values are on the host. A provider with a device of its own copies them itself."""

    memory: Memory | None = None

    def __init__(self, options: Options) -> None:
        self.name = f"onnxruntime:{options.argument}" if options.argument else "onnxruntime"
        self._provider = Provider(options.argument, options.threads, options.precision)
        self._taken: set[Hashable] = set()

    def declines(self, node: Node) -> str | None:
        """Asks the provider itself, by opening a model of this one node."""
        if node.domain == "bevel":
            return "it is not an ONNX operator"
        for value in present((*node.inputs, *node.outputs)):
            dtype = value.type.dtype
            if dtype is not None and dtype.type.__module__ != "numpy":
                return f"it cannot exchange arrays of {dtype}"
        kind = _kind(node)
        if node.subgraphs or kind not in self._taken:
            try:
                self._open_alone(node)
            except BevelError as error:
                return str(error)
            self._taken.add(kind)
        return None

    def output_types(self, node: Node) -> list[TensorType] | None:
        """ONNX Runtime's own inference, so that its operators can join a partition.

        It is believed only where each dim is a number or one of the first input's: for a cache
        that grows, it repeats the length of the past.
        """
        operands = present(node.inputs)
        if not operands or self.declines(node) or not all(v.type.is_complete for v in operands):
            return None
        dims = {str(dim): dim for dim in operands[0].shape if isinstance(dim, Expr)}
        try:
            reported = self._open_alone(node).get_outputs()
        except BevelError:
            return None
        types = []
        for output in reported:
            dtype = _DTYPES.get(output.type)
            shape = [dim if isinstance(dim, int) else dims.get(dim) for dim in output.shape]
            # A scalar and a tensor of unknown rank are reported alike.
            if dtype is None or not shape or None in shape:
                return None
            types.append(TensorType(dtype, tuple(dim for dim in shape if dim is not None)))
        return types

    def compile(self, partition: Graph) -> Compiled:
        return _Sessions(self._provider, partition)

    def interpret(self, partition: Graph) -> Interpret:
        return _Sessions(self._provider, partition).run

    def _open_alone(self, node: Node) -> Any:
        inputs = [
            value
            for value in dict.fromkeys(present(node.inputs))
            if value.constant is None or value.constant.size > _TRIAL_ELEMENTS
        ]
        piece = piece_of(node.graph, [node], inputs, present(node.outputs))
        for value in piece.values.values():
            if value.producer is None and value not in piece.inputs:
                value.data = value.constant
        return self._provider.open(piece, as_trial=True)


def _kind(node: Node) -> Hashable:
    """Equal for nodes that need the same kernel of a provider."""
    types = tuple(
        value and (value.type.dtype, value.type.container, len(value.type.shape or ()))
        for value in (*node.inputs, None, *node.outputs)
    )
    return node.op, node.version, types, repr(sorted(node.attributes.items()))


class _Sessions(Compiled):
    """They are opened for the first run, so that a plan needs none."""

    def __init__(self, provider: Provider, graph: Graph) -> None:
        self._provider = provider
        self._pieces = list(split(graph))
        self._inputs = [value.name for value in graph.inputs]
        self._outputs = [value.name for value in graph.outputs]
        first, *others = graph
        self._place = f"{first}{f' and {len(others)} more' if others else ''}: "
        self.kernels = [KernelInfo(provider.name, merged_origins(graph), sum(map(flops, graph)))]
        self.weight_bytes = sum(value.contents.nbytes for value in graph.constants)

    def reshape(self, sizes: Sizes, offsets: Sequence[int]) -> Launch:
        return self._launch

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        arrays = dict(zip(self._inputs, inputs, strict=True))
        with as_bevel_errors(self._place):
            for session, reads, writes in self._opened:
                results = session.run(writes, {name: arrays[name] for name in reads})
                arrays.update(zip(writes, results, strict=True))
        return [arrays[name] for name in self._outputs]

    @lazy
    def _opened(self) -> list[tuple[Any, list[str], list[str]]]:
        return [
            (
                self._provider.open(piece),
                [v.name for v in piece.inputs],
                [v.name for v in piece.outputs],
            )
            for piece in self._pieces
        ]

    def _launch(self, tensors: tuple[Any, ...]) -> None:
        count = len(self._inputs)
        results = self.run(tensors[:count])
        for name, result, target in zip(self._outputs, results, tensors[count:-1], strict=True):
            if result.shape != target.shape:
                raise BevelError(
                    f"{self._place}{quoted(name)} should have the shape {target.shape}, "
                    f"but ONNX Runtime made it {result.shape}"
                )
            np.copyto(target, result)
