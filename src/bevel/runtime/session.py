"""The easy way to run a model."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from bevel.backends import Backend, Options, open_backend
from bevel.errors import BevelError, quoted
from bevel.graph import Model
from bevel.runtime.compiled_model import CompiledModel
from bevel.runtime.executor import Executor, detached, picker
from bevel.runtime.feeds import Port, check_names
from bevel.runtime.placement import Placer
from bevel.runtime.runner import Runner

if TYPE_CHECKING:
    from bevel.runtime.plan import Plan, Profile

_PRECISIONS = ("float32", "bfloat16")
_MOST_THREADS = 1024


class Session:
    """A model compiled for some backends. Any number of threads may run it at once.

    `backends` is an order of preference; a node that none of them takes is an error. `pins` maps
    node ids ("3", "10-20"), names, globs or operator types to the backend that must run them.
    """

    def __init__(
        self,
        model: Model | str | os.PathLike[str] | bytes,
        *,
        threads: int | None = None,
        backends: Sequence[str | Backend] = ("cpu", "reference"),
        precision: str = "float32",
        pins: Mapping[int | str, str] | None = None,
    ) -> None:
        options = _options(threads, precision)
        placer = _placer(backends, pins or {}, options)
        self.threads = options.threads
        self.precision = precision
        self.backends = tuple(backend.name for backend in placer.backends)
        if not isinstance(model, Model):
            from bevel.formats import load

            model = load(model)
        self._model = CompiledModel(model, placer)
        self._model.compile_ahead()
        self._main = self._model.main
        self._pick = picker([port.name for port in self._main.ports])
        self._idle: list[Executor] = []

    @property
    def inputs(self) -> tuple[Port, ...]:
        return self._model.inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        return self._model.outputs

    def run(self, feeds: Mapping[str, Any], outputs: Sequence[str] | None = None) -> dict[str, Any]:
        """Gives the model's outputs, or any of its values, as arrays that are the caller's own."""
        idle, entry, binding = self._idle, self._main, None
        try:
            executor = idle.pop()
        except IndexError:
            executor = Executor()
        try:
            if outputs is None and type(feeds) is dict and len(feeds) == len(entry.ports):
                try:
                    arrays: Sequence[Any] = self._pick(feeds)
                    binding = executor.find(entry.program, arrays)
                except KeyError:
                    pass
            if binding is None:
                entry = self._model.entry(feeds, outputs)
                check_names(feeds, self.inputs, entry.required)
                arrays = entry.arguments(feeds)
                binding = executor.bind(entry.program, arrays)
            results = executor.run(binding, arrays)
            if binding.owns_results and not entry.inner:
                return dict(zip(entry.outputs, results))  # noqa: B905 (a keyword costs 0.1 µs)
            return entry.named(detached(results, arrays))
        except MemoryError:
            raise BevelError("there is not enough memory to run this feed") from None
        finally:
            idle.append(executor)

    def runner(self) -> Runner:
        """A runner with an arena of its own, for one thread."""
        return Runner(self._model)

    def release(self) -> None:
        """Gives back the arenas of `run`. The next run makes one of the size that it needs."""
        self._idle = []

    def plan(self, shapes: Mapping[str, Any] | None = None) -> Plan:
        """What would run, and where, and in how much memory. An array may stand for its shape."""
        from bevel.runtime.planning import make_plan

        shapes = {} if shapes is None else shapes
        return make_plan(self._model.entry(shapes), shapes)

    def profile(self, feeds: Mapping[str, Any], *, runs: int = 10) -> Profile:
        """Times each kernel and copy. A time is the median of `runs` runs."""
        from bevel.runtime.profiling import make_profile

        entry = self._model.entry(feeds)
        check_names(feeds, self.inputs, entry.required)
        return make_profile(entry, entry.arguments(feeds), runs)


def _options(threads: int | None, precision: str) -> Options:
    if precision not in _PRECISIONS:
        raise BevelError(f"precision must be {' or '.join(_PRECISIONS)}, not {quoted(precision)}")
    if threads is None:
        from bevel.jit.pool import default_threads

        threads = default_threads()
    if not isinstance(threads, int) or not 1 <= threads <= _MOST_THREADS:
        raise BevelError(f"threads must be from 1 to {_MOST_THREADS}, not {quoted(threads)}")
    return Options(threads, precision)


def _placer(
    wanted: Sequence[str | Backend], pins: Mapping[int | str, str], options: Options
) -> Placer:
    if isinstance(wanted, str):
        wanted = wanted.split(",")
    if not wanted:
        raise BevelError("backends is empty; name at least one, such as 'cpu'")
    backends = [open_backend(item, options) for item in wanted]
    named = {backend.name: backend for backend in reversed(backends)}
    named |= {n: b for n, b in zip(wanted, backends, strict=True) if isinstance(n, str)}
    for name in pins.values():
        if name not in named:
            named[name] = open_backend(name, options)
    return Placer(backends, {key: named[name] for key, name in pins.items()})
