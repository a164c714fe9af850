"""ONNX's backend interface, `onnx.backend.base.Backend`. The module itself serves as one too."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from bevel.errors import BevelError, quoted
from bevel.runtime.session import Session

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]

_SESSION_OPTIONS = ("threads", "backends", "precision", "pins")


class BackendRep(base.BackendRep):
    def __init__(self, session: Session) -> None:
        self.session = session
        self._outputs = base.namedtupledict("Outputs", [port.name for port in session.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a list in the model's order, a dict or one array. Outputs go by name or number."""
        if not isinstance(inputs, Mapping):
            arrays = inputs if isinstance(inputs, list | tuple) else [inputs]
            names = [port.name for port in self.session.inputs]
            if len(arrays) > len(names):
                raise BevelError(f"{len(arrays)} inputs are given, but the model has {len(names)}")
            inputs = dict(zip(names, arrays, strict=False))
        results = self.session.run(inputs)
        return self._outputs(*(results[port.name] for port in self.session.outputs))


class Backend(base.Backend):
    """`threads`, `backends`, `precision` and `pins` go to `bevel.Session`.

    Other keywords are ignored, since ONNX's test runner passes its tolerances among them.
    """

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        if not cls.supports_device(device):
            raise BevelError(f"the device must be 'CPU', not {quoted(device)}")
        source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
        return BackendRep(
            Session(source, **{k: kwargs[k] for k in _SESSION_OPTIONS if k in kwargs})
        )

    @classmethod
    def run_model(
        cls, model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any
    ) -> tuple[Any, ...]:
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """`inputs` has an array for each input that the node names. `opset_version` is heeded."""
        names = list(filter(None, node.input))
        if not isinstance(inputs, Mapping):
            if len(inputs) != len(names):
                raise BevelError(f"{len(inputs)} inputs are given, but the node has {len(names)}")
            inputs = dict(zip(names, inputs, strict=True))
        feeds = {name: np.asarray(array) for name, array in inputs.items()}
        ports = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        newest = (
            onnx.defs.onnx_ml_opset_version() if node.domain else onnx.defs.onnx_opset_version()
        )
        opsets = [helper.make_opsetid(node.domain, kwargs.get("opset_version", newest))]
        graph = helper.make_graph([node], "node", ports, results)
        return cls.run_model(
            helper.make_model(graph, opset_imports=opsets), feeds, device, **kwargs
        )


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
