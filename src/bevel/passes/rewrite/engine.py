"""Applying rewrites to a graph until none fits."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from bevel.graph import Array, Graph, Node, Value, present
from bevel.ops.registry import UNINFERRED, Disallowed
from bevel.passes.rewrite.patch import Patch, needs_own_node
from bevel.passes.rewrite.patterns import Bindings, Op, Pattern

_log = logging.getLogger("bevel.rewrite")


class Match(Patch):
    """One place where a pattern fits. `node` makes the value that the whole pattern stands for."""

    def __init__(self, node: Node, bindings: Bindings) -> None:
        super().__init__(node)
        self._bindings = bindings

    def __getitem__(self, pattern: Pattern) -> Value:
        return self._bindings[pattern]

    def __contains__(self, pattern: Pattern) -> bool:
        return pattern in self._bindings

    def get(self, pattern: Pattern) -> Value | None:
        """None for a pattern in an alternative that was not taken."""
        return self._bindings.get(pattern)

    def producer(self, pattern: Pattern) -> Node:
        node = self[pattern].producer
        assert node is not None
        return node

    def array(self, pattern: Pattern) -> Array:
        return self[pattern].contents

    @property
    def nodes(self) -> set[Node]:
        return {self.producer(p) for p in self._bindings if isinstance(p, Op)}

    @property
    def is_private(self) -> bool:
        """Whether the matched nodes work for the root alone."""
        inner = self.nodes
        return all(
            not value.is_output and all(reader in inner for reader, _ in value.uses)
            for node in inner - {self.node}
            for value in present(node.outputs)
        )


Build = Callable[[Match], Value | Sequence[Value | None] | str]


@dataclass(frozen=True)
class Rewrite:
    pattern: Pattern
    build: Build
    shared: bool


def rewrite(pattern: Pattern, *, shared: bool = False) -> Callable[[Build], Rewrite]:
    """Makes a rewrite of a function that returns the pattern's replacement, or why it declines.

    A match whose inner values have other readers would compute them twice. It is passed over,
    unless `shared` says that this is worth it. The logger "bevel.rewrite" has the reasons.
    """
    return lambda build: Rewrite(pattern, build, shared)


def apply(
    graph: Graph,
    rewrites: Iterable[Rewrite],
    *,
    accept: Callable[[Match], bool] = lambda match: True,
) -> int:
    """Rewrites until nothing fits, and gives the count. `accept` may veto a finished patch.

    Nodes are visited in order, and again only when something next to them has changed.
    """
    by_root: dict[str, list[Rewrite]] = {}
    for each in rewrites:
        for op in each.pattern.roots:
            by_root.setdefault(op, []).append(each)
    pending = dict.fromkeys(reversed(list(graph)))
    count = 0
    while pending:
        node, _ = pending.popitem()
        if node.op not in by_root or node not in graph or not _is_typed_work(node):
            continue
        match = _first_match(node, by_root[node.op], accept)
        if match is not None:
            count += 1
            readers = [reader for old in match.replaced for reader, _ in old.uses]
            for touched in (*readers, *reversed(match.commit())):
                pending.setdefault(touched)
    graph.drop_dead()
    return count


def _is_typed_work(node: Node) -> bool:
    outputs = present(node.outputs)
    return any(value.known is None for value in outputs) and all(
        value.type.is_complete for value in (*present(node.inputs), *outputs)
    )


def _first_match(
    node: Node, rewrites: Sequence[Rewrite], accept: Callable[[Match], bool]
) -> Match | None:
    for each in rewrites:
        for bindings in each.pattern.bind(node.output, {}):
            match = Match(node, bindings)
            is_worth_it = each.shared or match.is_private
            reason = _build(each, match, accept) if is_worth_it else "a part has other readers"
            if reason is None:
                return match
            _log.debug("%s declines %s: %s", each.build.__name__, node, reason)
    return None


def _build(each: Rewrite, match: Match, accept: Callable[[Match], bool]) -> str | None:
    """Why the rewrite declines, or None once the match holds its replacement."""
    reason: str | None = "it changes nothing, or a type"
    try:
        result = each.build(match)
        if isinstance(result, str):
            return result
        match.replace_outputs(result)
        if _is_progress(match):
            reason = None if accept(match) else "it was vetoed"
    except Disallowed as refusal:
        reason = str(refusal)
    except UNINFERRED:
        reason = "a type or a size is not known"
    finally:
        if reason is not None:
            match.discard()
    return reason


def _is_progress(match: Match) -> bool:
    """Also turns down a patch that changes a type, as a constant of higher rank can make it do."""
    for old, new in match.replaced.items():
        if old is new or (old.dtype, old.rank) != (new.dtype, new.rank):
            return False
        if match.node.op == "Identity" and needs_own_node(old, new):
            return False
    return True
