"""Which backend runs a node: the session's order of preference, and its pins."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from bevel.backends import Backend, Interpreter
from bevel.errors import BevelError, Unsupported, near_matches, printable, quoted
from bevel.graph import Graph, Node, Origin, node_ids, present, scopes, walk

_MOST_LISTED = 40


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
        self._pinned: dict[Origin, Backend] = {}

    def resolve_pins(self, graph: Graph) -> None:
        """Finds the nodes that the pins mean. A pin on an If or Loop covers its bodies.

        Where two mean one node, the later pin holds.
        """
        for key, backend in self.pins.items():
            meant = _meant(key, graph)
            if not meant:
                names = (name for node in walk(graph) for name in _names(node))
                raise BevelError(
                    f"the pin {quoted(key)} is no node's id, name or operator type"
                    + near_matches(str(key), names)
                )
            inner = [n for node in meant for body in node.subgraphs for n in walk(body)]
            self._pinned.update((node.origins[0], backend) for node in (*meant, *inner))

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

    def infer(self, node: Node) -> bool:
        """Types the outputs of an operator that Bevel has no rule for, if a backend can."""
        for backend in self.candidates(node):
            types = backend.output_types(node) if hasattr(backend, "output_types") else None
            if types is not None:
                for value, type in zip(present(node.outputs), types, strict=True):
                    value.type = type
                return True
        return False

    def place(self, node: Node, *, typed: bool = True) -> Placement:
        """Without `typed`, only running the node will give the types of its outputs."""
        declined: list[tuple[str, str]] = []
        pinned = self.pin(node) is not None
        for backend in self.candidates(node):
            reason = _declines(backend, node, typed)
            if reason is None:
                return Placement(node, backend, tuple(declined), pinned)
            declined.append((f"{backend.name} (pinned)" if pinned else backend.name, reason))
        return Placement(node, None, tuple(declined), pinned)


def refusal(placements: Sequence[Placement]) -> Unsupported:
    first: dict[tuple[str, str], list[Node]] = {}
    for placement in placements:
        first.setdefault((placement.node.op, placement.reason), []).append(placement.node)
    lines = [
        f"{nodes[0]}{f' and {len(nodes) - 1} more' if len(nodes) > 1 else ''}: {reason}"
        for (_, reason), nodes in list(first.items())[:_MOST_LISTED]
    ]
    separator = "\n  " if len(lines) > 1 else " "
    message = separator.join(["no listed backend can run", *lines])
    if any(map(_is_for_onnxruntime, placements)):
        message += "\nfor com.microsoft operators, add 'onnxruntime' to the backends"
    return Unsupported(message)


def give_origins(graph: Graph) -> None:
    """Lets pins and plans name the nodes that were added by hand as they do a file's."""
    for scope, body in scopes(graph):
        for node, number in node_ids(body).items():
            name = node.name or next((value.name for value in present(node.outputs)), "")
            node.origins = node.origins or (Origin(number, name, node.op, scope),)


def _is_for_onnxruntime(placement: Placement) -> bool:
    was_asked = any(name.startswith("onnxruntime") for name, _ in placement.declined)
    return placement.node.domain == "com.microsoft" and not was_asked


def _declines(backend: Backend, node: Node, typed: bool) -> str | None:
    if typed or isinstance(backend, Interpreter):
        return backend.declines(node)
    return "it has no kernel for this operator on these types"


def _meant(key: int | str, graph: Graph) -> list[Node]:
    """Ids count in the top graph alone; names and operator types reach into bodies."""
    from bevel.passes.select.naming import is_ids, parse_ids

    if is_ids(key):
        ids = set(parse_ids(str(key), 1 + max((n.origins[0].id for n in graph), default=-1)))
        return [node for node in graph if node.origins[0].id in ids]
    return [node for node in walk(graph) if _is_called(node, str(key))]


def _is_called(node: Node, key: str) -> bool:
    """Operator types match whole, so that a glob meant for names takes in no others."""
    op, op_type, *names = _names(node)
    return key in (op, op_type, *names) or any(name and fnmatchcase(name, key) for name in names)


def _names(node: Node) -> list[str]:
    origin = node.origins[0]
    outputs = (value.name for value in present(node.outputs))
    return [origin.op, origin.op.rpartition(".")[2], origin.name, *outputs]
