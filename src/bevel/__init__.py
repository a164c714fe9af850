"""Bevel: an inference engine that you can open up."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bevel.errors import BevelError
from bevel.export import export
from bevel.graph import Graph, Model, Node, Quantization, TensorType, Value
from bevel.linking import link
from bevel.system.interrupts import whole_imports

__version__ = "0.1.0"

__all__ = [
    "BevelError", "Generator", "Graph", "Model", "Node", "Quantization", "Runner", "Session",
    "TensorType", "Value", "convert", "export", "join", "load", "optimize", "quantize", "select",
    "split",
]  # fmt: skip

# Imported on first use: a warm start needs none of the readers, rules or passes.
_LATE = {
    "load": "bevel.formats",
    "select": "bevel.passes.select.choice",
    "optimize": "bevel.passes.optimize",
    "convert": "bevel.tools.surgery",
    "split": "bevel.tools.surgery",
    "join": "bevel.tools.surgery",
    "quantize": "bevel.tools.quantize.driver",
    "Session": "bevel.runtime.session",
    "Runner": "bevel.runtime.runner",
    "Generator": "bevel.runtime.generation.generator",
}

if TYPE_CHECKING:
    from bevel.formats import load
    from bevel.passes.optimize import optimize
    from bevel.passes.select.choice import select
    from bevel.runtime.generation.generator import Generator
    from bevel.runtime.runner import Runner
    from bevel.runtime.session import Session
    from bevel.tools.quantize.driver import quantize
    from bevel.tools.surgery import convert, join, split
else:

    def __getattr__(name: str) -> Any:
        if name not in _LATE:
            raise AttributeError(f"module 'bevel' has no attribute {name!r}")
        with whole_imports():
            found = globals()[name] = getattr(import_module(_LATE[name]), name)
        return found


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


link()
