"""One way into a model: the inputs that are fed, the values that are wanted, and their program."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bevel.errors import BevelError, quoted
from bevel.graph import Graph, copy_graph
from bevel.lazy import lazy
from bevel.runtime.context import Context
from bevel.runtime.feeds import Port, convert, spec_for
from bevel.runtime.program import Program
from bevel.runtime.signature import Spec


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


def make_entry(
    graph: Graph,
    context: Context,
    ports: Sequence[Port],
    outputs: tuple[str, ...] | None,
    overridden: Collection[str],
) -> Entry:
    """An input with a default is a constant, unless it is among `overridden`."""
    from bevel.runtime.exposing import expose
    from bevel.runtime.specializing.carving import forget_inference

    graph = copy_graph(graph)
    inner = [] if outputs is None else expose(graph, outputs)
    names = tuple(value.name for value in graph.outputs) if outputs is None else outputs
    by_name = {port.name: port for port in ports}
    inputs = []
    for value in graph.inputs:
        if value.data is None or value.name in overridden:
            inputs.append(value)
        else:
            value.known, value.type = value.data, value.type.with_shape(value.data.shape)
    graph.inputs = inputs
    graph.drop_dead()
    if outputs is not None:
        graph.inputs = [value for value in inputs if value.uses or value.is_output]
    graph.input_ids = list(range(len(graph.inputs)))
    forget_inference(graph)
    fed = tuple(by_name[value.name] for value in graph.inputs)
    return Entry(fed, names, tuple(inner), Program(graph, context))
