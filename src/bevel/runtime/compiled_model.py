"""All that a session has compiled. Its runners share it, and it holds no arena."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from bevel.errors import BevelError
from bevel.graph import Model
from bevel.program.context import Context
from bevel.program.decoder import Decoder
from bevel.program.entry import Entry
from bevel.program.feeds import check_names, port_of
from bevel.program.forecast import forecast
from bevel.program.signature import open_spec
from bevel.program.variables import updated_variables
from bevel.runtime.cache.contents import Contents
from bevel.runtime.cache.freezing import Frozen

_MOST_ENTRIES = 16


class Header(NamedTuple):
    """What an ONNX file says of itself, as the other fields of its two outer messages."""

    graph_name: str
    model_fields: bytes
    graph_fields: bytes

    @classmethod
    def of(cls, model: Model) -> Header:
        graph = model.graph
        return cls(graph.name, model.meta.get("onnx", b""), graph.meta.get("onnx", b""))


class CompiledModel:
    """`contents` says what its files held, and `keep` puts it in the cache, where either can.

    `main` starts from the first contents of any `variables`. `carrying` is fed them, and gives
    their final contents after the model's own outputs.
    """

    def __init__(self, model: Model, context: Context) -> None:
        graph = context.compiler.take(model)
        self.context = context
        self.header = Header.of(model)
        self.backends = tuple(backend.name for backend in context.compiler.placer.backends)
        self.frozen = Frozen(graph)
        self._ports, finals = tuple(map(port_of, graph.inputs)), graph.meta.get("variables", {})
        self.inputs = tuple(port for port in self._ports if port.name not in finals)
        self.outputs = tuple(port_of(v)._replace(has_default=False) for v in graph.outputs)
        self.main: Entry = context.compiler.entry(graph, self._ports)
        self.variables = updated_variables(graph)
        self.carrying: Entry = self.main
        if self.variables:
            ends = (variable.final for variable in self.variables.values())
            wanted = tuple(dict.fromkeys([*self.main.outputs, *ends]))
            self.carrying = context.compiler.entry(graph, self._ports, wanted, self.variables)
        self.contents: Contents | None = None
        self.keep: Callable[[CompiledModel], None] | None = None
        self._kept_count = -1
        self._decoder: Decoder | None = None
        self._names = dict.fromkeys(port.name for port in self.inputs)
        self._defaults = frozenset(port.name for port in self.inputs if port.has_default)
        self._entries: dict[tuple[tuple[str, ...] | None, frozenset[str]], Entry] = {}

    def compile_ahead(self) -> None:
        """Compiles for the declared types, so that what cannot run is refused now."""
        types = [value.type for value in self.main.program.graph.inputs]
        if all(type.is_complete or type.container for type in types):
            forecast(self.main.program, list(map(open_spec, types)), {})

    def entry(self, given: Mapping[str, Any], outputs: Sequence[str] | None = None) -> Entry:
        """The entry for feeds, or shapes, with these names."""
        check_names(given, self._names)
        wanted = None if outputs is None else _checked_outputs(outputs)
        overridden = self._defaults and self._defaults.intersection(given)
        if not overridden and (wanted is None or wanted == self.main.outputs):
            return self.main
        key = wanted, overridden
        if (entry := self._entries.get(key)) is None:
            with self.context.compiling():
                entry = self.context.compiler.entry(self.frozen.graph, self._ports, *key)
                self._entries = dict([*self._entries.items(), (key, entry)][-_MOST_ENTRIES:])
        return entry

    def decoder(self) -> Decoder:
        """The step that all generators of this model run."""
        if self._decoder is None:
            with self.context.compiling():
                self._decoder = self._decoder or self.context.compiler.decoder(self.frozen.graph)
        return self._decoder

    def keep_new_variants(self) -> None:
        if self.keep is not None and self._kept_count != self.context.compiled_count:
            with self.context.compiling():
                self.context.report("filling the cache")
                self._kept_count = self.context.compiled_count
                self.keep(self)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_entries": {}, "contents": None, "keep": None}


def _checked_outputs(outputs: Any) -> tuple[str, ...]:
    with suppress(TypeError):
        names = (outputs,) if isinstance(outputs, str) else tuple(dict.fromkeys(outputs))
        if all(isinstance(name, str) for name in names):
            return names
    raise BevelError("outputs must be a list of the names of values")
