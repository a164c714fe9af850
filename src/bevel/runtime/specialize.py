"""Typing a copy of a program's graph under guards, as far as can be without running it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from bevel.dims import (
    Expr,
    Facts,
    Sizes,
    Undecided,
    not_equal,
    symbols_of,
)
from bevel.errors import BevelError
from bevel.graph import (
    Graph,
    Node,
    TensorType,
    UnknownContents,
    UnknownType,
    Value,
    present,
)
from bevel.ops import infer_node
from bevel.ops.registry import NoRule
from bevel.passes.fold import fold_node
from bevel.passes.inline import inline_branch
from bevel.passes.lower import lower_node
from bevel.runtime.inputs import Inputs, checkpoint
from bevel.runtime.placement import Placer
from bevel.runtime.scans import scan_to_loop
from bevel.runtime.signature import Spec
from bevel.runtime.static_control import (
    NotStatic,
    has_known_length,
    static_if,
    static_loop,
    typed_loop_body,
)

# Each branch on an input's elements doubles the variants, so only this many are decided so.
_MOST_DATA_BRANCHES = 3


class Specialization:
    """Walks `graph` in order, changing it. Its nodes end up typed, in `hosted`, or in `blocked`.

    Hosted nodes have typed inputs, and outputs whose types only running gives. Blocked nodes wait
    for elements or types that this walk cannot have, and are left as they were.
    """

    def __init__(
        self, graph: Graph, placer: Placer, inputs: Inputs, outer: Specialization | None = None
    ) -> None:
        self.graph = graph
        self.facts = graph.facts = inputs.facts
        self.placer = placer
        self.inputs = inputs
        self.bound = inputs.bound
        self.hosted: set[Node] = set()
        self.blocked: set[Node] = set()
        self.typed_bodies: dict[Node, Graph] = {}
        self.branches: list[Any] = outer.branches if outer else []
        self._is_nested = outer is not None
        self._late: set[Value] = set()
        self._seen: set[Node] = set()

    def nested(self, body: Graph) -> Specialization:
        """For a body that runs natively, where a node that cannot be typed is `NotStatic`."""
        return Specialization(body, self.placer, self.inputs, self)

    def walk(self) -> None:
        # Replacing a graph output can add an Identity, which a second round finds.
        while pending := [node for node in self.graph if node not in self._seen][::-1]:
            while pending:
                node = pending.pop()
                if node in self.graph and node not in self._seen:
                    self._seen.add(node)
                    try:
                        pending += reversed(self._visit(node))
                    except BevelError as error:
                        raise self.inputs.blamed(node, error) from None

    def _visit(self, node: Node) -> Sequence[Node]:
        """Settles one node, and gives any that have taken its place."""
        if not self._late.isdisjoint(node.inputs):
            return self._set_aside(node, self.blocked)
        try:
            if node.op == "If":
                return self._branch(node)
            if node.op == "Scan":
                return scan_to_loop(node)
            if node.op == "Loop":
                return self._loop(node)
            typed = self._infer(node)
        except UnknownContents as need:
            if self.inputs.read(need.value):
                return self._visit(node)
            computed = need.value.producer is not None and need.value.graph is self.graph
            return self._set_aside(node, self.blocked if computed else self.hosted)
        if node.op == "Identity" and self.placer.pin(node) is None:
            return _bypass(node)
        if typed and (fold_node(node) or all(v.known is not None for v in present(node.outputs))):
            return ()
        if (lowered := self._lower(node, typed)) is not None:
            return lowered
        return () if typed else self._set_aside(node, self.hosted)

    def _infer(self, node: Node) -> bool:
        """Whether the node is one of tensors whose sizes all follow from the bound symbols."""
        for value in present(node.outputs):
            value.type, value.known = TensorType(), None
        try:
            infer_node(node)
        except (NoRule, UnknownType):
            return False
        values = present((*node.inputs, *node.outputs))
        if not all(v.type.is_complete and v.dtype != object for v in values):
            return False
        return all(symbols_of(value.shape) <= self.bound for value in present(node.outputs))

    def _lower(self, node: Node, typed: bool) -> list[Node] | None:
        if not all(v.type.is_complete and v.dtype != object for v in present(node.inputs)):
            return None
        return lower_node(node) if self.placer.wants_lowering(node, typed=typed) else None

    def _set_aside(self, node: Node, among: set[Node]) -> tuple[()]:
        if self._is_nested:
            raise NotStatic
        among.add(node)
        for value in present(node.outputs):
            self._late.add(value)
            value.known = None
            if among is self.blocked or node.subgraphs:
                value.type = TensorType()
            elif value.type.shape is not None:
                value.type = value.type.with_shape(
                    dim if symbols_of([dim]) <= self.bound else self.inputs.new_symbol(value, axis)
                    for axis, dim in enumerate(value.type.shape)
                )
        return ()

    def _branch(self, node: Node) -> Sequence[Node]:
        flag = node.input(0)
        if flag is None or flag.type.dtype != bool or not flag.type.is_complete:
            raise BevelError(f"{node}: its condition must be one boolean")
        self.facts.same(flag.size, 1, "{}: its condition must be one boolean", node)
        if flag.known is None:
            may_read = sum(map(self.inputs.is_read, self.branches)) < _MOST_DATA_BRANCHES
            if not (may_read and self.inputs.read(flag)):
                with self._attempt():
                    return static_if(node, self)
                return self._set_aside(node, self.blocked)
        condition = self.facts.resolve(not_equal(flag.contents.item(), 0))
        taken = self.facts.choose(condition)
        if isinstance(condition, Expr):
            self.branches.append(condition if taken else 1 - condition)
        return inline_branch(node, taken)

    def _loop(self, node: Node) -> Sequence[Node]:
        with self._attempt():
            body = typed_loop_body(node, self)
            if has_known_length(node, body):
                return static_loop(node, body)
            self.typed_bodies[node] = body
        return self._set_aside(node, self.hosted)

    @contextmanager
    def _attempt(self) -> Iterator[None]:
        """Takes back what was assumed of a body that cannot be typed ahead of running it.

        A fault in a body counts only if a run meets it.
        """
        restore_facts, branch_count = checkpoint(self.facts), len(self.branches)
        try:
            yield
        except (BevelError, NotStatic, Undecided, UnknownType):
            restore_facts()
            del self.branches[branch_count:]


def _bypass(identity: Node) -> tuple[()]:
    """A variant's results are positions, so they need no value of their own to carry a name."""
    graph, (source,), result = identity.graph, present(identity.inputs), identity.output
    for reader, port in list(result.uses):
        graph.set_input(reader, port, source)
    if result.is_output:
        graph.set_outputs([source if v is result else v for v in graph.outputs], graph.output_ids)
    graph.erase(identity)
    return ()


def specialize(
    graph: Graph,
    placer: Placer,
    specs: Sequence[Spec | None],
    inherited: dict[str, Any | None],
    choices: list[bool],
) -> Specialization:
    """`choices` settles the branches that the arguments leave open, and grows to cover them all."""
    hints: Sizes = {name: size for name, size in inherited.items() if size is not None}
    facts = graph.facts = Facts(hints, choices=choices)
    specialization = Specialization(graph, placer, Inputs(graph, inherited))
    try:
        specialization.inputs.assign_types(specs)
        specialization.walk()
    except BevelError as error:
        has_guessed = not symbols_of(facts.guards) <= facts.hints.keys()
        if has_guessed and not _is_whole(specs, inherited):
            raise Undecided(error) from None
        raise
    finally:
        choices[:] = facts.choices
    return specialization


def _is_whole(specs: Sequence[Spec | None], inherited: dict[str, Any | None]) -> bool:
    """Whether these are the arguments of a real run."""
    described = all(spec is None or spec.contents is not None for spec in specs)
    return described and None not in inherited.values()
