"""The names of ONNX Runtime's features that Bevel lacks. Each can be imported, but not used."""

from typing import Any

from bevel.compat.onnxruntime.errors import refused, refused_class

_CLASSES = """
    AdapterFormat LoraAdapter SparseTensor OrtSparseFormat OrtSyncStream
    ModelCompiler OrtCompileApiFlags OrtExternalInitializerInfo
    OrtEpContextData OrtEpContextDataBuffer
    ModelPackage ModelPackageComponentContext ModelPackageContext ModelPackageOptions
    ModelPackageWriteMode
    OrtEpAssignedNode OrtEpAssignedSubgraph OrtEpDevice OrtHardwareDevice
"""
_FUNCTIONS = """
    register_execution_provider_library unregister_execution_provider_library
    set_default_logger_callback
"""

UNAVAILABLE: dict[str, Any] = {name: refused_class(name) for name in _CLASSES.split()}
UNAVAILABLE |= {name: refused(name) for name in _FUNCTIONS.split()}
