"""Walking a TFLite graph, and the steps from which each operator's lowering is built.

A lowering is a function of a `Builder` and the operator's operands, with its options as keywords.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from bevel.dims import Facts
from bevel.errors import BevelError, printable
from bevel.graph import Graph, Node, Quantization, TensorType, Value, present
from bevel.ops import define
from bevel.ops.protos import dtype_to_code
from bevel.ops.registry import NodeFunction
from bevel.passes.tflite.tensors import plain_type, quantization_of, runnable_data, usual_shape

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


class Builder:
    """Builds one ONNX graph. `node` is the operator being lowered."""

    node: Node

    def __init__(self, name: str, serials: Iterator[int], reserved: set[str]) -> None:
        self.graph = Graph(name, {"": OPSET})
        self.graph.facts = Facts(exact=True)
        self.lowered: dict[Value, Value] = {}
        self.sources: dict[Value, Value] = {}
        self.quantizations: dict[Value, Quantization] = {}
        self._serials = serials
        self._reserved = reserved

    def body(self, source: Graph | None = None) -> Builder:
        """A builder for a branch or a loop's body."""
        reserved = set(source.values if source else ())
        child = Builder(source.name if source else "body", self._serials, reserved)
        child.node = self.node
        return child

    def finished(self) -> Graph:
        self.graph.facts = Facts()
        return self.graph

    def walk(self, source: Graph, *, keep_names: bool = True) -> list[Value]:
        """Lowers the nodes of a graph whose inputs are bound, and gives its outputs."""
        for node in source:
            self.node = node
            results = self._lower(node, [v and self._read(v, keep_names) for v in node.inputs])
            for value, result in zip(node.outputs, results, strict=True):
                if value is not None:
                    self.node = node
                    self._define(value, result, keep_names)
        return [self._read(value, keep_names) for value in source.outputs]

    def inline(self, source: Graph, operands: Sequence[Value]) -> list[Value]:
        node = self.node
        for value, operand in zip(source.inputs, operands, strict=True):
            self.lowered[value] = operand
        results = self.walk(source, keep_names=False)
        self.node = node
        return results

    def bind(self, source: Value, value: Value) -> Value:
        self.lowered[source], self.sources[value] = value, source
        if quantization := quantization_of(source):
            self.quantizations[value] = quantization
        return value

    def new_value(self, type: TensorType | None = None, name: str | None = None) -> Value:
        while name is None:
            name = f"_t{next(self._serials)}"
            name = None if name in self._reserved else name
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
        node = Node(self.graph, op, "", OPSET, attributes)
        node.inputs = (*map(self._operand, inputs), *captures)
        node.outputs = tuple(self.new_value() for _ in range(outputs))
        node.capture_count, node.origins = len(captures), self.node.origins
        define(node)
        self.graph.attach(node)
        return present(node.outputs)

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

    def integers(self, x: Value, what: str) -> list[int]:
        if x.constant is None:
            raise BevelError(f"its {what} must not depend on the feed")
        return [int(element) for element in x.constant.flat]

    def like(self, x: Value, number: float) -> Value:
        return self.constant(number, x.dtype)

    def usual_shape(self, x: Value) -> tuple[int, ...]:
        """An operand's shape before any resize."""
        return usual_shape(self.sources[x])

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
        return self._converted("QuantizeLinear", y, quantization, plain_type(like.type).dtype)

    def requantized(self, x: Value, like: Value) -> Value:
        ours, theirs = self.quantizations.get(x), quantization_of(like)
        if ours is None or theirs is None or (ours, x.dtype) == (theirs, like.dtype):
            return x
        return self.quantized(self.real(x), like)

    def activated(self, y: Value, function: str, dtype: Any = np.float32) -> Value:
        if function in CLIPS:
            return self.add("Clip", y, *(self.constant(end, dtype) for end in CLIPS[function]))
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
            return x
        return self.constant(x, np.int64 if isinstance(x, int | list | tuple) else None)

    def _lower(self, node: Node, operands: list[Value | None]) -> list[Value]:
        function, on_reals = LOWERINGS[node.op]
        try:
            _check_operands(function, operands)
            if on_reals:
                operands = [x and self.real(x) for x in operands]
            results = function(node, self, *operands)
            results = self.result(results) if on_reals else results
            results = results if isinstance(results, list) else [results]
            if len(results) != len(node.outputs):
                raise BevelError(f"it has {len(node.outputs)} outputs, not {len(results)}")
            return list(results)
        except BevelError as error:
            if str(error).startswith("node "):
                raise
            raise BevelError(f"{node}: {error}") from None
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise BevelError(f"{node}: its operands and options do not fit: {error}") from error

    def _read(self, source: Value, keep_name: bool) -> Value:
        if source not in self.lowered:
            value = self.bind(source, self.constant(runnable_data(source)))
            if keep_name:
                self.graph.rename(value, source.name)
        return self.lowered[source]

    def _define(self, source: Value, result: Value, keep_name: bool) -> None:
        if result in self.sources:
            is_constant = result.data is not None
            result = self.constant(result.data) if is_constant else self.add("Identity", result)
        if keep_name:
            self.graph.rename(result, source.name)
        declared = plain_type(source.type)
        if result.type.dtype is not None and result.dtype != declared.dtype:
            raise BevelError(f"{self.node}: it gives {result.dtype}, not {declared.dtype}")
        if not result.type.is_complete:
            result.type = declared.with_shape(self.graph.facts.fresh() for _ in source.shape)
        self.bind(source, result)


def _check_operands(function: NodeFunction, operands: list[Value | None]) -> None:
    parameters = list(inspect.signature(function.function).parameters.values())[1:]
    needed = [p for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD and p.default is p.empty]
    if len(present(operands[: len(needed)])) < len(needed):
        raise BevelError(f"it needs {len(needed)} inputs")
