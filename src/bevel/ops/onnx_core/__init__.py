"""The two parts of `onnx` that running a model needs, loaded without the rest of the package.

`import onnx` imports `ml_dtypes`, whose 0.7.0 takes most of a second: it registers thousands of
promoters, and NumPy compares each with all those before it. The messages and the operators'
definitions need neither. A later `import onnx` adopts the modules that were loaded here.
"""

import sys
import threading
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import Any


def load_part(name: str) -> Any:
    """A module of `onnx` that imports none of the others. Call this once for each."""
    package = None if "onnx" in sys.modules else find_spec("onnx")
    spec = package and PathFinder.find_spec(name, package.submodule_search_locations)
    if spec is None:
        return import_module(name)
    part = _Part(spec)
    sys.meta_path.insert(0, part)
    # Another thread may have begun to import the package before the finder was in place.
    return import_module(name) if "onnx" in sys.modules else part.create_module(spec)


class _Part:
    """Finds and loads one module, which is run only once whoever asks for it."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec, self._lock = spec, threading.Lock()
        self._module: ModuleType | None = None

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        loader: Any = self
        return (
            ModuleSpec(name, loader, origin=self._spec.origin) if name == self._spec.name else None
        )

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        with self._lock:
            if self._module is None:
                module = module_from_spec(self._spec)
                assert self._spec.loader is not None
                self._spec.loader.exec_module(module)
                self._module = module
            return self._module

    def exec_module(self, module: ModuleType) -> None:
        module.__spec__ = self._spec
