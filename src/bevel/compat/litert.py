"""LiteRT's `Interpreter`, on Bevel: `from bevel.compat.litert import Interpreter`.

Errors are `BevelError`s, and also the `ValueError` or `RuntimeError` that LiteRT would raise.
"""

from __future__ import annotations

import enum
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from bevel.dims import symbol
from bevel.errors import BevelError, quoted
from bevel.formats import load
from bevel.formats.tflite.extras import Signature, extras_of, graphs_by_index
from bevel.formats.tflite.tensors import stored
from bevel.graph import Array, Graph, Model, Value, copy_graph
from bevel.passes.tflite import NEXT_STATE, lower
from bevel.passes.tflite.tensors import is_variable, usual_shape
from bevel.runtime.session import Session

__all__ = ["Interpreter", "OpResolverType", "SignatureRunner", "load_delegate"]

_WITHOUT_EFFECT = {
    "experimental_disable_delegate_clustering",
    "experimental_default_delegate_latest_features",
    "experimental_compress_quantization_zero_points",
    "experimental_disable_delegate_node_fusion",
    "experimental_force_delegate_node_profiling",
}


class _BadValue(BevelError, ValueError):
    pass


class _BadState(BevelError, RuntimeError):
    pass


@contextmanager
def _raising(kind: type[BevelError]) -> Iterator[None]:
    try:
        yield
    except BevelError as error:
        raise kind(str(error)) from None


class OpResolverType(enum.Enum):
    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


def load_delegate(library: str, options: Any = None) -> None:
    """Fails as LiteRT does when a delegate is missing, so that callers fall back to the CPU."""
    raise _BadValue(f"Bevel cannot load the delegate {quoted(library)}")


class _Subgraph:
    """One subgraph's tensors, as they stand between calls."""

    def __init__(self, graph: Graph, threads: int) -> None:
        self.graph = graph
        self.threads = threads
        self.tensors = dict(enumerate(graph.values.values()))
        self.indices = {value: index for index, value in self.tensors.items()}
        self.shapes = {value.name: usual_shape(value) for value in graph.values.values()}
        self.variables = [v for v in graph.constants if v.uses and is_variable(v)]
        self.free_axes: set[tuple[str, int]] = set()
        self.session: Session | None = None
        self.inputs: dict[str, Array] | None = None
        self.results: dict[str, Array] = {}
        self.last_feeds: dict[str, Array] = {}
        self.reset()

    def reset(self) -> None:
        self.state = {value.name: value.contents for value in self.variables}

    def value(self, index: int) -> Value:
        if index not in self.tensors:
            raise _BadValue(f"there is no tensor {index}: the subgraph has {len(self.tensors)}")
        return self.tensors[index]

    def resize(self, value: Value, size: Sequence[int], strict: bool) -> None:
        shape, name = tuple(int(n) for n in size), quoted(value.name)
        if value not in self.graph.inputs:
            raise _BadValue(f"tensor {name} is not an input")
        if len(shape) != value.rank or min(shape, default=0) < 0:
            raise _BadValue(f"input {name} is {value.type}, and cannot take the shape {shape}")
        fixed = {
            (value.name, axis)
            for axis, dim in enumerate(value.shape)
            if isinstance(dim, int) and dim != shape[axis]
        }
        if fixed and strict:
            raise _BadState(f"the shape signature of {name}, {value.type}, does not allow {shape}")
        if fixed - self.free_axes:
            self.free_axes |= fixed
            self.session = None
        if shape != self.shapes[value.name]:
            self.shapes[value.name], self.inputs = shape, None

    def allocate(self) -> None:
        if self.inputs is not None:
            return
        shapes = {value.name: self.shapes[value.name] for value in self.graph.inputs}
        with _raising(_BadState):
            self.session = self.session or self._compiled()
            states = {name: array.shape for name, array in self.state.items()}
            sizes = self.session.runner().reshape(shapes | states).shapes
        for name, shape in sizes.items():
            # A size that depends on the data is 1 until a run has told it, as in the file.
            if shape is not None:
                self.shapes[name] = tuple(1 if size is None else size for size in shape)
        self.inputs = {v.name: np.zeros(shapes[v.name], v.dtype) for v in self.graph.inputs}
        self.results, self.last_feeds = {}, {}
        self.reset()

    def _compiled(self) -> Session:
        graph = copy_graph(self.graph)
        for name, axis in self.free_axes:
            value = graph.values[name]
            dims = list(value.shape)
            dims[axis] = symbol(f"{name}[{axis}]")
            value.type = value.type.with_shape(dims)
        lowered = lower(Model(graph, format="tflite"), stateful=True)
        return Session(Model(lowered), threads=self.threads)

    def buffer(self, value: Value) -> Array:
        """The array that the interpreter holds for a tensor."""
        name = value.name
        if self.inputs is None:
            raise _BadValue(f"tensor {quoted(name)} is unallocated: call allocate_tensors() first")
        for arrays in (self.inputs, self.state, self.results):
            if name in arrays:
                return arrays[name]
        if value.constant is not None:
            return value.constant
        if self.session is None or not self.last_feeds:
            return np.zeros(self.shapes[name], value.dtype)
        computed: Array = self.session.run(self.last_feeds, outputs=[name])[name]
        return computed

    def set(self, value: Value, data: Any) -> None:
        target, array, name = self.buffer(value), np.asarray(data), quoted(value.name)
        if value.name not in self.state and value not in self.graph.inputs:
            raise _BadValue(f"cannot set tensor {name}: it is not an input or a variable")
        if array.dtype != target.dtype and not target.dtype.hasobject:
            raise _BadValue(f"cannot set tensor {name}: it is {target.dtype}, not {array.dtype}")
        if array.shape != target.shape:
            raise _BadValue(f"cannot set tensor {name}: it is {target.shape}, not {array.shape}")
        if value.name in self.state:
            self.state[value.name] = array.copy()
        else:
            target[...] = array

    def invoke(self) -> None:
        if self.session is None or self.inputs is None:
            raise _BadState("the interpreter is not ready: call allocate_tensors() first")
        self.last_feeds = self.inputs | self.state
        try:
            self.results = self.session.run(self.last_feeds)
        except BevelError as error:
            raise _BadState(str(error)) from None
        if self.state:
            self.state = {name: self.results[name + NEXT_STATE] for name in self.state}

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


class SignatureRunner:
    """Runs one signature on keyword arguments, resizing its inputs to fit them."""

    def __init__(self, subgraph: _Subgraph, signature: Signature) -> None:
        self._subgraph = subgraph
        self._inputs, self._outputs = (
            {alias: subgraph.graph.values[aliases[alias]] for alias in sorted(aliases)}
            for aliases in (signature.inputs, signature.outputs)
        )

    def __call__(self, **arrays: Any) -> dict[str, Array]:
        if arrays.keys() != self._inputs.keys():
            raise _BadValue(f"the signature takes {list(self._inputs)}, not {list(arrays)}")
        subgraph = self._subgraph
        for alias, value in self._inputs.items():
            subgraph.resize(value, np.shape(arrays[alias]), strict=False)
        subgraph.allocate()
        for alias, value in self._inputs.items():
            subgraph.set(value, arrays[alias])
        subgraph.invoke()
        return {alias: subgraph.buffer(value).copy() for alias, value in self._outputs.items()}

    def get_input_details(self) -> dict[str, dict[str, Any]]:
        return {alias: self._subgraph.details(value) for alias, value in self._inputs.items()}

    def get_output_details(self) -> dict[str, dict[str, Any]]:
        return {alias: self._subgraph.details(value) for alias, value in self._outputs.items()}


class Interpreter:
    """Runs a TFLite or Circle model. Like LiteRT's, it uses one thread unless told otherwise."""

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[Any] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: Any = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        **options: Any,
    ) -> None:
        source = model_path or model_content
        if source is None or (model_path and model_content):
            raise _BadValue("give one of model_path and model_content")
        refused = sorted(options.keys() - _WITHOUT_EFFECT)
        refused += ["experimental_delegates"] if experimental_delegates else []
        if getattr(experimental_op_resolver_type, "name", "") == "BUILTIN_REF":
            refused.append("experimental_op_resolver_type=BUILTIN_REF")
        if refused:
            raise _BadValue(f"Bevel cannot honour {', '.join(refused)}")
        if num_threads is not None and (not isinstance(num_threads, int) or num_threads < 1):
            raise _BadValue(f"num_threads must be a whole number from 1, not {num_threads!r}")
        with _raising(_BadValue):
            model = load(source)
        if model.format == "onnx":
            raise _BadValue("this is an ONNX model: use bevel.compat.onnxruntime")
        self._subgraphs = [_Subgraph(graph, num_threads or 1) for graph in graphs_by_index(model)]
        self._main = self._subgraphs[0]
        self._signatures = {s.key: s for s in extras_of(model).signatures}

    def allocate_tensors(self) -> None:
        self._main.allocate()

    def resize_tensor_input(
        self, input_index: int, tensor_size: Sequence[int], strict: bool = False
    ) -> None:
        self._main.resize(self._main.value(input_index), tensor_size, strict)

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        self._main.set(self._main.value(tensor_index), value)

    def invoke(self) -> None:
        self._main.invoke()

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Array:
        """A copy. A tensor that is not an output is computed again from the inputs."""
        subgraph = self._subgraph(subgraph_index)
        return subgraph.buffer(subgraph.value(tensor_index)).copy()

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        """A function that gives the tensor's own array, so that an input can be filled in place."""
        return lambda: self._main.buffer(self._main.value(tensor_index))

    def reset_all_variables(self) -> None:
        for subgraph in self._subgraphs:
            subgraph.reset()

    def get_input_details(self) -> list[dict[str, Any]]:
        return [self._main.details(value) for value in self._main.graph.inputs]

    def get_output_details(self) -> list[dict[str, Any]]:
        return [self._main.details(value) for value in self._main.graph.outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[dict[str, Any]]:
        subgraph = self._subgraph(subgraph_index)
        return [subgraph.details(value) for value in subgraph.tensors.values()]

    def num_subgraphs(self) -> int:
        return len(self._subgraphs)

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {"inputs": sorted(signature.inputs), "outputs": sorted(signature.outputs)}
            for key, signature in self._signatures.items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        keys = list(self._signatures)
        key = keys[0] if signature_key is None and len(keys) == 1 else signature_key
        if key not in self._signatures:
            raise _BadValue(f"signature_key must be one of {keys}, not {signature_key!r}")
        signature = self._signatures[key]
        subgraph = next((s for s in self._subgraphs if s.graph is signature.graph), self._main)
        return SignatureRunner(subgraph, signature)

    def _subgraph(self, index: int) -> _Subgraph:
        if not 0 <= index < len(self._subgraphs):
            raise _BadValue(f"there is no subgraph {index}: the model has {len(self._subgraphs)}")
        return self._subgraphs[index]
