"""A model's inputs, outputs and metadata, in ONNX Runtime's spelling."""

import re
from dataclasses import dataclass, field
from typing import Any

from bevel.graph import DType
from bevel.runtime.compiled_model import Header

_ELEMENT_NAMES = {"float32": "float", "float64": "double", "object": "string"}
_UNNAMED_DIM = re.compile(r".*\[\d+\]|.*#\d+.*", re.DOTALL)
_NO_VERSION = 2**63 - 1


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int = _NO_VERSION
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


def describe_port(port: Any) -> NodeArg:
    kind = f"tensor({element_name(port.dtype)})"
    for container in reversed(port.container.split()):
        kind = f"{container.replace('sequence', 'seq')}({kind})"
    dims = () if "sequence" in port.container else port.shape or ()
    return NodeArg(port.name, kind, [None if _UNNAMED_DIM.fullmatch(str(d)) else d for d in dims])


def element_name(dtype: DType | None) -> str:
    name = "undefined" if dtype is None else dtype.name
    return _ELEMENT_NAMES.get(name, name.replace("_", ""))


def describe_model(header: Header) -> ModelMetadata:
    import onnx

    proto = onnx.ModelProto.FromString(header.model_fields)
    return ModelMetadata(
        producer_name=proto.producer_name,
        graph_name=header.graph_name,
        domain=proto.domain,
        description=proto.doc_string,
        graph_description=onnx.GraphProto.FromString(header.graph_fields).doc_string,
        version=proto.model_version if proto.HasField("model_version") else _NO_VERSION,
        custom_metadata_map={entry.key: entry.value for entry in proto.metadata_props},
    )
