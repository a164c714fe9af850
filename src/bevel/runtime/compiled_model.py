"""All that a session has compiled. Its runners share it, and it holds no arena."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from bevel.errors import BevelError
from bevel.graph import Graph, Model, copy_graph
from bevel.runtime.entry import Entry, make_entry
from bevel.runtime.feeds import check_names, port_of
from bevel.runtime.forecast import forecast
from bevel.runtime.freezing import Frozen
from bevel.runtime.placement import Placer, give_origins
from bevel.runtime.program import Context, compiling
from bevel.runtime.signature import open_spec

_MOST_ENTRIES = 8


class CompiledModel:
    def __init__(self, model: Model, placer: Placer) -> None:
        graph = _runnable_graph(model)
        self.frozen = Frozen(graph)
        self.inputs = tuple(map(port_of, graph.inputs))
        self.outputs = tuple(port_of(v)._replace(has_default=False) for v in graph.outputs)
        placer.resolve_pins(graph)
        self.context = Context(placer)
        self.main = make_entry(graph, self.context, self.inputs, None, ())
        self._defaults = frozenset(port.name for port in self.inputs if port.has_default)
        self._entries: dict[tuple[tuple[str, ...] | None, frozenset[str]], Entry] = {}

    def compile_ahead(self) -> None:
        """Compiles for the declared types, so that what cannot run is refused now."""
        types = [value.type for value in self.main.program.graph.inputs]
        if all(type.is_complete or type.container for type in types):
            forecast(self.main.program, list(map(open_spec, types)), {})

    def entry(self, given: Mapping[str, Any], outputs: Sequence[str] | None = None) -> Entry:
        """The entry for feeds, or shapes, with these names."""
        check_names(given, self.inputs)
        if isinstance(outputs, str):
            outputs = [outputs]
        if outputs is not None and not all(isinstance(name, str) for name in outputs):
            raise BevelError("outputs must be a list of the names of values")
        wanted = None if outputs is None else tuple(dict.fromkeys(outputs))
        key = wanted, self._defaults.intersection(given)
        if wanted in (None, self.main.outputs) and not key[1]:
            return self.main
        if (entry := self._entries.get(key)) is None:
            with compiling:
                entry = make_entry(self.frozen.graph, self.context, self.inputs, *key)
                self._entries = dict([*self._entries.items(), (key, entry)][-_MOST_ENTRIES:])
        return entry

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_entries": {}}


def _runnable_graph(model: Model) -> Graph:
    if model.format == "onnx":
        graph = copy_graph(model.graph)
    else:
        from bevel.passes.tflite import lower

        graph = lower(model)
    give_origins(graph)
    return graph
