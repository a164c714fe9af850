"""From a specialized graph to a variant: partitions, the copies between them, and their slots."""

from __future__ import annotations

from typing import Any, NamedTuple

from bevel.backends import Interpreter
from bevel.backends.known import KnownValues
from bevel.compiler.partition import dissolve_islands, nominal, partition
from bevel.compiler.placement import Placement, Placer, refusal
from bevel.compiler.programs import Programs
from bevel.compiler.slots import SlotTable
from bevel.compiler.specialize.appending import give_items_alone
from bevel.compiler.specialize.bodies import loop_body, stack_axes, take_captures, unknown_captures
from bevel.compiler.specialize.carving import carve, needed_nodes
from bevel.compiler.specialize.static_control import batch_graph, settle_bodies, settled_body
from bevel.compiler.specialize.walk import Specialization
from bevel.graph import Graph, Node, Value, merged_origins, present
from bevel.ops.cost import flops
from bevel.passes.fold import detach
from bevel.passes.infer import canonicalize
from bevel.program.buffers import ArenaMap
from bevel.program.context import Context
from bevel.program.forecast import first_trip
from bevel.program.signature import Shapes
from bevel.program.variants import HostLoop, HostStep, PlannedFallback, Program, Variant

# A node is heavy if it does this much at middling sizes, or is of a kind that usually does.
_HEAVY_WORK = 100_000
_HEAVY_KINDS = ("Conv", "MatMul", "Gemm", "Einsum", "Attention", "LSTM", "GRU", "RNN")


class Stretch(NamedTuple):
    """What one variant runs. `results` are the outputs, or the inputs of the tail."""

    graph: Graph
    typed: list[Node]
    hosted: list[Node]
    results: list[Value]
    tail: Program | None

    @property
    def leaving(self) -> dict[Value, None]:
        """The values that are wanted after the partitions have run."""
        read = (value for node in self.hosted for value in present(node.inputs))
        return dict.fromkeys([*read, *self.results])

    @property
    def fresh(self) -> list[Value]:
        made = {value for node in self.typed for value in node.outputs}
        return [value for value in self.leaving if value in made and value.known is None]


def divide(done: Specialization, programs: Programs) -> Stretch:
    """Leaves to a tail the nodes that wait for what only a run can tell."""
    graph = done.graph
    canonicalize(graph)
    nodes = needed_nodes(list(graph), graph.outputs)
    _drop_unneeded(graph, set(nodes))
    hosted = [node for node in nodes if node in done.hosted]
    blocked = [node for node in nodes if node in done.blocked]
    typed = [node for node in nodes if node not in done.hosted and node not in done.blocked]
    for node in typed:
        settle_bodies(node, done.facts)
    if not blocked:
        return Stretch(graph, typed, hosted, graph.outputs, None)
    rest, results = carve(graph, blocked, graph.outputs)
    return Stretch(graph, typed, hosted, results, programs.part(rest, done.bound))


def place(stretch: Stretch, placer: Placer, context: Context) -> dict[Node, Placement]:
    """Gives a backend to each node, other than a Loop that Python drives."""
    placements = {node: placer.place(node) for node in stretch.typed}
    interpreted = {n: placer.place(n, typed=False) for n in stretch.hosted if n.op != "Loop"}
    if refused := [p for p in (placements | interpreted).values() if p.backend is None]:
        raise refusal(refused)
    dissolve_islands(placements, placer.backends, set(stretch.leaving))
    _warn_of_heavy_fallbacks(placements | interpreted, context)
    return placements | interpreted


def compile_partitions(
    stretch: Stretch, placements: dict[Node, Placement], context: Context
) -> SlotTable:
    """Has each backend fuse, schedule and compile its groups of nodes."""
    groups = partition({n: backend for n in stretch.typed if (backend := placements[n].backend)})
    fresh, leaving = stretch.fresh, set(stretch.leaving)
    table = SlotTable(stretch.graph, fresh, [group.backend.memory for group in groups])
    for group in groups:
        context.report(f"compiling {len(group.nodes)} nodes for {group.backend.name}")
        table.add_partition(group, leaving)
    for value in fresh:
        table.slot(value, None)
    return table


def assemble(
    done: Specialization,
    stretch: Stretch,
    placements: dict[Node, Placement],
    table: SlotTable,
    programs: Programs,
) -> Variant:
    graph, _, hosted, results, tail = stretch
    fresh = stretch.fresh
    host_steps = [_host_step(node, placements.get(node), table, done, programs) for node in hosted]
    result_slots = tuple(table.slot(value, None) for value in results)
    return Variant(
        signature=done.inputs.signature,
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
        arena_maps=[ArenaMap(*pair) for pair in zip(table.memories, table.buffers, strict=True)],
        fallbacks=[
            PlannedFallback(node.origins, node.op, p.backend.name, p.declined)
            for node, p in placements.items()
            if p.declined and p.backend
        ],
        shape_nodes=merged_origins(node for node in graph if _is_shape_arithmetic(node)),
    )


def _drop_unneeded(graph: Graph, needed: set[Node]) -> None:
    """A reader that never runs would still make its input leave a partition, and stop fusion."""
    for node in graph:
        if node not in needed and any(value.known is None for value in present(node.outputs)):
            detach(node)


def _host_step(
    node: Node,
    placement: Placement | None,
    table: SlotTable,
    done: Specialization,
    programs: Programs,
) -> HostStep:
    outputs = present(node.outputs)
    function: Any
    if placement is None:
        function = _host_loop(node, done, programs)
        first_trip(function, done.facts.hints)
        name, inputs = "host", [*present(node.operands), *unknown_captures(node)]
    else:
        backend = placement.backend
        assert backend is not None and isinstance(backend, Interpreter)
        part, inputs = carve(done.graph, [node], outputs, lambda value: value.constant is None)
        name, function = backend.name, backend.interpret(part)
    reads = tuple(table.slot(value, None) for value in inputs)
    writes = tuple(map(table.add_result, outputs))
    return HostStep(node.op, node.origins, name, function, reads, writes)


def _host_loop(loop: Node, done: Specialization, programs: Programs) -> HostLoop:
    is_batched = loop in done.typed_bodies
    listed: tuple[int, ...] = ()
    itemized: tuple[tuple[int, str], ...] = ()
    if is_batched:
        body = batch_graph(loop, settled_body(done.typed_bodies[loop], done.facts))
    else:
        body = loop_body(loop)
        listed = give_items_alone(body, len(loop.operands[2:]))
        itemized = take_captures(body)
    state_count = len(loop.operands[2:])
    stacked = [value.type for value in loop.attributes["body"].outputs[1 + state_count :]]
    return HostLoop(
        name=str(loop),
        counter_ranks=(body.inputs[0].rank, body.inputs[1].rank),
        body=programs.part(body, done.bound),
        is_batched=is_batched,
        has_limit=loop.input(0) is not None,
        has_condition=loop.input(1) is not None,
        state_count=state_count,
        stacked=tuple(zip(stacked, stack_axes(loop), strict=True)),
        wanted=tuple(index for index, value in enumerate(loop.outputs) if value is not None),
        listed=listed,
        itemized=itemized,
    )


def _warn_of_heavy_fallbacks(placements: dict[Node, Placement], context: Context) -> None:
    for node, placement in placements.items():
        backend = placement.backend
        fell_back = placement.declined and backend is not None and backend.name == "reference"
        if fell_back and _is_heavy(node):
            message = f"{node} runs on the slow reference backend ({placement.reason})"
            context.warn_once(node.op, message)


def _is_heavy(node: Node) -> bool:
    values = present((*node.inputs, *node.outputs))
    work = (flops(node), *(value.size for value in values if value.type.is_complete))
    return any(kind in node.op for kind in _HEAVY_KINDS) or max(map(nominal, work)) >= _HEAVY_WORK


def _is_shape_arithmetic(node: Node) -> bool:
    outputs = present(node.outputs)
    return all(v.known is not None for v in outputs) and any(v.constant is None for v in outputs)
