"""The interpreter and its signature runners."""

from __future__ import annotations

import enum
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bevel.compat.litert.errors import BadValue, NoDelegate, raising
from bevel.compat.litert.subgraph import Subgraph
from bevel.errors import quoted
from bevel.formats import load
from bevel.formats.tflite.extras import extras_of, graphs_by_index
from bevel.graph import Array, present


class OpResolverType(enum.Enum):
    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class Delegate:
    """Fails as LiteRT's does when a delegate is missing, so that callers fall back to the CPU."""

    def __init__(self, library: str, options: Any = None) -> None:
        raise NoDelegate(f"Bevel cannot load the delegate {quoted(library)}")


def load_delegate(library: str, options: Any = None) -> Delegate:
    return Delegate(library, options)


class SignatureRunner:
    """Runs one signature on keyword arguments, resizing its inputs to fit them."""

    def __init__(
        self, interpreter: Interpreter | None = None, signature_key: str | None = None
    ) -> None:
        keys = list(interpreter._signatures) if interpreter else []
        if interpreter is None or signature_key is None or signature_key not in keys:
            raise BadValue(f"signature_key must be one of {keys}, not {signature_key!r}")
        signature = interpreter._signatures[signature_key]
        owners = (s for s in interpreter._subgraphs if s.graph is signature.graph)
        self._subgraph = subgraph = next(owners, interpreter._main)
        self._inputs, self._outputs = (
            {alias: subgraph.graph.values[aliases[alias]] for alias in sorted(aliases)}
            for aliases in (signature.inputs, signature.outputs)
        )

    def __call__(self, **arrays: Any) -> dict[str, Array]:
        if arrays.keys() != self._inputs.keys():
            raise BadValue(f"the signature takes {list(self._inputs)}, not {list(arrays)}")
        subgraph = self._subgraph
        for alias, value in self._inputs.items():
            subgraph.resize(value, np.shape(arrays[alias]), strict=False)
        subgraph.allocate()
        for alias, value in self._inputs.items():
            subgraph.set(value, arrays[alias])
        subgraph.invoke()
        return {alias: subgraph.get(value) for alias, value in self._outputs.items()}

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
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        experimental_compress_quantization_zero_points: bool = False,
        experimental_disable_delegate_node_fusion: bool = False,
        experimental_force_delegate_node_profiling: bool = False,
    ) -> None:
        source = model_path or model_content
        if source is None or (model_path and model_content):
            raise BadValue("give one of model_path and model_content")
        refused = ["experimental_delegates"] if experimental_delegates else []
        resolver = getattr(experimental_op_resolver_type, "name", "")
        if resolver not in OpResolverType.__members__:
            raise BadValue(f"{experimental_op_resolver_type!r} is not an OpResolverType")
        if resolver == "BUILTIN_REF":
            refused.append("experimental_op_resolver_type=BUILTIN_REF")
        if refused:
            raise BadValue(f"Bevel cannot honour {', '.join(refused)}")
        if num_threads is not None and (not isinstance(num_threads, int) or num_threads < 1):
            raise BadValue(f"num_threads must be a whole number from 1, not {num_threads!r}")
        with raising(BadValue):
            model = load(source)
        if model.format == "onnx":
            raise BadValue("this is an ONNX model: use bevel.compat.onnxruntime")
        assigned: dict[str, Array] = {}
        self._subgraphs = [Subgraph(g, num_threads or 1, assigned) for g in graphs_by_index(model)]
        self._main = self._subgraphs[0]
        self._compresses = experimental_compress_quantization_zero_points
        self._signatures = {s.key: s for s in extras_of(model).signatures}

    @property
    def experimental_compress_quantization_zero_points(self) -> bool:
        return self._compresses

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
        return subgraph.get(subgraph.value(tensor_index))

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
        is_implied = signature_key is None and len(keys) == 1
        return SignatureRunner(self, keys[0] if is_implied else signature_key)

    # LiteRT marks the next three as private, but tools that list a model's layers call them.

    def _get_tensor_details(self, tensor_index: int, subgraph_index: int) -> dict[str, Any]:
        subgraph = self._subgraph(subgraph_index)
        return subgraph.details(subgraph.value(tensor_index))

    def _get_ops_details(self) -> list[dict[str, Any]]:
        main, found = self._main, []
        for index, node in enumerate(main.graph):
            details: dict[str, Any] = {"index": index, "op_name": node.op_type}
            sides = (
                ("inputs", "operand_types", node.inputs),
                ("outputs", "result_types", node.outputs),
            )
            for side, types, values in sides:
                details[side] = np.array([main.indices[v] if v else -1 for v in values], np.int32)
                details[types] = [main.details(value)["dtype"] for value in present(values)]
            found.append(details)
        return found

    def _get_full_signature_list(self) -> dict[str, dict[str, dict[str, int]]]:
        def indices(details: dict[str, dict[str, Any]]) -> dict[str, int]:
            return {alias: each["index"] for alias, each in details.items()}

        runners = {key: SignatureRunner(self, key) for key in self._signatures}
        return {
            key: {
                "inputs": indices(r.get_input_details()),
                "outputs": indices(r.get_output_details()),
            }
            for key, r in runners.items()
        }

    def _subgraph(self, index: int) -> Subgraph:
        if not 0 <= index < len(self._subgraphs):
            raise BadValue(f"there is no subgraph {index}: the model has {len(self._subgraphs)}")
        return self._subgraphs[index]


class InterpreterWithCustomOps(Interpreter):
    def __init__(self, custom_op_registerers: Sequence[Any] | None = None, **kwargs: Any) -> None:
        if custom_op_registerers:
            raise BadValue("Bevel cannot honour custom_op_registerers")
        super().__init__(**kwargs)
