"""Typing a copy of a program's graph under guards, as far as can be without running it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bevel.compiler.placement import Placer
from bevel.compiler.specialize.appending import stack_appended
from bevel.compiler.specialize.inputs import Inputs, checkpoint
from bevel.compiler.specialize.scans import scan_to_loop
from bevel.compiler.specialize.sequence_maps import sequence_map_to_loop
from bevel.compiler.specialize.sequences import (
    MAKERS,
    READERS,
    Stacks,
    capture_stacks,
    is_made_here,
    read_stacks,
)
from bevel.compiler.specialize.splits import prepare_split
from bevel.compiler.specialize.static_control import (
    NotStatic,
    has_known_length,
    may_run_natively,
    static_if,
    static_loop,
    typed_loop_body,
)
from bevel.compiler.specialize.trip_slices import follows_counter, slice_as_gather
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
from bevel.ops.protos import dtype_to_code
from bevel.ops.registry import NoRule
from bevel.passes.fold import fold_node
from bevel.passes.inline import inline_branch
from bevel.passes.lower import lower_node
from bevel.passes.lower.half import would_round_early
from bevel.passes.rewrite import Patch, Replacement
from bevel.program.signature import Spec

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
        self._owner: Node | None = None
        self._late: set[Value] = set()
        self._seen: set[Node] = set()

    def nested(self, body: Graph, owner: Node) -> Specialization:
        """For a body that runs natively, where a node that cannot be typed is `NotStatic`."""
        inner = Specialization(body, self.placer, self.inputs, self)
        inner._owner = owner
        return inner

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
            if _changes_nothing(node) and self.placer.pin(node) is None:
                return _bypass(node)
            late = self._late.intersection(node.inputs)
            if all(map(is_made_here, late)) and may_run_natively(node, self):
                return self._try_natively(node, self._without_sequences, self.blocked)
            return self._set_aside(node, self.blocked)
        try:
            if node.op == "If":
                return self._branch(node)
            if node.op == "Scan":
                return scan_to_loop(node)
            if node.op == "SequenceMap":
                return sequence_map_to_loop(node)
            if node.op == "Loop":
                return self._try_natively(node, self._static_loop, self.hosted)
            if node.op == "bevel.Deferred":
                from bevel.passes.tflite import resume

                return resume(node)
            if node.op == "Split":
                prepare_split(node)
            typed = self._infer(node)
        except UnknownContents as need:
            if self.inputs.read(need.value):
                return self._visit(node)
            if (gathers := self._moving_slice(node)) is not None:
                return gathers
            computed = need.value.producer is not None and need.value.graph is self.graph
            return self._set_aside(node, self.blocked if computed else self.hosted, need.value)
        if node.op == "Identity" and self.placer.pin(node) is None:
            return _bypass(node)
        if typed and self._fold(node):
            return ()
        if (lowered := self._lower(node, typed)) is not None:
            return lowered
        return () if typed else self._set_aside(node, self.hosted)

    def _fold(self, node: Node) -> bool:
        """Whether a typed node is left with nothing to run."""
        if would_round_early(node) and self.placer.wants_lowering(node, typed=True):
            return False
        return fold_node(node) or all(value.known is not None for value in present(node.outputs))

    def _infer(self, node: Node) -> bool:
        """Whether the node is one of tensors whose sizes all follow from the bound symbols."""
        for value in present(node.outputs):
            value.type, value.known = TensorType(), None
        try:
            infer_node(node)
        except NoRule:
            if not self.placer.infer(node):
                return False
        except UnknownType:
            return False
        values = present((*node.inputs, *node.outputs))
        if not all(v.type.is_complete and v.dtype != object for v in values):
            return False
        return all(symbols_of(value.shape) <= self.bound for value in present(node.outputs))

    def _lower(self, node: Node, typed: bool) -> list[Node] | None:
        if not all(v.type.is_complete and v.dtype != object for v in present(node.inputs)):
            return None
        return lower_node(node) if self.placer.wants_lowering(node, typed=typed) else None

    def _set_aside(self, node: Node, among: set[Node], needed: Value | None = None) -> tuple[()]:
        # A sequence stands in the way only if a reader cannot do without it.
        if self._owner is not None and node.op not in MAKERS:
            raise NotStatic(needed)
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
                return self._try_natively(node, lambda _: static_if(node, self), self.blocked)
        condition = self.facts.resolve(not_equal(flag.contents.item(), 0))
        taken = self.facts.choose(condition)
        if isinstance(condition, Expr):
            self.branches.append(condition if taken else 1 - condition)
        return inline_branch(node, taken)

    def _without_sequences(self, node: Node) -> list[Node] | None:
        if node.op == "SequenceMap":
            return sequence_map_to_loop(node)
        if node.op in READERS:
            return self._restacked(node, read_stacks)
        made = self._restacked(node, capture_stacks)
        return self._appending_loop(node) if made is None and node.op == "Loop" else made

    def _appending_loop(self, node: Node) -> list[Node] | None:
        return self._restacked(node, lambda stacks: stack_appended(stacks, self))

    def _restacked(self, node: Node, build: Callable[[Stacks], Replacement]) -> list[Node] | None:
        patch, results = Patch(node), None
        try:
            results = build(Stacks(patch, self._late))
        finally:
            if results is None:
                patch.discard()
        if results is None:
            return None
        patch.replace_outputs(results)
        return patch.commit(sweep=False)

    def _static_loop(self, node: Node) -> list[Node] | None:
        if (made := self._appending_loop(node)) is not None:
            return made
        body = typed_loop_body(node, self)
        if has_known_length(node, body):
            return static_loop(node, body)
        self.typed_bodies[node] = body
        return None

    def _try_natively(
        self, node: Node, replace: Callable[[Node], list[Node] | None], otherwise: set[Node]
    ) -> Sequence[Node]:
        """A fault in a body counts only if a run meets it, so one here only sets the node aside."""
        restore_facts, branch_count = checkpoint(self.facts), len(self.branches)
        needed = None
        try:
            if (made := replace(node)) is not None:
                return made
        except (BevelError, NotStatic, Undecided, UnknownType) as obstacle:
            restore_facts()
            del self.branches[branch_count:]
            needed = obstacle.needed if isinstance(obstacle, NotStatic) else None
        if needed is not None and self.inputs.read(needed):
            return self._visit(node)
        return self._set_aside(node, otherwise, needed)

    def _moving_slice(self, node: Node) -> list[Node] | None:
        limit = self._owner.input(0) if self._owner and self._owner.op == "Loop" else None
        if limit is None or not follows_counter(node, self.graph.inputs[0]):
            return None
        if limit.known is None:
            raise NotStatic(limit)
        return slice_as_gather(node, self.graph.inputs[0], limit.known.item())


def _changes_nothing(node: Node) -> bool:
    """Converters end a classifier with these, which would cost its labels a segment."""
    if len(node.inputs) != 1 or len(node.outputs) != 1 or None in (*node.inputs, *node.outputs):
        return False
    is_text = present(node.inputs)[0].type.dtype == object
    to_text = node.op == "Cast" and node.attributes.get("to") == dtype_to_code(np.dtype(object))
    return node.op == "Identity" or (is_text and to_text)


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
