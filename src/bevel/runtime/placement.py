"""Which backend runs a node: the session's order of preference, and its pins."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from bevel.backends import Backend, Interpreter
from bevel.errors import BevelError, printable, quoted
from bevel.graph import Graph, Node, Origin, present

Pins = Mapping[int | str, str]

_IDS = re.compile(r"\s*\d+\s*(-\s*\d+\s*)?(,\s*\d+\s*(-\s*\d+\s*)?)*")
_MOST_LISTED = 40


class Unsupported(BevelError):
    """Nodes that no backend takes. No other feed would mend that."""

    def __init__(self, placements: Sequence[Placement]) -> None:
        first: dict[tuple[str, str], list[Node]] = {}
        for placement in placements:
            first.setdefault((placement.node.op, placement.reason), []).append(placement.node)
        lines = [
            f"{nodes[0]}{f' and {len(nodes) - 1} more' if len(nodes) > 1 else ''}: {reason}"
            for (_, reason), nodes in list(first.items())[:_MOST_LISTED]
        ]
        separator = "\n  " if len(lines) > 1 else " "
        super().__init__(separator.join(["no listed backend can run", *lines]))


class Placement(NamedTuple):
    """Where a node runs, and why each backend that would have been preferred does not run it."""

    node: Node
    backend: Backend | None
    declined: tuple[tuple[str, str], ...] = ()
    pinned: bool = False

    @property
    def reason(self) -> str:
        return printable("; ".join(f"{name}: {why}" for name, why in self.declined))


class Placer:
    def __init__(self, backends: Sequence[Backend], pins: Mapping[int | str, Backend]) -> None:
        self.backends = tuple(backends)
        self.pins = dict(pins)
        self._pinned: dict[Origin | str, Backend] = {}

    def resolve_pins(self, graph: Graph) -> None:
        """Finds the nodes that the pins mean. Where two mean one node, the later pin holds."""
        nodes = list(_all_nodes(graph)) if self.pins else []
        for key, backend in self.pins.items():
            meant = [node for node in nodes if _means(key, node)]
            if not meant:
                raise BevelError(f"the pin {quoted(key)} is no node's id, name or operator type")
            self._pinned.update((node.origins[0], backend) for node in meant)

    def pin(self, node: Node) -> Backend | None:
        return next((self._pinned[o] for o in node.origins if o in self._pinned), None)

    def candidates(self, node: Node) -> Sequence[Backend]:
        pinned = self.pin(node)
        return self.backends if pinned is None else (pinned,)

    def wants_lowering(self, node: Node, *, typed: bool) -> bool:
        """False if the node would go, as it is, to a backend that reads the file's operators."""
        for backend in self.candidates(node):
            if getattr(backend, "lowered", False):
                return True
            if _declines(backend, node, typed) is None:
                return False
        return True

    def place(self, node: Node, *, typed: bool = True) -> Placement:
        """Without `typed`, only running the node will give the types of its outputs."""
        declined = []
        pinned = self.pin(node) is not None
        for backend in self.candidates(node):
            reason = _declines(backend, node, typed)
            if reason is None:
                return Placement(node, backend, tuple(declined), pinned)
            declined.append((f"{backend.name} (pinned)" if pinned else backend.name, reason))
        return Placement(node, None, tuple(declined), pinned)


def give_origins(graph: Graph, scope: str = "") -> None:
    """Lets pins and plans name the nodes that were added by hand as they do a file's."""
    for position, node in enumerate(graph):
        if not node.origins:
            name = node.name or next((value.name for value in present(node.outputs)), "")
            node.origins = (Origin(position, name, node.op, scope),)
        for index, body in enumerate(node.subgraphs):
            give_origins(body, f"{scope}{node.origins[0].name}/{index}/")


def _declines(backend: Backend, node: Node, typed: bool) -> str | None:
    if typed or isinstance(backend, Interpreter):
        return backend.declines(node)
    return "it has no kernel for this operator on these types"


def _all_nodes(graph: Graph) -> Iterator[Node]:
    for node in graph:
        yield node
        for body in node.subgraphs:
            yield from _all_nodes(body)


def _means(key: int | str, node: Node) -> bool:
    origin = node.origins[0]
    if isinstance(key, int) or _IDS.fullmatch(key):
        ranges = [[int(end) for end in part.split("-")] for part in str(key).split(",")]
        return not origin.scope and any(ends[0] <= origin.id <= ends[-1] for ends in ranges)
    names = [origin.name, *(value.name for value in present(node.outputs))]
    return key in (origin.op, origin.op.rpartition(".")[2], *names) or any(
        name and fnmatchcase(name, key) for name in names
    )
