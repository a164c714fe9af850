"""A graph, with all else that its file holds."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, ClassVar

from bevel.graph.graph import Graph


class Model:
    """`format` is "onnx", "tflite" or "circle". `meta` is what else the format keeps."""

    # Formats are a later layer. `bevel/__init__.py` connects this to their writers.
    write: ClassVar[Callable[[Model, str | os.PathLike[str]], None]]

    def __init__(self, graph: Graph, *, format: str = "onnx") -> None:
        self.graph = graph
        self.format = format
        self.source = ""
        self.meta: dict[str, Any] = {}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model, whole or not at all, in the format that the suffix names."""
        Model.write(self, path)
