"""The steps from which each operator's lowering is built.

A lowering is a function of a `Builder` and the operator's operands, with its options as keywords.
It may ask for an operand's rank, `size` or `integers`: if a feed decides them, it runs later.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from bevel.dims import Facts
from bevel.errors import BevelError, printable
from bevel.graph import Array, Graph, Node, Quantization, TensorType, Value, present
from bevel.ops import define
from bevel.ops.long_tail import onnx_types
from bevel.ops.protos import dtype_to_code
from bevel.ops.registry import NodeFunction, NoRule
from bevel.passes.tflite.tensors import narrow_range, plain_type, quantization_of

F = TypeVar("F", bound=Callable[..., Any])

OPSET = 23
CLIPS = {"RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}


class Lowering(NamedTuple):
    function: NodeFunction
    on_reals: bool


LOWERINGS: dict[str, Lowering] = {}


def lowers(*ops: str, on_reals: bool = False) -> Callable[[F], F]:
    """With `on_reals`, operands come dequantized, and the result is activated and quantized."""

    def register(function: F) -> F:
        for op in ops:
            qualified = op if "." in op else f"tflite.{op}"
            LOWERINGS[qualified] = Lowering(NodeFunction(function), on_reals)
        return function

    return register


def new_graph(name: str) -> Graph:
    graph = Graph(name, {"": OPSET})
    graph.facts = Facts(exact=True)
    return graph


class Builder:
    """Adds ONNX's operators to a graph. `node` is the operator being lowered.

    `forced` names the symbols of the input axes that the file fixes and a caller has freed.
    `variables` has the present contents of each variable, and `tables` each hash table's keys and
    values, by name. `parts` has the real and imaginary parts of the complex values.
    """

    node: Node

    def __init__(
        self, graph: Graph, serials: Iterator[int], reserved: Collection[str] = ()
    ) -> None:
        self.graph, self.facts = graph, graph.facts
        self.added: list[Node] = []
        self.lowered: dict[Value, Value] = {}
        self.sources: dict[Value, Value] = {}
        self.quantizations: dict[Value, Quantization] = {}
        self.forced: frozenset[str] = frozenset()
        self.variables: dict[str, Value] = {}
        self.tables: dict[str, tuple[Array, Array]] = {}
        self.parts: dict[Value, tuple[Value, Value]] = {}
        self.captured: dict[Value, Value] = {}
        self._serials = serials
        self._reserved = reserved

    def body(self, source: Graph | None = None) -> Builder:
        """A builder for a branch or a loop's body."""
        graph = new_graph(source.name if source else "body")
        child = Builder(graph, self._serials, source.values if source else ())
        child.node, child.tables = self.node, self.tables
        return child

    def capture(self, outer: Value) -> Value:
        """In a body: what stands for a value of the graph around it."""
        if outer not in self.captured:
            dims = (d if isinstance(d, int) else self.facts.fresh() for d in outer.type.shape or ())
            type = outer.type if outer.type.shape is None else outer.type.with_shape(dims)
            self.captured[outer] = self.new_value(type)
            self.graph.captures.append(self.captured[outer])
        return self.captured[outer]

    def finished(self) -> Graph:
        self.graph.facts = Facts()
        return self.graph

    def take_back(self, count: int) -> None:
        """Erases all but the first `count` of the added nodes."""
        while len(self.added) > count:
            self.graph.erase(self.added.pop())

    def bind(self, source: Value, value: Value) -> Value:
        self.lowered[source], self.sources[value] = value, source
        if quantization := quantization_of(source):
            self.quantizations[value] = quantization
        return value

    def new_value(self, type: TensorType | None = None, name: str | None = None) -> Value:
        while name is None:
            name = f"_t{next(self._serials)}"
            name = None if name in self._reserved or name in self.graph.values else name
        return self.graph.new_value(name, type)

    def constant(self, data: Any, dtype: Any = None) -> Value:
        array = np.asarray(data, dtype)
        value = self.new_value(TensorType(array.dtype, array.shape))
        value.data = value.known = array
        return value

    def add(self, op: str, *inputs: Any, **attributes: Any) -> Value:
        """Inputs may be arrays, or Python integers and lists of them, which become int64."""
        return self.add_many(op, 1, *inputs, **attributes)[0]

    def add_many(
        self, op: str, outputs: int, *inputs: Any, captures: Sequence[Value] = (), **attributes: Any
    ) -> list[Value]:
        domain = op.rpartition(".")[0]
        node = Node(self.graph, op, domain, 1 if domain else OPSET, attributes)
        node.inputs = (*map(self._operand, inputs), *captures)
        node.outputs = results = tuple(self.new_value() for _ in range(outputs))
        node.capture_count, node.origins = len(captures), self.node.origins
        define(node)
        if not all(value.type.is_complete for value in results):
            # Where data decides the sizes, the rank is often still certain.
            with suppress(NoRule):
                for value, type in zip(
                    results, onnx_types(node, self.graph.facts.fresh), strict=True
                ):
                    value.type = type
        self.graph.attach(node)
        self.added.append(node)
        return present(results)

    def cast(self, x: Value, dtype: Any) -> Value:
        if x.type.dtype is not None and x.dtype == dtype:
            return x
        if x.data is not None:
            return self.constant(x.data.astype(dtype))
        return self.add("Cast", x, to=dtype_to_code(np.dtype(dtype)))

    def vector(self, x: Value) -> Value:
        """Integers of any width and rank as the int64 vector that ONNX's operators want."""
        if x.data is not None:
            return self.constant(x.data.reshape(-1), np.int64)
        return self.add("Reshape", self.cast(x, np.int64), [-1])

    def flat(self, x: Value) -> Value:
        if x.type.shape is not None and x.rank == 1:
            return x
        return self.add("Reshape", x, [-1]) if x.data is None else self.constant(x.data.ravel())

    def integers(self, x: Value) -> list[int]:
        return [int(self.facts.concrete(element)) for element in x.contents.flat]

    def size(self, x: Value, axis: int) -> int:
        return int(self.facts.concrete(x.shape[axis]))

    def length(self, x: Value, axis: int) -> Value:
        """A size as a vector of one element, which need not be known yet."""
        return self.add("Gather", self.add("Shape", x), [axis])

    def scalar(self, x: Value) -> Value:
        return self.add("Reshape", x, []) if x.data is None else self.constant(x.data.reshape(()))

    def handle(self, name: str) -> Value:
        """Stands for a variable or a hash table. Which one is known before any run."""
        value = self.constant(0, np.int32)
        value.meta["resource"] = name
        return value

    def like(self, x: Value, number: float) -> Value:
        return self.constant(number, x.dtype)

    def transposed(self, x: Value, perm: Sequence[int]) -> Value:
        if x.data is None:
            result = self.add("Transpose", x, perm=tuple(perm))
        else:
            result = self.constant(np.ascontiguousarray(x.data.transpose(perm)))
        if quantization := self.quantizations.get(x):
            axis = None if quantization.axis is None else list(perm).index(quantization.axis)
            self.quantizations[result] = replace(quantization, axis=axis)
        return result

    def real(self, x: Value) -> Value:
        """The numbers that a value stands for."""
        quantization = self.quantizations.get(x)
        return x if quantization is None else self.dequantized(x, quantization)

    def dequantized(self, x: Value, quantization: Quantization) -> Value:
        if x.dtype == np.int64:
            scales = np.array(quantization.scales, np.float32)
            return self.add("Mul", self.cast(x, np.float32), scales)
        return self._converted("DequantizeLinear", x, quantization, x.dtype)

    def quantized(self, y: Value, like: Value) -> Value:
        """Real numbers as the file's tensor `like` stores them."""
        quantization = quantization_of(like)
        if quantization is None:
            return y
        y = self._converted("QuantizeLinear", y, quantization, plain_type(like.type).dtype)
        ends = narrow_range(like.dtype)
        return self.add("Clip", y, *map(np.int8, ends)) if ends else y

    def signed(self, weights: Value, x: Value) -> Value:
        """Weights for the input `x`. Beside floats, bytes are signed even if typed UINT8."""
        quantization = self.quantizations.get(weights)
        if quantization is None or weights.dtype != np.uint8 or x.dtype.kind != "f":
            return weights
        weights, zeros = self.cast(weights, np.int8), (0,) * len(quantization.scales)
        self.quantizations[weights] = replace(quantization, zero_points=zeros)
        return weights

    def requantized(self, x: Value, like: Value) -> Value:
        ours, theirs = self.quantizations.get(x), quantization_of(like)
        if ours is None or theirs is None or (ours, x.dtype) == (theirs, like.dtype):
            return x
        return self.quantized(self.real(x), like)

    def activated(self, y: Value, function: str, dtype: Any = np.float32) -> Value:
        if function in CLIPS:
            ends = np.maximum(CLIPS[function], 0 if np.dtype(dtype).kind == "u" else -1)
            return self.add("Clip", y, *(self.constant(end, dtype) for end in ends))
        if function == "RELU" and np.dtype(dtype).kind == "u":
            return y
        if function in ("RELU", "TANH"):
            return self.add(function.title(), y)
        if function != "NONE":
            raise BevelError(f"its activation {printable(function)} is not supported")
        return y

    def result(self, y: Value) -> Value:
        """Applies the operator's fused activation and its output's quantization."""
        output = self.node.output
        function = self.node.attributes.get("fused_activation_function", "NONE")
        dtype = np.float32 if quantization_of(output) else output.dtype
        return self.quantized(self.activated(y, function, dtype), output)

    def _converted(self, op: str, x: Value, quantization: Quantization, dtype: Any) -> Value:
        scales = np.array(quantization.scales, np.float32)
        zero_points = np.array(quantization.zero_points).astype(dtype)
        if quantization.axis is None:
            return self.add(op, x, scales[0], zero_points[0])
        return self.add(op, x, scales, zero_points, axis=quantization.axis)

    def _operand(self, x: Any) -> Value | None:
        if x is None or isinstance(x, Value):
            return x if x is None or x.graph is self.graph else self.capture(x)
        return self.constant(x, np.int64 if isinstance(x, int | list | tuple) else None)
