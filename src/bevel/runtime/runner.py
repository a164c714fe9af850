"""Running a model on the caller's own arrays: reshape, setup, invoke."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn

import numpy as np

from bevel import limits
from bevel.backends import Launch
from bevel.errors import BevelError, quoted
from bevel.graph import Array
from bevel.program.arrays import detached, well_formed
from bevel.program.entry import Entry
from bevel.program.feeds import require_names, suggestion
from bevel.program.forecast import Forecast, forecast
from bevel.program.signature import Spec
from bevel.runtime.binding import Binding
from bevel.runtime.compiled_model import CompiledModel
from bevel.runtime.executor import OUT_OF_MEMORY, Executor

_MOST_FORECASTS = 64


class Reshaped(NamedTuple):
    """None stands for a dim, or a whole shape, that depends on values not yet known."""

    shapes: dict[str, tuple[int | None, ...] | None]
    grew: bool


class _Direct(NamedTuple):
    """Launches that write every output in place, while the inputs in `read` keep their bytes."""

    read: list[tuple[Array, bytes]]
    launches: list[tuple[Launch, tuple[Any, ...]]]


class Runner:
    """Owns an arena, and so serves one thread at a time. `Session.runner` makes one."""

    def __init__(self, model: CompiledModel) -> None:
        self._model = model
        self._executor = Executor()
        self._forecasts: dict[Any, Forecast] = {}
        self._entry = model.carrying
        self._inputs: Sequence[Any] | None = None
        self._outputs: dict[str, Array] = {}
        self._direct: _Direct | None = None

    @property
    def arena_bytes(self) -> int:
        return self._executor.arena_bytes

    def reshape(self, shapes: Mapping[str, Any]) -> Reshaped:
        """Makes room for inputs of these shapes. An array gives its elements as well."""
        entry = self._entry_for(shapes)
        before = self.arena_bytes
        self._inputs = self._direct = None
        stages, outputs = self._forecast(entry, entry.specs(shapes))
        for stage in stages:
            for arena_map in stage.variant.arena_maps:
                if (sizes := arena_map.byte_sizes(stage.sizes)) is not None:
                    self._reserve(arena_map.memory, arena_map.place(sizes)[1])
        found = [spec and spec.shape for spec in outputs] or [None] * len(entry.outputs)
        return Reshaped(dict(zip(entry.outputs, found, strict=True)), self.arena_bytes > before)

    def setup(
        self, inputs: Mapping[str, Array], outputs: Mapping[str, Array] | None = None
    ) -> None:
        """Binds arrays, which each `invoke` then reads and writes where they are."""
        entry = self._entry_for(inputs)
        if outputs is not None and not isinstance(outputs, Mapping):
            raise BevelError("outputs must map the outputs' names to arrays")
        require_names(inputs, entry.required)
        arguments, outputs = entry.arguments(inputs), dict(outputs or {})
        for port, argument in zip(entry.ports, arguments, strict=True):
            given = inputs.get(port.name)
            # A number cannot change, so a copy of it stays true.
            if not (port.container or np.isscalar(given) or _is_view_of(argument, given)):
                raise BevelError(
                    f"input {quoted(port.name)} cannot be read in place: it must be an aligned, "
                    f"C-contiguous array of {argument.dtype.name}"
                )
        others = [argument for argument in arguments if isinstance(argument, np.ndarray)]
        for name, array in outputs.items():
            _check_output(name, array, entry.outputs, others)
            others.append(array)
        self._inputs = self._direct = None
        self._entry = entry
        self._outputs = {name: outputs[name] for name in entry.outputs if name in outputs}
        with _enough_memory():
            self._prepare(arguments)
        self._inputs = arguments

    def invoke(self) -> dict[str, Array]:
        """Runs the model, and gives its outputs: the bound arrays, and new ones for the rest."""
        if self._direct is None:
            return self._invoke_anew()
        read, launches = self._direct
        for array, contents in read:
            if array.tobytes() != contents:
                return self._invoke_anew()
        for launch, tensors in launches:
            launch(tensors)
        return self._outputs.copy()

    def reset(self) -> None:
        """Gives the model's variables, if it has any, their first contents again."""

    def release(self) -> None:
        """Gives back the arena. The next `invoke` makes one of the size that it needs."""
        self._executor, self._direct = Executor(), None

    def __reduce__(self) -> NoReturn:
        raise BevelError("a runner holds addresses and cannot be pickled; pickle its session")

    def _entry_for(self, given: Mapping[str, Any]) -> Entry:
        return self._model.entry(given)

    def _forecast(self, entry: Entry, specs: Sequence[Spec | None]) -> Forecast:
        if any(spec and spec.contents is not None for spec in specs):
            return forecast(entry.program, specs, {})
        key = entry, *specs
        if key not in self._forecasts:
            if len(self._forecasts) == _MOST_FORECASTS:
                self._forecasts.clear()
            self._forecasts[key] = forecast(entry.program, specs, {})
        return self._forecasts[key]

    def _reserve(self, memory: Any, size: int) -> None:
        limits.ARENA_BYTES.check(size, "the size of the arena in bytes")
        with _enough_memory():
            self._executor.reserve(memory, size)

    @property
    def _targets(self) -> dict[int, Array]:
        names = enumerate(self._entry.outputs)
        return {index: self._outputs[name] for index, name in names if name in self._outputs}

    def _prepare(self, inputs: Sequence[Any]) -> Binding:
        """Binds the inputs as they are now, and sets `_direct` if it can."""
        self._direct = None
        binding = self._executor.bind(self._entry.program, inputs, {})
        if binding.variant.is_whole:
            slots = self._executor.slots(binding, inputs, self._targets)
            results = self._entry.named(binding.results(slots))
            for name, target in self._outputs.items():
                _check_fit(name, target, results[name])
            if all(result is self._outputs.get(name) for name, result in results.items()):
                self._direct = _Direct(
                    [(inputs[index], contents) for index, contents in binding.read],
                    [(launch, pick(slots)) for launch, pick in binding.steps],
                )
        return binding

    def _invoke_anew(self) -> dict[str, Array]:
        if self._inputs is None:
            raise BevelError("call setup before invoke, and again after each reshape")
        with _enough_memory():
            results = self._executor.run(self._prepare(self._inputs), self._inputs, self._targets)
            named = self._entry.named(results)
            for name, target in self._outputs.items():
                if named[name] is not target:
                    _check_fit(name, target, named[name])
                    np.copyto(target, named[name])
            unbound = [name for name in named if name not in self._outputs]
            others = [*self._inputs, *self._outputs.values()]
            named.update(zip(unbound, detached([named[n] for n in unbound], others), strict=True))
        if self._entry is self._model.carrying:
            self._model.keep_new_variants()
        return named | self._outputs


@contextmanager
def _enough_memory() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise BevelError(OUT_OF_MEMORY) from None


def _is_view_of(array: Array, given: Any) -> bool:
    if array is given:
        return True
    try:
        source = given if isinstance(given, np.ndarray) else np.from_dlpack(given)
    except (AttributeError, BufferError, TypeError):
        return False
    return array.size == 0 or np.may_share_memory(array, source)


def _check_output(name: str, array: Any, names: Sequence[str], others: Sequence[Array]) -> None:
    if name not in names:
        raise BevelError(f"the model has no output {quoted(name)}{suggestion(name, names)}")
    if not (
        isinstance(array, np.ndarray)
        and array.flags.writeable
        and _is_view_of(well_formed(array), array)
    ):
        raise BevelError(f"output {quoted(name)} must be an aligned, C-contiguous, writable array")
    if any(np.may_share_memory(array, other) for other in others):
        raise BevelError(f"output {quoted(name)} overlaps an input or another output")


def _check_fit(name: str, target: Array, result: Any) -> None:
    if not isinstance(result, np.ndarray):
        raise BevelError(f"output {quoted(name)} is not a tensor, and cannot be bound")
    if target.shape != result.shape or target.dtype != result.dtype:
        raise BevelError(
            f"output {quoted(name)} is {result.dtype.name} {result.shape}, "
            f"but the array bound to it is {target.dtype.name} {target.shape}"
        )
