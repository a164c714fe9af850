"""The easy way to run a model."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from bevel.backends import Backend
from bevel.errors import BevelError, quoted
from bevel.formats.hub import hub_address
from bevel.graph import Graph, Model
from bevel.program.arrays import detached
from bevel.program.feeds import Port, require_names
from bevel.runtime.cache.freezing import Frozen
from bevel.runtime.compiled_model import CompiledModel
from bevel.runtime.executor import OUT_OF_MEMORY, Executor
from bevel.runtime.opening import (
    Source,
    checked_backends,
    checked_options,
    checked_pins,
    open_model,
)
from bevel.runtime.runner import Runner
from bevel.runtime.streaming import StreamingRunner, warn_of_fresh_start
from bevel.system.interrupts import whole_imports

if TYPE_CHECKING:
    from bevel.report.plan import Plan, Profile


class Session:
    """A model compiled for some backends. Any number of threads may run it at once.

    `backends` is an order of preference; a node that none of them takes is an error. `pins` maps
    node ids ("3", "10-20"), names, globs or operator types to the backend that must run them.
    """

    def __init__(
        self,
        model: Source,
        *,
        threads: int | None = None,
        backends: Sequence[str | Backend] = ("cpu", "reference"),
        precision: str = "float32",
        pins: Mapping[int | str, str] | None = None,
    ) -> None:
        options = checked_options(threads, precision)
        backends, pins = checked_backends(backends), checked_pins(pins)
        with whole_imports():
            self._model = open_model(model, backends, pins, options)
        self.threads = options.threads
        self.precision = precision
        self.backends = self._model.backends
        self._address = _address(model)
        self._recipe = {
            "threads": threads,
            "backends": backends,
            "precision": precision,
            "pins": pins,
        }
        self._idle: list[Executor] = []

    @property
    def inputs(self) -> tuple[Port, ...]:
        return self._model.inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        return self._model.outputs

    def run(self, feeds: Mapping[str, Any], outputs: Sequence[str] | None = None) -> dict[str, Any]:
        """Gives the model's outputs, or any of its values, as arrays that are the caller's own."""
        idle = self._idle
        try:
            executor = idle.pop()
        except IndexError:
            executor = Executor()
        try:
            if outputs is None and type(feeds) is dict:
                results = executor.shortcut(feeds)
                if results is not None:
                    return results
            return self._run(executor, feeds, outputs)
        except MemoryError:
            raise BevelError(OUT_OF_MEMORY) from None
        finally:
            idle.append(executor)

    def runner(self) -> Runner:
        """A runner with an arena and variables of its own, for one thread."""
        return (StreamingRunner if self._model.variables else Runner)(self._model)

    def release(self) -> None:
        """Gives back the arenas of `run`. The next run makes one of the size that it needs."""
        self._idle = []

    def plan(self, shapes: Mapping[str, Any] | None = None) -> Plan:
        """What would run, and where, and in how much memory. An array may stand for its shape."""
        from bevel.report.planning import make_plan

        shapes = {} if shapes is None else shapes
        return make_plan(self._model.entry(shapes), shapes)

    def profile(self, feeds: Mapping[str, Any], *, runs: int = 10) -> Profile:
        """Times each kernel and copy. A time is the median of `runs` runs."""
        from bevel.runtime.profiling import make_profile

        entry = self._model.entry(feeds)
        require_names(feeds, entry.required)
        return make_profile(entry, entry.arguments(feeds), runs)

    def __reduce__(self) -> tuple[Any, ...]:
        """A session pickles as its options, with its file's path and digests or else its graph."""
        return _restore, self._pickled(self._recipe)

    def _with_backends(self, backends: Sequence[str | Backend]) -> Session:
        return _restore(*self._pickled(self._recipe | {"backends": backends}))

    def _with_graph(self, graph: Graph) -> Session:
        """A session of an edited copy of this one's graph, which shares its packed weights."""
        context, twin = self._model.context, object.__new__(Session)
        with context.compiling():
            vars(twin).update(vars(self), _model=CompiledModel(Model(graph), context), _idle=[])
        return twin

    def _pickled(self, recipe: dict[str, Any]) -> tuple[Any, ...]:
        if (contents := self._model.contents) is None:
            return self._model.frozen, recipe
        return self._address, recipe, contents.digests

    def _run(
        self, executor: Executor, feeds: Mapping[str, Any], outputs: Sequence[str] | None
    ) -> dict[str, Any]:
        if self._model.variables:
            warn_of_fresh_start(self._model)
        entry = self._model.entry(feeds, outputs)
        arrays = list(map(feeds.get, entry.inputs))
        binding = executor.find(entry.program, arrays)
        if binding is None:
            require_names(feeds, entry.required)
            arrays = entry.arguments(feeds)
            binding = executor.bind(entry.program, arrays, {})
        elif binding.shortcut and outputs is None and (named := binding.shortcut(feeds)):
            executor.shortcut = binding.shortcut
            return named
        results = executor.run(binding, arrays)
        if outputs is None:
            executor.learn(binding, entry.inputs, arrays, entry.outputs)
        if entry is self._model.main:
            self._model.keep_new_variants()
        executor.review_arenas()
        return entry.named(detached(results, arrays))


def _restore(
    source: str | Frozen, options: dict[str, Any], digests: tuple[str, ...] | None = None
) -> Session:
    """The first release stored no digests."""
    session = Session(source if isinstance(source, str) else Model(source.graph), **options)
    contents = session._model.contents
    if digests is not None and (contents is None or contents.digests != digests):
        raise BevelError(
            f"cannot open the session again: {quoted(source)} or its external data has changed "
            "since it was first opened"
        )
    return session


def _address(source: Source) -> str | None:
    """Where another process would find the model, whatever its working folder."""
    if not isinstance(source, str | os.PathLike):
        return None
    name = os.fsdecode(source)
    return hub_address(name) or os.path.abspath(os.path.expanduser(name))
