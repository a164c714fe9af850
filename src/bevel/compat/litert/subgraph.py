"""One subgraph's tensors, as they stand between an interpreter's calls."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from bevel.compat.litert.errors import BadState, BadValue, raising
from bevel.dims import symbol
from bevel.errors import BevelError, quoted
from bevel.formats.tflite.tensors import is_variable, stored, variable_name
from bevel.graph import Array, Graph, Model, TensorType, Value, copy_graph
from bevel.passes.tflite import lower
from bevel.passes.tflite.tensors import usual_shape
from bevel.runtime.session import Session


class Subgraph:
    """`assigned` has each variable that a run has changed, and all subgraphs share it."""

    def __init__(self, graph: Graph, threads: int, assigned: dict[str, Array]) -> None:
        self.graph, self.threads, self.assigned = graph, threads, assigned
        self.tensors = dict(enumerate(graph.values.values()))
        self.indices = {value: index for index, value in self.tensors.items()}
        self.shapes = {value.name: usual_shape(value) for value in graph.values.values()}
        self.types = {value.name: value.type for value in graph.inputs}
        self.variables = [v for v in graph.constants if is_variable(v)]
        self.session: Session | None = None
        self.finals: dict[str, str] = {}
        self.inputs: dict[str, Array] | None = None
        self.results: dict[str, Array] = {}
        self.last_feeds: dict[str, Array] | None = None

    def reset(self) -> None:
        """As in LiteRT, this leaves resource variables alone."""
        for value in self.variables:
            shape = self.shapes[value.name]
            self.assigned[variable_name(value)] = np.resize(value.contents, shape)

    def value(self, index: int) -> Value:
        if index not in self.tensors:
            raise BadValue(f"there is no tensor {index}: the subgraph has {len(self.tensors)}")
        return self.tensors[index]

    def resize(self, value: Value, size: Sequence[int], strict: bool) -> None:
        """Any tensor takes a shape. Allocating works out those of the results anew."""
        shape, name = tuple(int(n) for n in size), quoted(value.name)
        if min(shape, default=0) < 0:
            raise BadState(f"tensor {name} cannot take the shape {shape}")
        if shape == self.shapes[value.name]:
            return
        if value.data is not None and value not in self.variables:
            raise BadState(f"tensor {name} is a constant, and cannot be resized")
        if strict and not _fits(value.type.shape, shape):
            raise BadState(f"the shape signature of {name}, {value.type}, does not allow {shape}")
        self.shapes[value.name], self.inputs, self.results = shape, None, {}
        if value.name in self.types and not _fits(self.types[value.name].shape, shape):
            self.types[value.name], self.session = (
                _freed(value, self.types[value.name], shape),
                None,
            )

    def allocate(self) -> None:
        if self.inputs is not None:
            return
        self.reset()
        shapes = {value.name: self.shapes[value.name] for value in self.graph.inputs}
        with raising(BadState):
            session, states = self._ready()
            sizes = (
                session.runner().reshape(shapes | {n: x.shape for n, x in states.items()}).shapes
            )
        for name, shape in sizes.items():
            # A size that depends on the data is 1 until a run has told it, as in the file.
            if shape is not None:
                self.shapes[name] = tuple(1 if size is None else size for size in shape)
        self.inputs = {v.name: _blank(shapes[v.name], v) for v in self.graph.inputs}
        self.results, self.last_feeds = {}, None

    def _ready(self) -> tuple[Session, dict[str, Array]]:
        """A session that takes the variables as they are now, and those to feed it."""
        ports = self.session.inputs if self.session else ()
        fed = {port.name: port for port in ports if port.name in self.assigned and port.has_default}
        if self.session and all(
            _fits(port.shape, self.assigned[n].shape) for n, port in fed.items()
        ):
            return self.session, {name: self.assigned[name] for name in fed}
        graph = copy_graph(self.graph)
        for name, type in self.types.items():
            graph.values[name].type = type
        lowered = lower(Model(graph, format="tflite"), self.assigned)
        finals: dict[str, str] = lowered.meta.pop("variables")
        self.finals = {name: final for name, final in finals.items() if name != final}
        for final in self.finals.values():
            lowered.add_output(lowered.values[final])
        self.session = Session(Model(lowered), threads=self.threads)
        return self._ready()

    def buffer(self, value: Value) -> Array:
        """The array that the interpreter holds for a tensor."""
        name = value.name
        if value.constant is not None and value not in self.variables:
            return value.constant
        if self.inputs is None:
            raise BadValue(f"tensor {quoted(name)} is unallocated: call allocate_tensors() first")
        if value in self.variables:
            return self.assigned[variable_name(value)]
        if name in self.inputs:
            return self.inputs[name]
        if name not in self.results and (self.session is None or self.last_feeds is None):
            self.results[name] = _blank(self.shapes[name], value)
        elif name not in self.results and self.session and self.last_feeds is not None:
            with raising(BadValue):
                self.results[name] = self.session.run(self.last_feeds, outputs=[name])[name]
        return self.results[name]

    def get(self, value: Value) -> Array:
        """A copy. LiteRT gives strings as bytes."""
        array = self.buffer(value)
        if not array.dtype.hasobject:
            return array.copy()
        encoded = [text.encode(errors="surrogateescape") for text in array.flat]
        return np.array(encoded, object).reshape(array.shape)

    def set(self, value: Value, data: Any) -> None:
        target, array, name = self.buffer(value), np.asarray(data), quoted(value.name)
        if value.constant is not None and value not in self.variables:
            raise BadValue(f"cannot set tensor {name}: it is a constant")
        if target.dtype.hasobject and array.dtype.kind in "OSU":
            texts = [
                x.decode(errors="surrogateescape") if isinstance(x, bytes) else x
                for x in array.flat
            ]
            array = np.array(texts, object).reshape(array.shape)
        if array.dtype != target.dtype:
            raise BadValue(f"cannot set tensor {name}: it is {target.dtype}, not {array.dtype}")
        if array.shape != target.shape:
            raise BadValue(f"cannot set tensor {name}: it is {target.shape}, not {array.shape}")
        target[...] = array

    def invoke(self) -> None:
        if self.inputs is None:
            raise BadState("the interpreter is not ready: call allocate_tensors() first")
        try:
            session, states = (
                self._ready() if self.assigned or not self.session else (self.session, {})
            )
            self.last_feeds = self.inputs | states
            self.results = session.run(self.last_feeds)
        except BevelError as error:
            raise BadState(str(error)) from None
        for name, final in self.finals.items():
            self.assigned[name] = self.results[final].copy()

    def details(self, value: Value) -> dict[str, Any]:
        result, tensor = self.results.get(value.name), stored(value)
        shape = self.shapes[value.name] if result is None else result.shape
        signature = tensor and tensor.table.fields["shape_signature"]
        quantization = value.type.quantization
        scales, zero_points = (
            (quantization.scales, quantization.zero_points) if quantization else ((), ())
        )
        return {
            "name": value.name,
            "index": self.indices[value],
            "shape": np.array(shape, np.int32),
            "shape_signature": np.array(shape if signature is None else signature, np.int32),
            "dtype": np.object_ if value.type.dtype is None else value.dtype.type,
            "quantization": (scales[0], zero_points[0]) if len(scales) == 1 else (0.0, 0),
            "quantization_parameters": {
                "scales": np.array(scales, np.float32),
                "zero_points": np.array(zero_points, np.int32),
                "quantized_dimension": (quantization and quantization.axis) or 0,
                "block_size": 0,
            },
            "sparsity_parameters": {},
        }


def _fits(declared: Sequence[Any] | None, shape: tuple[int, ...]) -> bool:
    if declared is None or len(declared) != len(shape):
        return declared is None
    return all(n == size or not isinstance(n, int) for n, size in zip(declared, shape, strict=True))


def _freed(value: Value, type: TensorType, shape: tuple[int, ...]) -> TensorType:
    """The type with each axis left free that `shape` does not fit. A new rank fits none."""
    old = type.shape if len(type.shape or ()) == len(shape) else (None,) * len(shape)
    pairs = enumerate(zip(old or (), shape, strict=True))
    return type.with_shape(
        n if dim == n else symbol(f"{value.name}[{axis}]") for axis, (dim, n) in pairs
    )


def _blank(shape: tuple[int, ...], value: Value) -> Array:
    dtype = np.dtype(object) if value.type.dtype is None else value.dtype
    return np.full(shape, "", object) if dtype.hasobject else np.zeros(shape, dtype)
