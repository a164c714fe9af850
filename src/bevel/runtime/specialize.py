"""Typing a copy of a program's graph under guards, as far as can be without running it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from bevel.dims import (
    Dim,
    Expr,
    Facts,
    Sizes,
    Undecided,
    not_equal,
    real_symbol,
    substitute,
    symbol,
    symbols_of,
)
from bevel.errors import BevelError, quoted
from bevel.graph import (
    DType,
    Graph,
    Node,
    TensorType,
    UnknownContents,
    UnknownType,
    Value,
    present,
)
from bevel.ops.registry import UNINFERRED, NoRule, infer_node
from bevel.passes.fold import fold_node
from bevel.passes.inline import inline_branch
from bevel.passes.lower import lower_node
from bevel.runtime.placement import Placer
from bevel.runtime.scans import scan_to_loop
from bevel.runtime.signature import Signature, Spec, elements

# The most elements that become symbols: of an input that a rule reads, and of one further back.
_MOST_READ = 4096
_MOST_TRACED = 16
# Each branch on data doubles the variants, so past this many the rest of the graph is a tail.
_MOST_DATA_BRANCHES = 3


class Specialization:
    """Walks `graph` in order, changing it. Its nodes end up typed, in `hosted`, or in `blocked`.

    Hosted nodes have typed inputs, and outputs whose types only running gives. Blocked nodes wait
    for elements or types that this walk cannot have, and are left as they were.
    """

    def __init__(self, graph: Graph, placer: Placer, facts: Facts, inherited: Iterable[str]):
        self.graph = graph
        self.facts = graph.facts = facts
        self.placer = placer
        self.bound = set(inherited)
        self.hosted: set[Node] = set()
        self.blocked: set[Node] = set()
        self.branches: list[Any] = []
        self._specs: dict[Value, Spec] = {}
        self._types: list[TensorType] = []
        self._axes: dict[str, tuple[int, int]] = {}
        self._reads: dict[int, list[str]] = {}
        self._late: set[Value] = set()
        self._seen: set[Node] = set()
        self._data_branches = 0
        self._clashes: list[tuple[Value, int, Value, int]] = []

    @property
    def signature(self) -> Signature:
        return Signature(self._types, self._axes, self._reads, self.facts.guards)

    def type_inputs(self, specs: Sequence[Spec | None]) -> None:
        """Keeps each declared dim that the arguments bear out, and gives the others new symbols."""
        for index, (value, spec) in enumerate(zip(self.graph.inputs, specs, strict=True)):
            value.data = value.known = None
            if spec is None:
                value.type = TensorType(container=value.type.container or "sequence")
            else:
                self._specs[value] = spec
                shape = tuple(self._input_dim(index, axis) for axis in range(len(spec.shape)))
                value.type = TensorType(spec.dtype, shape)
            self._types.append(value.type)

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
                        raise self._blamed(node, error) from None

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
                return self._set_aside(node, self.hosted)
            typed = self._infer(node)
        except UnknownContents as need:
            if self._read(need.value):
                return self._visit(node)
            computed = need.value.producer is not None and need.value.graph is self.graph
            return self._set_aside(node, self.blocked if computed else self.hosted)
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
        among.add(node)
        for value in present(node.outputs):
            self._late.add(value)
            value.known = None
            if among is self.blocked or node.subgraphs:
                value.type = TensorType()
            elif value.type.shape is not None:
                value.type = value.type.with_shape(
                    dim if symbols_of([dim]) <= self.bound else self._new_symbol(value, axis)
                    for axis, dim in enumerate(value.type.shape)
                )
        return ()

    def _branch(self, node: Node) -> Sequence[Node]:
        flag = node.input(0)
        if flag is None or flag.type.dtype != bool or not flag.type.is_complete:
            raise BevelError(f"{node}: its condition must be one boolean")
        if flag.known is None and self._data_branches >= _MOST_DATA_BRANCHES:
            return self._set_aside(node, self.blocked)
        if flag.contents.size != 1:
            raise BevelError(f"{node}: its condition must be one boolean, not {flag.type}")
        element = flag.contents.item()
        condition = self.facts.resolve(not_equal(element, 0)) if isinstance(element, Expr) else 0
        taken = self.facts.choose(not_equal(element, 0))
        if isinstance(condition, Expr):
            self.branches.append(condition if taken else 1 - condition)
            self._data_branches += any(not condition.symbols.isdisjoint(names)
                                       for names in self._reads.values())  # fmt: skip
        return inline_branch(node, taken)

    def _read(self, needed: Value) -> bool:
        """Makes symbols of the elements of the inputs that `needed` follows from, if that helps."""
        if needed.graph is not self.graph or needed.known is not None:
            return False
        if needed.producer is None:
            spec = self._specs.get(needed)
            if spec is None or spec.dtype.kind not in "biuf":
                return False
            for dim in needed.shape:
                self.facts.concrete(dim)
            return self._make_symbols(needed, _MOST_READ)
        sources, nodes = _unknown_ancestry(needed)
        if not all(self._is_traceable(source, needed) for source in sources):
            return False
        facts, reads = self.facts.copy(), dict(self._reads)
        made = [value for node in nodes for value in present(node.outputs)]
        before = [(value, value.type, value.known) for value in (*sources, *made)]
        try:
            for source in sources:
                self._make_symbols(source, _MOST_TRACED)
            for node in nodes:
                infer_node(node)
        except UNINFERRED:
            needed.known = None
        if needed.known is None:
            vars(self.facts).update(vars(facts))
            self._reads = reads
            for value, type, known in before:
                value.type, value.known = type, known
        return needed.known is not None

    def _is_traceable(self, source: Value, needed: Value) -> bool:
        """Floats that decide a branch or a size are data: a new binding each run would be slow."""
        kinds = "biuf" if needed.dtype.kind == "f" else "biu"
        if source not in self._specs or source.dtype.kind not in kinds:
            return False
        size = self.facts.resolve(source.size)
        return not isinstance(size, Expr) and size <= _MOST_TRACED

    def _make_symbols(self, value: Value, most: int) -> bool:
        shape = tuple(map(self.facts.concrete, value.shape))
        if np.prod(shape, dtype=object) > most:
            return False
        known = np.empty(shape, object)
        names = [self._unused(f"{value.name}<{i}>") for i in range(known.size)]
        known.flat = [_element_symbol(name, value.dtype) for name in names]
        value.type = value.type.with_shape(shape)
        value.known = known if known.size else np.empty(shape, value.dtype)
        self.bound.update(names)
        self._reads[self.graph.inputs.index(value)] = names
        if (contents := self._specs[value].contents) is not None:
            self.facts.hints.update(zip(names, elements(contents), strict=True))
        return True

    def _input_dim(self, index: int, axis: int) -> Dim:
        value = self.graph.inputs[index]
        declared, shape = value.type.shape, self._specs[value].shape
        dim = declared[axis] if declared is not None and len(declared) == len(shape) else None
        if dim is not None and symbols_of([dim]) <= self.bound:
            expected = substitute(dim, self.facts.hints)
            if shape[axis] is None or expected == shape[axis]:
                return dim
            if isinstance(dim, Expr) and dim.op == "symbol" and dim.args[0] in self._axes:
                other, other_axis = self._axes[dim.args[0]]
                self._clashes.append((self.graph.inputs[other], other_axis, value, axis))
            dim = None
        if not isinstance(dim, Expr) or dim.op != "symbol":
            dim = self._new_symbol(value, axis)
        name = dim.args[0]
        self.bound.add(name)
        self._axes[name] = index, axis
        if shape[axis] is not None:
            self.facts.hints[name] = shape[axis]
        return dim

    def _new_symbol(self, value: Value, axis: int) -> Expr:
        return symbol(self._unused(f"{value.name}[{axis}]"))

    def _unused(self, name: str) -> str:
        while name in self.bound:
            name += "'"
        return name

    def _blamed(self, node: Node, error: BevelError) -> BevelError:
        """Names the inputs behind a misfit, where they break a promise of the file."""
        behind = _ancestry(node) if self._clashes and node in self.graph else set()
        for first, first_axis, second, axis in self._clashes:
            if first in behind and second in behind:
                place = f"dim {axis}" if axis == first_axis else f"dims {first_axis} and {axis}"
                one, other = (f"{quoted(v.name)} {self._specs[v].shape}" for v in (first, second))
                return BevelError(
                    f"inputs {one} and {other} disagree in {place}; they meet at {error}"
                )
        return error


def specialize(
    graph: Graph,
    placer: Placer,
    specs: Sequence[Spec | None],
    inherited: dict[str, Any | None],
    choices: list[bool],
) -> Specialization:
    """`choices` settles the branches that the arguments leave open, and grows to cover them all."""
    hints: Sizes = {name: size for name, size in inherited.items() if size is not None}
    facts = Facts(hints, choices=choices)
    specialization = Specialization(graph, placer, facts, inherited)
    try:
        specialization.type_inputs(specs)
        specialization.walk()
    except BevelError as error:
        if facts.guards and not _is_whole(specs, inherited):
            raise Undecided(error) from None
        raise
    finally:
        choices[:] = facts.choices
    return specialization


def _is_whole(specs: Sequence[Spec | None], inherited: dict[str, Any | None]) -> bool:
    """Whether these are the arguments of a real run."""
    described = all(spec is None or spec.contents is not None for spec in specs)
    return described and None not in inherited.values()


def _element_symbol(name: str, dtype: DType) -> Expr:
    if dtype.kind == "f":
        return real_symbol(name)
    if dtype.kind == "b":
        return symbol(name, 0, 1)
    return symbol(name, np.iinfo(dtype).min, np.iinfo(dtype).max)


def _unknown_ancestry(value: Value) -> tuple[list[Value], list[Node]]:
    """The inputs with unknown elements that `value` follows from, and the nodes on the way."""
    values = [value]
    seen = {value}
    for current in values:
        for source in present(current.producer.inputs) if current.producer else ():
            if source.known is None and source not in seen:
                seen.add(source)
                values.append(source)
    nodes = [node for node in value.graph if not seen.isdisjoint(node.outputs)]
    return [v for v in values if v.producer is None], nodes


def _ancestry(node: Node) -> set[Value]:
    behind = set(present(node.inputs))
    for earlier in reversed(list(node.graph)):
        if not behind.isdisjoint(earlier.outputs):
            behind.update(present(earlier.inputs))
    return behind
