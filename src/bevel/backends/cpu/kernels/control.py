"""Loops and branches of fixed shapes, as jumps among a partition's commands."""

from collections.abc import Sequence

import numpy as np

from bevel.backends.cpu.kernels.copying import copy, laid_out
from bevel.backends.cpu.registry import emitter
from bevel.backends.cpu.schedule import Label, Schedule
from bevel.backends.tensor import Tensor
from bevel.dims import INT64_MAX, Dim, maximum
from bevel.graph import Graph, Node, present
from bevel.jit.commands import Command
from bevel.jit.memory import Pointer
from bevel.jit.values import BOOL, I64, Vec, at_most


@emitter("bevel.Loop")
def loop(
    s: Schedule, first: Tensor, limit: Tensor, going: Tensor, *rest: Tensor, body: Graph, node: Node
) -> list[Tensor]:
    count = len(body.inputs) - 1
    trip, row, left = (s.allocate(I64, ()) for _ in range(3))
    flag = s.allocate(BOOL, ())
    states = [s.allocate(x.dtype, x.shape, x.order) for x in rest[:count]]
    stacks = [s.allocate(value.dtype, value.shape) for value in present(node.outputs)[2 + count :]]
    for source, target in zip((going.view((), ()), *rest), (flag, *states), strict=False):
        copy(s, source, target)

    top, end = Label(), Label()
    counters, room = (trip, row, left, flag), stacks[0].shape[0] if stacks else INT64_MAX
    # Naming the stacks here keeps their memory from serving the earlier part of each trip.
    held = tuple(stack.as_bits() for stack in stacks)
    s.launch(_enter_loop, counters, first, limit, room, held, items=1, cost=1, jump=end)
    s.place(top)
    first_call = len(s.calls)
    counter = trip.broadcast_to(body.inputs[0].shape)
    condition, *results = s.add_graph(body, [counter, *states, *rest[count:]])
    for call in s.calls[first_call:]:
        call.info = call.info._replace(flops=call.info.flops * _certain_trips(node, body))
    for result, stack in zip(results[count:], stacks, strict=True):
        source, size = laid_out(s, result).as_bits(), result.size
        s.launch(_stack_row, stack.as_bits(), source, row, size, items=1, cost=size // 4)
    _assign(s, [condition.view((), ()), *results[:count]], [flag, *states])
    s.launch(_next_trip, counters, items=1, cost=1, jump=top)
    s.place(end)
    return [trip, flag, *states, *stacks]


@emitter("bevel.If")
def branch(
    s: Schedule, condition: Tensor, *captures: Tensor, then_branch: Graph, else_branch: Graph
) -> list[Tensor]:
    otherwise, end = Label(), Label()
    s.launch(_jump_unless, condition, items=1, cost=1, jump=otherwise)
    results: list[Tensor] = []
    for x in s.add_graph(then_branch, captures):
        results.append(_writable(s, x, [*captures, *results]))
    s.launch(_jump_unless, Tensor.of(np.array(False)), items=1, cost=1, jump=end)
    s.place(otherwise)
    _assign(s, s.add_graph(else_branch, captures), results)
    s.place(end)
    return results


def _certain_trips(node: Node, body: Graph) -> Dim:
    """How many trips a loop makes, or 0 if only running tells."""
    first, limit, going = present(node.operands)[:3]
    flags = going.constant, body.outputs[0].constant
    if first.known is None or limit.known is None or not all(f is not None and f for f in flags):
        return 0
    return maximum(limit.known.item() - first.known.item(), 0)


def _writable(s: Schedule, x: Tensor, others: Sequence[Tensor]) -> Tensor:
    """The tensor in memory that the other branch may fill instead: where it is, or else a copy."""
    storage = x.storage
    is_whole = x.is_dense(x.order) and storage.size == x.size * x.dtype.itemsize
    if is_whole and not storage.steady and all(storage is not other.storage for other in others):
        return x
    result = s.allocate(x.dtype, x.shape, x.order)
    copy(s, x, result)
    return result


def _assign(s: Schedule, sources: Sequence[Tensor], targets: Sequence[Tensor]) -> None:
    """Copies as if all at once: a source may be a view of any target."""
    moves = [pair for pair in zip(sources, targets, strict=True) if pair[0] != pair[1]]
    overwritten = {target.storage for _, target in moves}
    for index, (source, target) in enumerate(moves):
        if source.storage in overwritten:
            spare = s.allocate(target.dtype, target.shape, target.order)
            copy(s, source, spare)
            moves[index] = spare, target
    for source, target in moves:
        copy(s, source, target)


def _enter_loop(
    k: Command,
    counters: Sequence[Pointer],
    first: Pointer,
    limit: Pointer,
    room: Vec,
    held: Sequence[Pointer],
) -> None:
    trip, row, left, going = counters
    trip[0], row[0], left[0] = first[0], 0, at_most(limit[0] - first[0], room)
    k.jump_if(~going[0] | (limit[0] <= first[0]) | (room <= 0))


def _next_trip(k: Command, counters: Sequence[Pointer]) -> None:
    trip, row, left, going = counters
    trip[0], row[0], left[0] = trip[0] + 1, row[0] + 1, left[0] - 1
    k.jump_if(going[0] & (left[0] > 0))


def _stack_row(k: Command, stack: Pointer, source: Pointer, row: Pointer, size: Vec) -> None:
    k.copy(stack + row[0] * size, source, size)


def _jump_unless(k: Command, condition: Pointer) -> None:
    k.jump_if(~condition[0])
