"""Parts of a model, each with the values at its edges, for `reduce` to try."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from bevel.errors import BevelError
from bevel.graph import Model, Node, Origin, TensorType, merged_origins, present
from bevel.passes.select.choice import Choice, as_model
from bevel.passes.select.cutting import constant_values
from bevel.tools.diff import Layer, ranked_layers
from bevel.tools.feeds import make_feeds
from bevel.tools.masks import Mask
from bevel.tools.matching import real_type
from bevel.tools.recording import save_with_arrays
from bevel.tools.tracing import Arrays, Pairing, Subject, layer_of


@dataclass(frozen=True)
class Part:
    """Some of a model's nodes, with the baseline's values at their edges."""

    model: Model
    nodes: tuple[Origin, ...]
    inputs: Arrays
    expected: Arrays
    types: Mapping[str, TensorType] = field(default_factory=dict)
    """Those of the outputs, with scales that the part alone may not show."""
    mask: Mask | None = None

    def save(self, path: Path) -> dict[str, Path]:
        return save_with_arrays(self.model, path, self.inputs, self.expected)


def cutter_for(
    baseline: Subject, candidate: Subject, feeds: Mapping[str, Any]
) -> "_Cutter | _CutterOfBroken":
    try:
        return _Cutter(Pairing(baseline, candidate, feeds))
    except BevelError:
        if baseline.model is not candidate.model:
            raise
        return _CutterOfBroken(baseline, feeds)


class _Cutter:
    """Cuts only where the baseline has a value. A layer is named by its last node.

    The `suspect` is the one to try first, where there are two models.
    """

    def __init__(self, pairing: Pairing) -> None:
        self._pairing = pairing
        self._model = pairing.candidate.model
        self._mask = Mask(pairing.baseline.model, pairing.baseline_feeds)
        ranked = [] if pairing.is_one_model else ranked_layers(pairing)
        graph = self._model.graph
        self._edges = set(pairing.expected) - constant_values(graph)
        self.layers = [node for node in graph if not self._edges.isdisjoint(node.outputs)]
        self.suspect = _suspect([layer for layer in ranked if layer.result in self._edges])
        for value in self._edges:
            array = pairing.expected[value]
            if isinstance(array, np.ndarray) and not value.type.is_complete:
                dtype = value.type.dtype or array.dtype
                value.type = replace(value.type, dtype=dtype, shape=array.shape)

    def part(self, layers: Sequence[Node]) -> Part:
        graph, pairing = self._model.graph, self._pairing
        made = [value for node in layers for value in present(node.outputs) if value in self._edges]
        nodes = {node for value in made for node in layer_of(value, self._edges)}
        leaving = [
            value
            for value in made
            if value.is_output or not value.uses or any(n not in nodes for n, _ in value.uses)
        ]
        ordered = [node for node in graph if node in nodes]
        model = as_model(self._model, Choice(graph, ordered, [], leaving))
        inputs = {
            name: pairing.feeds[name]
            if name in pairing.feeds
            else pairing.as_input(graph.values[name])
            for name in (value.name for value in model.graph.inputs)
            if name in pairing.feeds or graph.values[name] in self._edges
        }
        expected = {value.name: pairing.truth(value) for value in leaving}
        types = {value.name: real_type(value) for value in leaving}
        return Part(model, merged_origins(ordered), inputs, expected, types, self._mask)


def _suspect(ranked: Sequence[Layer]) -> Node | None:
    """The least accurate of the layers that matter about as much as the first."""
    others = [x for x in ranked[1:] if x.has_fair_inputs and x.gain > ranked[0].gain / 4]
    leading = [*ranked[:1], *others]
    return min(leading, key=lambda layer: layer.added).result.producer if leading else None


class _CutterOfBroken:
    """For a model that the baseline cannot run to its end. Later values are made up."""

    suspect = None

    def __init__(self, baseline: Subject, feeds: Mapping[str, Any]) -> None:
        self._baseline, self._known = baseline, dict(feeds)
        graph = baseline.model.graph
        fixed = constant_values(graph)
        self.layers = [node for node in graph if not fixed.issuperset(present(node.outputs))]
        # The search is for the longest start that runs, whose values it leaves behind.
        bisect_left(range(1, len(self.layers) + 1), True, key=self._start_fails)

    def _start_fails(self, count: int) -> bool:
        nodes = self.layers[:count]
        try:
            start = self.part(nodes)
            names = [value.name for node in nodes for value in present(node.outputs)]
            self._known |= self._baseline.on(start.model).run(start.inputs, names)
        except BevelError:
            return True
        return False

    def part(self, layers: Sequence[Node]) -> Part:
        whole, known = self._baseline.model, self._known
        choice = Choice(whole.graph, list(layers), [], None)
        model = as_model(whole, choice, untyped_outputs=True)
        inputs, expected = (
            {value.name: known[value.name] for value in side if value.name in known}
            for side in (model.graph.inputs, model.graph.outputs)
        )
        return Part(model, merged_origins(layers), make_feeds(model, given=inputs), expected)
