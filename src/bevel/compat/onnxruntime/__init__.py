"""ONNX Runtime's Python interface, on Bevel: `import bevel.compat.onnxruntime as ort`."""

import logging
from importlib import import_module
from typing import Any

import bevel
from bevel.backends.onnxruntime.library import NAME, has_stand_in
from bevel.compat.onnxruntime import capi
from bevel.compat.onnxruntime.binding import IOBinding
from bevel.compat.onnxruntime.description import ModelMetadata, NodeArg
from bevel.compat.onnxruntime.devices import (
    OrtAllocatorType,
    OrtDevice,
    OrtDeviceMemoryType,
    OrtDeviceVendorId,
    OrtExecutionProviderDevicePolicy,
    OrtHardwareDeviceType,
    OrtMemoryInfo,
    OrtMemoryInfoDeviceType,
    OrtMemType,
)
from bevel.compat.onnxruntime.installing import TOOLS, install
from bevel.compat.onnxruntime.options import (
    CPU_PROVIDER,
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    process_settings,
)
from bevel.compat.onnxruntime.session import InferenceSession
from bevel.compat.onnxruntime.unavailable import UNAVAILABLE
from bevel.compat.onnxruntime.values import OrtValue, copy_tensors

__all__ = [
    "ExecutionMode", "ExecutionOrder", "GraphOptimizationLevel", "IOBinding", "InferenceSession",
    "ModelMetadata", "NodeArg", "OrtAllocatorType", "OrtArenaCfg", "OrtDevice",
    "OrtDeviceMemoryType", "OrtDeviceVendorId", "OrtExecutionProviderDevicePolicy",
    "OrtHardwareDeviceType", "OrtMemType", "OrtMemoryInfo", "OrtMemoryInfoDeviceType", "OrtValue",
    "RunOptions", "SessionIOBinding", "SessionOptions", "capi", "copy_tensors",
    "create_and_register_allocator", "create_and_register_allocator_v2",
    "disable_telemetry_events", "enable_telemetry_events", "get_all_providers",
    "get_available_providers", "get_build_info", "get_device", "get_ep_devices",
    "get_version_string", "has_collective_ops", "install", "preload_dlls", "print_debug_info",
    "set_default_logger_severity", "set_default_logger_verbosity", "set_global_thread_pool_sizes",
    "set_seed",
]  # fmt: skip
globals().update(UNAVAILABLE)

# Callers compare this with the releases that they need, so it is that of the interface followed.
__version__ = version = "1.32.0"
package_name, cuda_version = NAME, ""

SessionIOBinding = IOBinding

_LOG_LEVELS = (logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL)


def __getattr__(name: str) -> Any:
    """For `from onnxruntime import quantization`, which Python looks for under Bevel's own name."""
    if name in TOOLS and has_stand_in():
        return import_module(f"{NAME}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def get_available_providers() -> list[str]:
    return [CPU_PROVIDER]


def get_all_providers() -> list[str]:
    return [CPU_PROVIDER]


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return __version__


def get_build_info() -> str:
    return f"Bevel {bevel.__version__}, with the interface of ONNX Runtime {__version__}"


def print_debug_info() -> None:
    print(get_build_info())


def get_ep_devices() -> list[Any]:
    """Bevel has no plug-in providers to choose among."""
    return []


def has_collective_ops() -> bool:
    return False


def set_seed(seed: int) -> None:
    """Seeds the random operators that have no seed, in the sessions that are opened afterwards."""
    process_settings.seed = int(seed)


def set_global_thread_pool_sizes(
    intra_op_num_threads: int = 0, inter_op_num_threads: int = 0
) -> None:
    """For the sessions that turn off `use_per_session_threads`."""
    process_settings.threads = intra_op_num_threads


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


class OrtArenaCfg:
    """Bevel plans each arena's size itself."""

    def __init__(self, *settings: object) -> None:
        pass


def create_and_register_allocator(*settings: object) -> None:
    """Bevel's sessions have no allocator to share."""


create_and_register_allocator_v2 = create_and_register_allocator
