"""Running a model on the caller's own arrays: reshape, setup, invoke."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bevel import limits
from bevel.errors import BevelError, quoted
from bevel.graph import Array
from bevel.runtime.compiled_model import CompiledModel
from bevel.runtime.entry import Entry
from bevel.runtime.executor import Binding, Executor, detached, well_formed
from bevel.runtime.feeds import require_names, suggestion
from bevel.runtime.forecast import Forecast, forecast
from bevel.runtime.signature import Spec, spec_of

_MOST_FORECASTS = 64


class Reshaped(NamedTuple):
    """None stands for a dim, or a whole shape, that depends on values not yet known."""

    shapes: dict[str, tuple[int | None, ...] | None]
    grew: bool


class Runner:
    """Owns an arena, and so serves one thread at a time. `Session.runner` makes one."""

    def __init__(self, model: CompiledModel) -> None:
        self._model = model
        self._executor = Executor()
        self._forecasts: dict[Any, Forecast] = {}
        self._entry = model.main
        self._inputs: Sequence[Any] | None = None
        self._outputs: dict[str, Array] = {}
        self._binding: Binding | None = None
        self._direct: tuple[list[Array], dict[str, Array]] | None = None

    @property
    def arena_bytes(self) -> int:
        return self._executor.arena_bytes

    def reshape(self, shapes: Mapping[str, Any]) -> Reshaped:
        """Makes room for inputs of these shapes. An array gives its elements as well."""
        entry = self._model.entry(shapes)
        before = self.arena_bytes
        stages, outputs = self._forecast(entry, entry.specs(shapes))
        for stage in stages:
            for layout in stage.variant.layouts:
                if (sizes := layout.byte_sizes(stage.sizes)) is not None:
                    self._reserve(layout.memory, layout.place(sizes)[1])
        self._inputs = None
        found = [spec and spec.shape for spec in outputs] or [None] * len(entry.outputs)
        return Reshaped(dict(zip(entry.outputs, found, strict=True)), self.arena_bytes > before)

    def setup(
        self, inputs: Mapping[str, Array], outputs: Mapping[str, Array] | None = None
    ) -> None:
        """Binds arrays, which each `invoke` then reads and writes where they are."""
        entry = self._model.entry(inputs)
        require_names(inputs, entry.required)
        arguments, outputs = entry.arguments(inputs), dict(outputs or {})
        for port, argument in zip(entry.ports, arguments, strict=True):
            if not port.container and not _is_view_of(argument, inputs[port.name]):
                raise BevelError(
                    f"input {quoted(port.name)} cannot be read in place: it must be an aligned, "
                    f"C-contiguous array of {argument.dtype.name}"
                )
        others = [argument for argument in arguments if isinstance(argument, np.ndarray)]
        for name, array in outputs.items():
            _check_output(name, array, entry.outputs, others)
            others.append(array)
        self._inputs, self._entry, self._outputs = None, entry, outputs
        self._rebind(self._executor.bind(entry.program, arguments))
        self._inputs = arguments

    def invoke(self) -> dict[str, Array]:
        """Runs the model, and gives its outputs: the bound arrays, and new ones for the rest."""
        inputs, executor = self._inputs, self._executor
        if inputs is None:
            raise BevelError("call setup before invoke, and again after each reshape")
        try:
            binding = executor.bind(self._entry.program, inputs)
            if binding is not self._binding:
                self._rebind(binding)
            if self._direct is None:
                return self._deliver(executor.run(binding, inputs), inputs)
            targets, named = self._direct
            executor.launch(
                binding, [*inputs, *targets, *(binding.fixed or executor.settle(binding))]
            )
            return named
        except MemoryError:
            raise BevelError("there is not enough memory to run this feed") from None

    def release(self) -> None:
        """Gives back the arena. The next `invoke` makes one of the size that it needs."""
        self._executor, self._binding, self._direct = Executor(), None, None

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
        try:
            self._executor.reserve(memory, size)
        except MemoryError:
            raise BevelError(f"there is not enough memory for an arena of {size:,} bytes") from None

    def _rebind(self, binding: Binding) -> None:
        """Lets the kernels write the bound outputs themselves, if that is all that they make."""
        self._binding = self._direct = None
        names, variant = self._entry.outputs, binding.variant
        if binding.owns_results:
            first = len(variant.signature.types)
            made = {slot - first: name for name, slot in zip(names, variant.results, strict=True)}
            for index, name in made.items():
                if name in self._outputs:
                    _check_fit(name, self._outputs[name], *binding.fresh[index])
            if len(self._outputs) == len(binding.fresh) and not variant.host_steps:
                targets = [self._outputs[made[index]] for index in range(len(made))]
                self._direct = targets, {name: self._outputs[name] for name in names}
        self._binding = binding

    def _deliver(self, results: Sequence[Any], inputs: Sequence[Any]) -> dict[str, Array]:
        named = self._entry.named(detached(results, inputs))
        for name, target in self._outputs.items():
            if (spec := spec_of(named[name])) is None:
                raise BevelError(f"output {quoted(name)} is not a tensor, and cannot be bound")
            _check_fit(name, target, spec.shape, spec.dtype)
            np.copyto(target, named[name])
        return named | self._outputs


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


def _check_fit(name: str, array: Array, shape: tuple[Any, ...], dtype: Any) -> None:
    if array.shape != shape or array.dtype != dtype:
        raise BevelError(
            f"output {quoted(name)} is {dtype.name} {shape}, "
            f"but the array bound to it is {array.dtype.name} {array.shape}"
        )
