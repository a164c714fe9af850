"""The runner of a model that has variables, which last from one `invoke` to the next."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import Any
from weakref import WeakSet

import numpy as np

from bevel.graph import Array
from bevel.program.entry import Entry
from bevel.program.feeds import check_names
from bevel.runtime.compiled_model import CompiledModel
from bevel.runtime.runner import Reshaped, Runner

_warned: WeakSet[CompiledModel] = WeakSet()


def warn_of_fresh_start(model: CompiledModel) -> None:
    if model not in _warned:
        _warned.add(model)
        logging.getLogger("bevel").warning(
            "the model has variables, and each Session.run starts from their first contents; "
            "a Runner carries them over"
        )


class StreamingRunner(Runner):
    """Feeds each variable as one more input, and takes its final contents as one more output.

    They change only once a run has succeeded.
    """

    def __init__(self, model: CompiledModel) -> None:
        super().__init__(model)
        variables = model.variables
        self._names = [port.name for port in model.inputs]
        self._hidden = {v.final for v in variables.values()} - {*model.main.outputs}
        self._contents = {name: v.first.copy() for name, v in variables.items()}
        fixed = (v for v in variables.values() if v.is_fixed and v.final in self._hidden)
        self._finals = {v.final: np.empty_like(v.first, order="C") for v in fixed}
        self._bound: tuple[dict[str, Array], dict[str, Array]] = {}, {}
        self._has_moved = False

    def reshape(self, shapes: Mapping[str, Any]) -> Reshaped:
        check_names(shapes, self._names)
        self._has_moved = False
        found, grew = super().reshape({**shapes, **{n: x.shape for n, x in self._contents.items()}})
        return Reshaped({name: found[name] for name in self._model.main.outputs}, grew)

    def setup(
        self, inputs: Mapping[str, Array], outputs: Mapping[str, Array] | None = None
    ) -> None:
        check_names(inputs, self._names)
        outputs = {} if outputs is None else outputs
        targets = {**outputs, **self._finals} if isinstance(outputs, Mapping) else outputs
        super().setup({**inputs, **self._contents}, targets)
        self._bound, self._has_moved = (dict(inputs), dict(outputs)), False

    def invoke(self) -> dict[str, Array]:
        if self._has_moved:
            self.setup(*self._bound)
        results = super().invoke()
        for name, variable in self._model.variables.items():
            self._assign(name, results[variable.final])
        for name in self._hidden:
            del results[name]
        return results

    def reset(self) -> None:
        for name, variable in self._model.variables.items():
            self._assign(name, variable.first)

    def _assign(self, name: str, array: Array) -> None:
        if array.shape == self._contents[name].shape:
            self._contents[name][...] = array
        else:
            self._contents[name], self._has_moved = array.copy(), self._inputs is not None

    def _entry_for(self, given: Mapping[str, Any]) -> Entry:
        return self._model.carrying
