"""ONNX Runtime's Python interface, on Bevel: `import bevel.compat.onnxruntime as ort`."""

import logging
import sys

from bevel.compat.onnxruntime.binding import IOBinding, OrtValue
from bevel.compat.onnxruntime.description import ModelMetadata, NodeArg
from bevel.compat.onnxruntime.options import (
    CPU_PROVIDER,
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from bevel.compat.onnxruntime.session import InferenceSession

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_version_string",
    "install",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]

# Callers compare this with the releases that they need, so it is that of the interface followed.
__version__ = "1.32.0"

_LOG_LEVELS = (logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL)


def install() -> None:
    """Makes every later `import onnxruntime` give this module, in code that you cannot edit."""
    sys.modules["onnxruntime"] = sys.modules[__name__]


def get_available_providers() -> list[str]:
    return [CPU_PROVIDER]


def get_all_providers() -> list[str]:
    return [CPU_PROVIDER]


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return __version__


def set_default_logger_severity(severity: int) -> None:
    """Sets the level of the "bevel" logger: 0 is verbose, 2 shows warnings, 4 only fatal errors."""
    logging.getLogger("bevel").setLevel(_LOG_LEVELS[min(max(severity, 0), 4)])


def set_default_logger_verbosity(verbosity: int) -> None:
    """Bevel has one verbose level."""


def disable_telemetry_events() -> None:
    """Bevel has no telemetry."""


def enable_telemetry_events() -> None:
    """Bevel has no telemetry."""


def preload_dlls(*libraries: object, **options: object) -> None:
    """Bevel needs no libraries loaded ahead."""
