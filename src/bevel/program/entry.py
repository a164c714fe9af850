"""One way into a model: the inputs that are fed, the values that are wanted, and their program."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bevel.errors import BevelError, quoted
from bevel.lazy import lazy
from bevel.program.feeds import Port, convert, spec_for
from bevel.program.signature import Spec
from bevel.program.variants import Program


@dataclass(frozen=True, eq=False)
class Entry:
    """`inner` names the outputs from inside a body; a flag for each follows the outputs."""

    ports: tuple[Port, ...]
    outputs: tuple[str, ...]
    inner: tuple[str, ...]
    program: Program

    @lazy
    def inputs(self) -> tuple[str, ...]:
        return tuple(port.name for port in self.ports)

    @lazy
    def required(self) -> list[str]:
        return [port.name for port in self.ports if not port.container.startswith("optional")]

    def arguments(self, feeds: Mapping[str, Any]) -> list[Any]:
        return [convert(port, feeds.get(port.name)) for port in self.ports]

    def specs(self, shapes: Mapping[str, Any]) -> list[Spec | None]:
        """An input whose shape the model fixes may be left out."""
        specs = []
        for port in self.ports:
            is_fixed = port.shape is not None and all(isinstance(d, int) for d in port.shape)
            if port.name not in shapes and not is_fixed and not port.container:
                raise BevelError(f"the shape of input {quoted(port.name)} is missing")
            specs.append(spec_for(port, shapes.get(port.name, port.shape)))
        return specs

    def named(self, results: Sequence[Any]) -> dict[str, Any]:
        for position, name in enumerate(self.inner, len(self.outputs)):
            if not np.all(results[position]):
                raise BevelError(f"{quoted(name)} is in a branch that this feed does not take")
        return dict(zip(self.outputs, results, strict=False))
