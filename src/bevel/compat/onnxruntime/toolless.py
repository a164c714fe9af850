"""What stands for ONNX Runtime's Python tools where the real package is not installed.

Libraries import its quantizer and optimizer even when they only run models. Those imports succeed,
and calling one of the tools is refused. The few names that running a model needs are here.
"""

from enum import Enum
from importlib.machinery import ModuleSpec
from importlib.metadata import Distribution
from types import ModuleType
from typing import Any

import numpy as np

from bevel.compat.onnxruntime.errors import refused_class

_ADVICE = "it is a tool of the onnxruntime package: pip install onnxruntime"
_NUMPY_NAMES = {"float": "float32", "double": "float64"}


def _element(ort_type: str) -> str:
    name = ort_type.removeprefix("tensor(").removesuffix(")")
    return _NUMPY_NAMES.get(name, name)


class TypeHelper:
    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return np.dtype(_element(ort_type)).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return getattr(__import__("torch"), _element(ort_type))


def _enum(name: str, members: str) -> Any:
    return Enum(name, members, start=0)


_NAMES = {
    "TypeHelper": TypeHelper,
    "CalibrationMethod": _enum("CalibrationMethod", "MinMax Entropy Percentile Distribution"),
    "QuantFormat": _enum("QuantFormat", "QOperator QDQ"),
    "QuantizationMode": _enum("QuantizationMode", "IntegerOps QLinearOps"),
    "QuantType": _enum("QuantType", "QInt8 QUInt8 QFLOAT8E4M3FN QInt16 QUInt16 QInt4 QUInt4"),
    "IntegerOpsRegistry": {},
    "QDQRegistry": {},
    "QLinearOpsRegistry": {},
}


class _Tools(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = _NAMES[name] if name in _NAMES else refused_class(name, _ADVICE)
        return vars(self).setdefault(name, found)


class _Loader:
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Tools(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        """Its names are made as they are asked for."""


def spec_without_tools(name: str) -> ModuleSpec:
    loader: Any = _Loader()
    return ModuleSpec(name, loader, is_package=True)


class Release(Distribution):
    def __init__(self, version: str) -> None:
        self._text = f"Metadata-Version: 2.1\nName: onnxruntime\nVersion: {version}\n"

    def read_text(self, filename: str) -> str | None:
        return self._text if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Any:
        return path
