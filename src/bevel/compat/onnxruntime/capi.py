"""`onnxruntime.capi` and its modules: the kinds of error, and all that the package has."""

import sys
from typing import Any

from bevel.compat.onnxruntime.errors import (
    EPFail,
    Fail,
    InvalidArgument,
    InvalidGraph,
    InvalidProtobuf,
    NoSuchFile,
    NotImplemented,
    RuntimeException,
    refused,
)
from bevel.compat.onnxruntime.unavailable import UNAVAILABLE
from bevel.errors import BevelError

__all__ = [
    "EPFail", "Fail", "InvalidArgument", "InvalidGraph", "InvalidProtobuf", "NoSuchFile",
    "NotImplemented", "RuntimeException",
]  # fmt: skip

MODULES = ("_pybind_state", "onnxruntime_pybind11_state", "onnxruntime_inference_collection")

# Callers may name these in an `except`, but nothing raises them.
for _name in (
    "DeviceReset", "EngineError", "ModelLoadCanceled", "ModelLoaded", "ModelRequiresCompilation",
    "NoModel", "NotFound",
):  # fmt: skip
    globals()[_name] = type(_name, (BevelError,), {"__module__": __name__})


def __getattr__(name: str) -> Any:
    package = sys.modules[__name__.rpartition(".")[0]]
    if name in MODULES:
        return sys.modules[__name__]
    if name in package.__all__ or name in UNAVAILABLE:
        return getattr(package, name)
    if name.startswith("quantize_"):
        return refused(f"{name}, which is ONNX Runtime's native code")
    raise AttributeError(f"module 'onnxruntime.capi' has no attribute {name!r}")
