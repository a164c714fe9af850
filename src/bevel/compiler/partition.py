"""Grouping placed nodes into partitions, each as large as it can be without making a cycle."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from heapq import heappop, heappush

from bevel.backends import Backend
from bevel.compiler.placement import Placement
from bevel.dims import Dim, substitute, symbols_of
from bevel.graph import Node, Value, present
from bevel.ops.cost import flops

# A device must do this many operations for each byte that is copied on its behalf.
_WORK_PER_BYTE = 2
_NOMINAL_SIZE = 64
_TOO_SMALL = "its island is too small to pay for its copies"


@dataclass(eq=False)
class Group:
    backend: Backend
    nodes: list[Node]


def partition(owners: Mapping[Node, Backend]) -> list[Group]:
    """`owners` is in topological order, and so is the result."""
    backends = list({id(backend): backend for backend in owners.values()}.values())
    if len(backends) <= 1:
        return [Group(backend, list(owners)) for backend in backends]
    turns = (backends[i:] + backends[:i] for i in range(len(backends)))
    groups = min((_take_turns(owners, order) for order in turns), key=len)
    while _merge_one(groups):
        pass
    return groups


def dissolve_islands(
    placements: dict[Node, Placement], backends: Sequence[Backend], leaving: set[Value]
) -> None:
    """Moves to the host each island on a device that does too little to pay for its copies."""
    hosts = [backend for backend in backends if backend.memory is None]
    for island in _islands(placements):
        if len(island) == len(placements) or any(placements[node].pinned for node in island):
            continue
        work = sum(nominal(flops(node)) for node in island)
        if work < _WORK_PER_BYTE * _copied_bytes(island, leaving):
            moved = [_on_host(placements[node], hosts) for node in island]
            if all(placement.backend for placement in moved):
                placements.update(zip(island, moved, strict=True))


def nominal(dim: Dim) -> int:
    """A dim's value at middling sizes, for decisions that must hold for every feed."""
    return int(substitute(dim, dict.fromkeys(symbols_of([dim]), _NOMINAL_SIZE)))


def _copied_bytes(island: Sequence[Node], leaving: set[Value]) -> int:
    inside = set(island)
    crossing = {v for node in island for v in present(node.inputs) if v.producer not in inside}
    for value in (value for node in island for value in present(node.outputs)):
        readers = (r for r in value.readers if any(v.known is None for v in present(r.outputs)))
        if value in leaving or not inside.issuperset(readers):
            crossing.add(value)
    return sum(nominal(v.size) * v.dtype.itemsize for v in crossing if v.known is None)


def _on_host(old: Placement, hosts: Sequence[Backend]) -> Placement:
    assert old.backend is not None
    declined = dict([*old.declined, (old.backend.name, _TOO_SMALL)])
    for host in hosts:
        if (reason := host.declines(old.node)) is None:
            return Placement(old.node, host, tuple(declined.items()))
        declined[host.name] = reason
    return Placement(old.node, None)


def _islands(placements: Mapping[Node, Placement]) -> list[list[Node]]:
    """The connected sets of nodes that share a device's memory."""
    memories = {n: p.backend.memory for n, p in placements.items() if p.backend is not None}
    unseen = {node: None for node, memory in memories.items() if memory is not None}
    islands = []
    while unseen:
        island = [unseen.popitem()[0]]
        for node in island:
            readers = [reader for value in present(node.outputs) for reader in value.readers]
            for other in (*_producers(node), *readers):
                if other in unseen and memories[other] is memories[node]:
                    del unseen[other]
                    island.append(other)
        islands.append(island)
    return islands


def _producers(node: Node) -> list[Node]:
    return [v.producer for v in present(node.inputs) if v.producer and v.known is None]


def _take_turns(owners: Mapping[Node, Backend], order: Sequence[Backend]) -> list[Group]:
    """Each backend in turn takes all the nodes that it can run by then."""
    nodes = list(owners)
    waiting = [0] * len(nodes)
    followers: dict[Node, list[int]] = {node: [] for node in nodes}
    ready: dict[int, list[int]] = {id(backend): [] for backend in order}
    for index, node in enumerate(nodes):
        for producer in _producers(node):
            followers[producer].append(index)
            waiting[index] += 1
        if not waiting[index]:
            ready[id(owners[node])].append(index)
    groups = []
    while any(ready.values()):
        for backend in order:
            queue, taken = ready[id(backend)], []
            while queue:
                taken.append(nodes[heappop(queue)])
                for index in followers[taken[-1]]:
                    waiting[index] -= 1
                    if not waiting[index]:
                        heappush(ready[id(owners[nodes[index]])], index)
            if taken:
                groups.append(Group(backend, taken))
    return groups


def _merge_one(groups: list[Group]) -> bool:
    """Joins two groups of one backend if no path between them leads through a third."""
    home = {node: group for group in groups for node in group.nodes}
    sources = {g: {home[p] for node in g.nodes for p in _producers(node)} for g in groups}
    for start, first in enumerate(groups):
        after: list[Group] = []
        beside: list[Group] = []
        for end in range(start + 1, len(groups)):
            other = groups[end]
            if other.backend is first.backend:
                if not sources[other].isdisjoint(after):
                    break
                joined = Group(first.backend, first.nodes + other.nodes)
                groups[start : end + 1] = [*beside, joined, *after]
                return True
            (beside if sources[other].isdisjoint([first, *after]) else after).append(other)
    return False
