"""A model's inputs, outputs and metadata, in ONNX Runtime's spelling."""

import re
from collections.abc import Callable, Container
from dataclasses import dataclass, field
from typing import Any

from bevel.graph import DType, copy_graph
from bevel.program.feeds import Port, port_of
from bevel.runtime.compiled_model import CompiledModel, Header
from bevel.system.interrupts import whole_imports

_ELEMENT_NAMES = {"float32": "float", "float64": "double", "object": "string"}
_UNNAMED_DIM = re.compile(r".*\[\d+\]|.*#\d+.*", re.DOTALL)
_UNNAMED = "#0"
_NO_VERSION = 2**63 - 1


class NodeArg:
    """`completed` is asked only if a type or shape is, since that takes a pass over the graph."""

    def __init__(
        self, port: Port, completed: Callable[[str], Port] | None = None, map_key: str = ""
    ) -> None:
        self.name = port.name
        self._declared, self._completed, self._map_key = port, completed, map_key

    @property
    def type(self) -> str:
        port = self._declared if self._declared.dtype else self._port
        kind = f"tensor({element_name(port.dtype)})"
        for container in reversed(port.container.split()):
            key = f"{self._map_key}," if container == "map" else ""
            kind = f"{container.replace('sequence', 'seq')}({key}{kind})"
        return kind

    @property
    def shape(self) -> list[int | str | None]:
        dims = (self._port.shape or ()) if self._port.container in ("", "optional") else ()
        return [None if _is_unnamed(dim) else dim for dim in dims]

    @property
    def _port(self) -> Port:
        return self._declared if self._completed is None else self._completed(self.name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NodeArg) and repr(self) == repr(other)

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self.shape})"

    def __reduce__(self) -> tuple[Any, ...]:
        return NodeArg, (self._port, None, self._map_key)


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int = _NO_VERSION
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


def describe_port(
    model: CompiledModel, port: Port, completed: Callable[[str], Port] | None = None
) -> NodeArg:
    return NodeArg(port, completed, _map_key(model, port) if "map" in port.container else "")


@whole_imports()
def _map_key(model: CompiledModel, port: Port) -> str:
    """Bevel's types leave out a map's keys, but the file's declaration is kept."""
    from bevel.ops.onnx_core.messages import TensorProto, ValueInfoProto

    meta = model.frozen.graph.values[port.name].meta
    declared = meta.get("input_info") or meta.get("output_info")
    type = ValueInfoProto.FromString(declared.message if declared else b"").type
    while (kind := type.WhichOneof("value")) in ("sequence_type", "optional_type"):
        type = getattr(type, kind).elem_type
    return str(TensorProto.DataType.Name(type.map_type.key_type)).lower()


@whole_imports()
def completed_outputs(model: CompiledModel) -> dict[str, Port]:
    """The declared outputs, with what inference adds: types, sizes, and the inputs' dim names."""
    outputs = {port.name: port for port in model.outputs}
    names = {dim for port in model.inputs for dim in port.shape or () if not _is_unnamed(dim)}
    if all(_is_settled(port, names) for port in model.outputs):
        return outputs
    from bevel.compiler.specialize.carving import forget_inference
    from bevel.passes.infer import infer

    graph = copy_graph(model.frozen.graph)
    forget_inference(graph)
    infer(graph, strict=False)
    return {v.name: _merged(outputs[v.name], port_of(v), names) for v in graph.outputs}


def _is_settled(port: Port, names: Container[int | str]) -> bool:
    if port.dtype is None or port.shape is None:
        return port.dtype is not None and bool(port.container)
    return all(isinstance(dim, int) or dim in names for dim in port.shape)


def _merged(declared: Port, inferred: Port, names: Container[int | str]) -> Port:
    shape = declared.shape
    if inferred.shape is not None and (shape is None or len(shape) == len(inferred.shape)):
        said = (_UNNAMED,) * len(inferred.shape) if shape is None else shape
        shape = tuple(
            found if isinstance(found, int) or (found in names and _is_unnamed(dim)) else dim
            for dim, found in zip(said, inferred.shape, strict=True)
        )
    typed = inferred if declared.dtype is None and not declared.container else declared
    return typed._replace(shape=shape)


def _is_unnamed(dim: int | str) -> bool:
    return _UNNAMED_DIM.fullmatch(str(dim)) is not None


def element_name(dtype: DType | None) -> str:
    name = "undefined" if dtype is None else dtype.name
    return _ELEMENT_NAMES.get(name, name.replace("_", ""))


@whole_imports()
def describe_model(header: Header) -> ModelMetadata:
    from bevel.ops.onnx_core.messages import GraphProto, ModelProto

    proto = ModelProto.FromString(header.model_fields)
    return ModelMetadata(
        producer_name=proto.producer_name,
        graph_name=header.graph_name,
        domain=proto.domain,
        description=proto.doc_string,
        graph_description=GraphProto.FromString(header.graph_fields).doc_string,
        version=proto.model_version if proto.HasField("model_version") else _NO_VERSION,
        custom_metadata_map={entry.key: entry.value for entry in proto.metadata_props},
    )
