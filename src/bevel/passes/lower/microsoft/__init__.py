"""ONNX Runtime's `com.microsoft` operators, in ONNX's own. The usual fusions then apply."""

import importlib
import pkgutil

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
