"""From a specialized graph to a variant: partitions, the copies between them, and their slots."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from bevel.backends import Backend, Buffer, Interpreter, Memory
from bevel.backends.known import KnownValues
from bevel.dims import Dim
from bevel.graph import Array, Graph, Node, Value, merged_origins, present
from bevel.ops.cost import flops
from bevel.passes.infer import canonicalize
from bevel.runtime.arena import Layout
from bevel.runtime.bodies import host_loop, loop_arguments
from bevel.runtime.carving import carve, needed_nodes, shape_fusion_of
from bevel.runtime.partition import Group, dissolve_islands, nominal, partition
from bevel.runtime.placement import Placement, Unsupported
from bevel.runtime.plan import PlannedFallback
from bevel.runtime.program import Context
from bevel.runtime.signature import Shapes
from bevel.runtime.specialize import Specialization
from bevel.runtime.variant import Copy, HostStep, Partition, Resident, Variant

_HEAVY_WORK = 1_000_000


def build_variant(done: Specialization, context: Context) -> Variant:
    graph, signature = done.graph, done.signature
    canonicalize(graph)
    nodes = needed_nodes(list(graph), graph.outputs)
    hosted = [node for node in nodes if node in done.hosted]
    blocked = [node for node in nodes if node in done.blocked]
    typed = [node for node in nodes if node not in done.hosted and node not in done.blocked]
    tail, results = None, graph.outputs
    if blocked:
        rest, results = carve(graph, blocked, graph.outputs)
        tail = context.shared_program(rest, done.bound)
    leaving = dict.fromkeys([*(v for node in hosted for v in present(node.inputs)), *results])

    placements = {node: context.placer.place(node) for node in typed}
    interpreted = {n: context.placer.place(n, typed=False) for n in hosted if n.op != "Loop"}
    if refused := [p for p in (placements | interpreted).values() if p.backend is None]:
        raise Unsupported(refused)
    dissolve_islands(placements, context.placer.backends, set(leaving))
    _warn_of_heavy_fallbacks(placements, context)
    groups = partition({node: p.backend for node, p in placements.items() if p.backend})

    made = {value for node in typed for value in node.outputs}
    fresh = [value for value in leaving if value in made and value.known is None]
    table = _Slots(graph, fresh, [group.backend.memory for group in groups])
    for group in groups:
        context.report(f"compiling {len(group.nodes)} nodes for {group.backend.name}")
        table.add_partition(group, set(leaving))
    for value in fresh:
        table.slot(value, None)
    host_steps = [_host_step(node, interpreted.get(node), table, done, context) for node in hosted]
    result_slots = tuple(table.slot(value, None) for value in results)
    return Variant(
        signature=signature,
        branches=tuple(done.branches),
        steps=table.steps,
        host_steps=host_steps,
        tail=tail,
        results=result_slots,
        result_types=[value.type for value in results],
        result_shapes=Shapes(value.type.shape or () for value in results),
        fresh=[(value.name, value.dtype) for value in fresh],
        residents=[resident for resident, _ in table.residents],
        shapes=Shapes(v.shape for v in (*fresh, *(value for _, value in table.residents))),
        fixed=table.fixed,
        known=KnownValues(table.known),
        known_slots=list(table.known.values()),
        layouts=[Layout(*pair) for pair in zip(table.memories, table.buffers, strict=True)],
        fallbacks=[
            PlannedFallback(node.origins, node.op, p.backend.name, p.declined)
            for node, p in (placements | interpreted).items()
            if p.declined and p.backend
        ],
        shape_nodes=merged_origins(node for node in graph if _is_shape_arithmetic(node)),
    )


class _Slots:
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
        key = value, self._layout(memory)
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
        layout, tick = self._layout(memory), self._tick
        buffers = self.buffers[layout]
        own = slice(len(buffers), len(buffers) + len(compiled.buffers))
        buffers += [b._replace(first=tick + b.first, last=tick + b.last) for b in compiled.buffers]
        ticks = max(len(compiled.kernels), *(b.last + 1 for b in compiled.buffers), 1)
        self._occupy(slots, ticks)
        arguments = (*slots, self._first_fixed + layout)
        origins = merged_origins(group.nodes)
        self.steps.append(Partition(backend.name, compiled, arguments, layout, own, origins, ticks))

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
        layout = self._layout(memory)
        if memory is None and value in self._fresh:
            slot = self._fresh[value]
        else:
            slot, buffers = self._append(None), self.buffers[layout]
            resident = self._buffer_of[slot] = Resident(slot, layout, len(buffers), value.dtype)
            buffers.append(Buffer(value.name, _bytes(value), self._tick, self._tick))
            self.residents.append((resident, value))
        self._slots[value, layout] = slot
        return slot

    def _occupy(self, slots: Sequence[int], ticks: int) -> None:
        """Keeps the buffers of these slots alive through a step."""
        self._tick += ticks
        for slot in slots:
            if resident := self._buffer_of.get(slot):
                buffers = self.buffers[resident.layout]
                buffers[resident.buffer] = buffers[resident.buffer]._replace(last=self._tick - 1)

    def _add_known(self, value: Value) -> int:
        if value.constant is not None:
            return self._append(_read_only(value.constant))
        slot = self.known[value] = self._append(None)
        return slot

    def _append(self, content: Any) -> int:
        self.fixed.append(content)
        return self._first_fixed + len(self.fixed) - 1

    def _layout(self, memory: Memory | None) -> int:
        return next(index for index, other in enumerate(self.memories) if other is memory)


def _host_step(
    node: Node, placement: Placement | None, table: _Slots, done: Specialization, context: Context
) -> HostStep:
    outputs = present(node.outputs)
    function: Any
    if placement is None:
        function = host_loop(node, context, done.bound)
        function.first_trip(done.facts.hints)
        name, inputs = "host", loop_arguments(node)
    else:
        backend = placement.backend
        assert backend is not None and isinstance(backend, Interpreter)
        part, inputs = carve(done.graph, [node], outputs, lambda value: value.constant is None)
        name, function = backend.name, backend.interpret(part)
    reads = tuple(table.slot(value, None) for value in inputs)
    writes = tuple(map(table.add_result, outputs))
    return HostStep(node.op, node.origins, name, function, reads, writes)


def _input_test(backend: Backend, graph: Graph) -> Any:
    if backend.declines(shape_fusion_of(graph, [])) is None:
        return lambda value: value.known is None
    return lambda value: value.constant is None


def _warn_of_heavy_fallbacks(placements: dict[Node, Placement], context: Context) -> None:
    for node, placement in placements.items():
        backend = placement.backend
        fell_back = placement.declined and backend is not None and backend.name == "reference"
        if fell_back and max(nominal(flops(node)), nominal(node.output.size)) >= _HEAVY_WORK:
            message = f"{node} runs on the slow reference backend ({placement.reason})"
            context.warn_once(node.op, message)


def _is_shape_arithmetic(node: Node) -> bool:
    outputs = present(node.outputs)
    return all(v.known is not None for v in outputs) and any(v.constant is None for v in outputs)


def _bytes(value: Value) -> Dim:
    return value.size * value.dtype.itemsize


def _read_only(array: Array) -> Array:
    view: Array = np.require(array, requirements="CA").view()
    view.flags.writeable = False
    return view
