"""Finding the blocks that a graph repeats one after another, whatever its nodes are called."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from bevel.graph.node import Node, Value, present
from bevel.graph.types import Array

Block: TypeAlias = Sequence[Node]

_LONGEST_BLOCK = 2000
_FEWEST_SPARED = 6


class Repeat(NamedTuple):
    """`copies` follow `first`, and have the same kinds of nodes, connected in the same way."""

    first: Block
    copies: list[Block]

    @property
    def spared(self) -> int:
        return len(self.first) * len(self.copies)


def find_repeats(nodes: Sequence[Node], kind: Callable[[Node], Hashable]) -> list[Repeat]:
    """`nodes` are in topological order, and no two of the repeats share one.

    A file may list one layer after another or interleave them, so a walk back from the ends is
    tried as well.
    """
    numbers: dict[Hashable, int] = {}
    kinds = {node: numbers.setdefault(kind(node), len(numbers)) for node in nodes}
    found = (
        list(_repeats(order, np.array([kinds[node] for node in order])))
        for order in (nodes, _depth_first(nodes))
    )
    return max(found, key=lambda repeats: sum(r.spared for r in repeats) - len(repeats))


def _depth_first(nodes: Sequence[Node]) -> list[Node]:
    """Each node comes right after what it needs, the longest chain of that first."""
    depths: dict[Node, int] = {}
    for node in nodes:
        depths[node] = 1 + max((depths.get(p, 0) for p in _producers(node)), default=0)
    order: dict[Node, None] = {}
    pending = sorted(nodes, key=depths.__getitem__)
    while pending:
        needed = [p for p in _producers(pending[-1]) if p in depths and p not in order]
        if needed:
            pending.append(max(needed, key=depths.__getitem__))
        else:
            order.setdefault(pending.pop())
    return list(order)


def _producers(node: Node) -> Iterator[Node]:
    return (value.producer for value in present(node.inputs) if value.producer)


def _repeats(nodes: Sequence[Node], kinds: Array) -> Iterator[Repeat]:
    """Takes the repeats that spare most first."""
    is_free = np.ones(len(nodes), bool)
    for start, length, period in sorted(_runs(kinds), key=_promise, reverse=True):
        for low, high in _stretches(is_free[start : start + length]):
            repeat = _aligned(nodes[start + low : start + high], period)
            if repeat and repeat.spared >= _FEWEST_SPARED:
                first = nodes.index(repeat.first[0], start)
                is_free[first : first + period + repeat.spared] = False
                yield repeat


def _promise(run: tuple[int, int, int]) -> int:
    _, length, period = run
    return (length // period - 1) * period


def _runs(kinds: Array) -> Iterator[tuple[int, int, int]]:
    """The start, length and period of each stretch of at least two periods."""
    for period in range(1, min(len(kinds) // 2, _LONGEST_BLOCK) + 1):
        same = kinds[:-period] == kinds[period:]
        for low, high in _stretches(same, max(period, _FEWEST_SPARED)):
            yield low, high - low + period, period


def _stretches(flags: Array, shortest: int = 1) -> list[list[int]]:
    ends = np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)
    found: list[list[int]] = ends[ends[:, 1] - ends[:, 0] >= shortest].tolist()
    return found


def _aligned(nodes: Sequence[Node], period: int) -> Repeat | None:
    """Where there are nodes to spare, a block ends at the fewest values."""
    count = len(nodes) // period
    if count < 2:
        return None
    starts = range(len(nodes) % period, -1, -1)
    start = min(starts, key=lambda at: len(_leaving(nodes[at:][:period])))
    blocks = [nodes[start + i * period :][:period] for i in range(count)]
    alike: list[list[Block]] = []
    for block in blocks:
        if not alike or _wiring(alike[-1][0]) != _wiring(block):
            alike.append([])
        alike[-1].append(block)
    first, *copies = max(alike, key=len)
    return Repeat(first, copies)


def _leaving(nodes: Iterable[Node]) -> list[Value]:
    """The values that these nodes make for others."""
    inside = dict.fromkeys(nodes)
    made = (value for node in inside for value in present(node.outputs))
    return [v for v in made if v.is_output or any(r not in inside for r in v.readers)]


def _wiring(block: Block) -> list[list[tuple[int, int] | None]]:
    places = {v: (i, j) for i, node in enumerate(block) for j, v in enumerate(node.outputs) if v}
    return [[places.get(value) for value in present(node.inputs)] for node in block]
