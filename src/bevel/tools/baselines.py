"""Baselines that are not one of Bevel's backends: LiteRT, and outputs that were stored."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bevel.errors import BevelError, quoted
from bevel.graph import Model, Value
from bevel.passes.select.choice import Choice, as_model
from bevel.tools.feeds import load_feeds
from bevel.tools.peers import open_peer
from bevel.tools.tracing import Arrays, Subject


class OnLiteRT(Subject):
    """With its reference kernels, which define the format's integer arithmetic."""

    def run(self, feeds: Mapping[str, Any], outputs: Sequence[str] | None = None) -> Arrays:
        if self.model.format == "onnx":
            raise BevelError("LiteRT runs TFLite and Circle models; for ONNX, use onnxruntime")
        graph = self.model.graph
        wanted = graph.outputs if outputs is None else [graph.values[name] for name in outputs]
        model = as_model(self.model, Choice(graph, list(graph), [], list(wanted)))
        # A file's own names may be empty or repeated.
        names = {
            value: (value.name, f"port {index}")
            for index, value in enumerate(
                dict.fromkeys([*model.graph.inputs, *model.graph.outputs])
            )
        }
        for value, (_, port) in names.items():
            model.graph.rename(value, port)
        with tempfile.TemporaryDirectory(prefix="bevel-diff-") as folder:
            model.save(path := Path(folder) / "model.tflite")
            engine = open_peer("litert", path, self.threads or 1, reference=True)
        found = engine.run({value.name: feeds[names[value][0]] for value in model.graph.inputs})
        return {names[value][0]: found[value.name] for value in model.graph.outputs}


@dataclass(frozen=True)
class Stored(Subject):
    """Any of a model's values, as some earlier run gave them."""

    path: Path = Path()
    arrays: Arrays = field(default_factory=dict)

    @staticmethod
    def read(model: Model, path: Path) -> "Stored":
        outputs = [value.name for value in model.graph.outputs]
        arrays = load_feeds(path, outputs)
        if arrays.keys().isdisjoint(outputs):
            held, wanted = (", ".join(map(quoted, names)) for names in (arrays, outputs))
            raise BevelError(f"{quoted(path)} holds {held or 'nothing'}; the outputs are {wanted}")
        return Stored(model, path=path, arrays=arrays)

    def run(self, feeds: Mapping[str, Any], outputs: Sequence[str] | None = None) -> Arrays:
        return self.arrays

    def can_give(self, value: Value) -> bool:
        return value.name in self.arrays
