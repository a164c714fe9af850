"""A graph, with all else that its file holds."""

from __future__ import annotations

import os
from typing import Any

from bevel.errors import quoted
from bevel.graph.edits import has_stale_types
from bevel.graph.graph import Graph
from bevel.graph.services import services


class Model:
    """`format` is "onnx", "tflite" or "circle". `meta` is what else the format keeps."""

    def __init__(self, graph: Graph, *, format: str = "onnx") -> None:
        self.graph = graph
        self.format = format
        self.source = ""
        self.meta: dict[str, Any] = {}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model, whole or not at all, in the format that the suffix names."""
        if has_stale_types(self.graph):
            self.graph.infer()
        services.write(self, path)

    def copy(self) -> Model:
        return self.with_graph(self.graph.copy())

    def with_graph(self, graph: Graph) -> Model:
        """A model of another graph, with this one's format and metadata."""
        twin = Model(graph, format=self.format)
        twin.meta = dict(self.meta)
        return twin

    def __str__(self) -> str:
        return str(self.graph)

    def __repr__(self) -> str:
        source = f" from {quoted(self.source)}" if self.source else ""
        return f"<Model{source}: {self.format}, {len(self.graph):,} nodes>"

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, str]:
        return self.graph._repr_mimebundle_()
