"""From a specialized graph to a variant: partitions, the copies between them, and their slots."""

from __future__ import annotations

from typing import Any

from bevel.backends import Interpreter
from bevel.backends.known import KnownValues
from bevel.graph import Graph, Node, merged_origins, present
from bevel.ops.cost import flops
from bevel.passes.fold import detach
from bevel.passes.infer import canonicalize
from bevel.runtime.building.partition import dissolve_islands, nominal, partition
from bevel.runtime.building.placement import Placement, Unsupported
from bevel.runtime.building.slots import SlotTable
from bevel.runtime.context import Context
from bevel.runtime.program import shared_program
from bevel.runtime.report.plan import PlannedFallback
from bevel.runtime.running.arena import Layout
from bevel.runtime.running.loops import HostLoop
from bevel.runtime.signature import Shapes
from bevel.runtime.specializing.bodies import loop_body, stack_axes, unknown_captures
from bevel.runtime.specializing.carving import carve, needed_nodes
from bevel.runtime.specializing.specialize import Specialization
from bevel.runtime.specializing.static_control import batch_graph, settle_bodies, settled_body
from bevel.runtime.variant import HostStep, Variant

# A node is heavy if it does this much at middling sizes, or is of a kind that usually does.
_HEAVY_WORK = 100_000
_HEAVY_KINDS = ("Conv", "MatMul", "Gemm", "Einsum", "Attention", "LSTM", "GRU", "RNN")


def build_variant(done: Specialization, context: Context) -> Variant:
    graph, signature = done.graph, done.inputs.signature
    canonicalize(graph)
    nodes = needed_nodes(list(graph), graph.outputs)
    _drop_unneeded(graph, set(nodes))
    hosted = [node for node in nodes if node in done.hosted]
    blocked = [node for node in nodes if node in done.blocked]
    typed = [node for node in nodes if node not in done.hosted and node not in done.blocked]
    for node in typed:
        settle_bodies(node, done.facts)
    tail, results = None, graph.outputs
    if blocked:
        rest, results = carve(graph, blocked, graph.outputs)
        tail = shared_program(rest, context, done.bound)
    leaving = dict.fromkeys([*(v for node in hosted for v in present(node.inputs)), *results])

    placements = {node: context.placer.place(node) for node in typed}
    interpreted = {n: context.placer.place(n, typed=False) for n in hosted if n.op != "Loop"}
    if refused := [p for p in (placements | interpreted).values() if p.backend is None]:
        raise Unsupported(refused)
    dissolve_islands(placements, context.placer.backends, set(leaving))
    _warn_of_heavy_fallbacks(placements | interpreted, context)
    groups = partition({node: p.backend for node, p in placements.items() if p.backend})

    made = {value for node in typed for value in node.outputs}
    fresh = [value for value in leaving if value in made and value.known is None]
    table = SlotTable(graph, fresh, [group.backend.memory for group in groups])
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
    context: Context,
) -> HostStep:
    outputs = present(node.outputs)
    function: Any
    if placement is None:
        function = _host_loop(node, done, context)
        function.first_trip(done.facts.hints)
        name, inputs = "host", [*present(node.operands), *unknown_captures(node)]
    else:
        backend = placement.backend
        assert backend is not None and isinstance(backend, Interpreter)
        part, inputs = carve(done.graph, [node], outputs, lambda value: value.constant is None)
        name, function = backend.name, backend.interpret(part)
    reads = tuple(table.slot(value, None) for value in inputs)
    writes = tuple(map(table.add_result, outputs))
    return HostStep(node.op, node.origins, name, function, reads, writes)


def _host_loop(loop: Node, done: Specialization, context: Context) -> HostLoop:
    is_batched = loop in done.typed_bodies
    if is_batched:
        body = batch_graph(loop, settled_body(done.typed_bodies[loop], done.facts))
    else:
        body = loop_body(loop)
        for value in body.captures:
            body.mark_input(value)
        body.captures = []
    state_count = len(loop.operands[2:])
    stacked = [value.type for value in loop.attributes["body"].outputs[1 + state_count :]]
    return HostLoop(
        name=str(loop),
        counter_ranks=(body.inputs[0].rank, body.inputs[1].rank),
        body=shared_program(body, context, done.bound),
        is_batched=is_batched,
        has_limit=loop.input(0) is not None,
        has_condition=loop.input(1) is not None,
        state_count=state_count,
        stacked=tuple(zip(stacked, stack_axes(loop), strict=True)),
        wanted=tuple(index for index, value in enumerate(loop.outputs) if value is not None),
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
