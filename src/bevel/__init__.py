"""Bevel: an inference engine that you can open up."""

from importlib import import_module
from typing import Any

from bevel.errors import BevelError
from bevel.graph import Graph, Model, Node, Quantization, TensorType, Value

__version__ = "0.1.0"

# Imported on first use: a warm start needs none of the readers, rules or passes.
_LATE = {
    "load": "bevel.formats",
    "select": "bevel.passes.select",
    "optimize": "bevel.passes.optimize",
    "Session": "bevel.runtime.session",
    "Runner": "bevel.runtime.runner",
}

__all__ = ["BevelError", "Graph", "Model", "Node", "Quantization", "TensorType", "Value"]


def __getattr__(name: str) -> Any:
    if name not in _LATE:
        raise AttributeError(f"module 'bevel' has no attribute {name!r}")
    return getattr(import_module(_LATE[name]), name)


Graph.define = lambda node: import_module("bevel.ops").define(node)
Model.write = lambda model, path: import_module("bevel.formats").save(model, path)
