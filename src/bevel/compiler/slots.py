"""The slots and steps of a variant: its partitions, and the copies between memories."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bevel.backends import Backend, Buffer, Memory
from bevel.compiler.partition import Group
from bevel.compiler.specialize.carving import carve, shape_fusion_of
from bevel.dims import Dim
from bevel.graph import Array, Graph, Node, Value, merged_origins, present
from bevel.program.variants import Copy, Partition, Resident


class SlotTable:
    """Gives each value a slot in each memory that needs it, and adds the steps that fill them."""

    def __init__(self, graph: Graph, fresh: list[Value], memories: Sequence[Memory | None]):
        self.memories = list({id(memory): memory for memory in (None, *memories)}.values())
        self.buffers: list[list[Buffer]] = [[] for _ in self.memories]
        self.fixed: list[Any] = [None] * len(self.memories)
        self.steps: list[Partition | Copy] = []
        self.residents: list[tuple[Resident, Value]] = []
        self.known: dict[Value, int] = {}
        self._graph = graph
        self._first_fixed = len(graph.inputs) + len(fresh)
        self._fresh = {value: slot for slot, value in enumerate(fresh, len(graph.inputs))}
        self._slots = {(value, 0): slot for slot, value in enumerate(graph.inputs)}
        self._homes: dict[Value, Memory | None] = {}
        self._buffer_of: dict[int, Resident] = {}
        self._tick = 0

    def slot(self, value: Value, memory: Memory | None) -> int:
        """Where a value is in a memory, after any copy that takes it there."""
        key = value, self._arena_map(memory)
        if key not in self._slots:
            device = memory or self._homes.get(value)
            if device is None:
                self._slots[key] = self._add_known(value)
            else:
                source = self.slot(value, None if memory else device)
                slots = source, self._make(value, memory)
                self.steps.append(Copy(value.name, _bytes(value), device, bool(memory), slots))
                self._occupy(slots, 1)
        return self._slots[key]

    def add_partition(self, group: Group, leaving: set[Value]) -> None:
        backend, memory, inside = group.backend, group.backend.memory, set(group.nodes)
        outputs = [
            value
            for node in group.nodes
            for value in present(node.outputs)
            if value.known is None and (value in leaving or self._is_read_outside(value, inside))
        ]
        part, inputs = carve(self._graph, group.nodes, outputs, _input_test(backend, self._graph))
        slots = [self.slot(value, memory) for value in inputs]
        slots += [self._make(value, memory) for value in outputs]
        self._homes.update(dict.fromkeys(outputs, memory))
        compiled = backend.compile(part)
        arena_map, tick = self._arena_map(memory), self._tick
        buffers = self.buffers[arena_map]
        own = slice(len(buffers), len(buffers) + len(compiled.buffers))
        buffers += [b._replace(first=tick + b.first, last=tick + b.last) for b in compiled.buffers]
        ticks = max(len(compiled.kernels), *(b.last + 1 for b in compiled.buffers), 1)
        self._occupy(slots, ticks)
        arguments = (*slots, self._first_fixed + arena_map)
        origins = merged_origins(group.nodes)
        self.steps.append(
            Partition(backend.name, compiled, arguments, arena_map, own, origins, ticks)
        )

    def add_result(self, value: Value) -> int:
        """A slot for a host step to fill."""
        slot = self._slots[value, 0] = self._append(None)
        return slot

    def _is_read_outside(self, value: Value, inside: set[Node]) -> bool:
        return any(
            reader not in inside and any(v.known is None for v in present(reader.outputs))
            for reader in value.readers
        )

    def _make(self, value: Value, memory: Memory | None) -> int:
        arena_map = self._arena_map(memory)
        if memory is None and value in self._fresh:
            slot = self._fresh[value]
        else:
            slot, buffers = self._append(None), self.buffers[arena_map]
            resident = self._buffer_of[slot] = Resident(slot, arena_map, len(buffers), value.dtype)
            buffers.append(Buffer(value.name, _bytes(value), self._tick, self._tick))
            self.residents.append((resident, value))
        self._slots[value, arena_map] = slot
        return slot

    def _occupy(self, slots: Sequence[int], ticks: int) -> None:
        """Keeps the buffers of these slots alive through a step."""
        self._tick += ticks
        for slot in slots:
            if resident := self._buffer_of.get(slot):
                buffers = self.buffers[resident.arena_map]
                buffers[resident.buffer] = buffers[resident.buffer]._replace(last=self._tick - 1)

    def _add_known(self, value: Value) -> int:
        if value.constant is not None:
            return self._append(_read_only(value.constant))
        slot = self.known[value] = self._append(None)
        return slot

    def _append(self, content: Any) -> int:
        self.fixed.append(content)
        return self._first_fixed + len(self.fixed) - 1

    def _arena_map(self, memory: Memory | None) -> int:
        return next(index for index, other in enumerate(self.memories) if other is memory)


def _input_test(backend: Backend, graph: Graph) -> Callable[[Value], bool]:
    if backend.declines(shape_fusion_of(graph, [])) is None:
        return lambda value: value.known is None
    return lambda value: value.constant is None


def _bytes(value: Value) -> Dim:
    return value.size * value.dtype.itemsize


def _read_only(array: Array) -> Array:
    view: Array = np.require(array, requirements=["C", "A"]).view()
    view.flags.writeable = False
    return view
