"""The symbols of one variant: those for its inputs' dims, and for the elements that it reads."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from bevel.dims import (
    Dim,
    Expr,
    Facts,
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
    Value,
    present,
)
from bevel.ops import infer_node
from bevel.ops.registry import UNINFERRED
from bevel.program.signature import Signature, Spec, elements

# The most elements that become symbols: of an input that a rule reads, and of one further back.
_MOST_READ = 4096
_MOST_TRACED = 16


class Inputs:
    """`bound` names every symbol that a run will have a value for."""

    def __init__(self, graph: Graph, inherited: Iterable[str]) -> None:
        self.graph = graph
        self.facts = graph.facts
        self.bound = set(inherited)
        self._specs: dict[Value, Spec] = {}
        self._types: list[TensorType] = []
        self._axes: dict[str, tuple[int, int]] = {}
        self._reads: dict[int, list[str]] = {}
        self._clashes: list[tuple[Value, int, Value, int]] = []

    @property
    def signature(self) -> Signature:
        return Signature(self._types, self._axes, self._reads, self.facts.guards)

    def is_read(self, dim: Expr) -> bool:
        """Whether a dim depends on the elements of an input."""
        return any(not dim.symbols.isdisjoint(names) for names in self._reads.values())

    def assign_types(self, specs: Sequence[Spec | None]) -> None:
        """Keeps each declared dim that the arguments bear out, and gives the others new symbols."""
        for index, (value, spec) in enumerate(zip(self.graph.inputs, specs, strict=True)):
            value.data = value.known = None
            if spec is None:
                value.type = TensorType(
                    value.type.dtype, container=value.type.container or "sequence"
                )
            else:
                self._specs[value] = spec
                shape = tuple(self._input_dim(index, axis) for axis in range(len(spec.shape)))
                value.type = TensorType(spec.dtype, shape)
            self._types.append(value.type)

    def read(self, needed: Value) -> bool:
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
        sources, nodes = unknown_ancestry(needed)
        if not all(self._is_traceable(source, needed) for source in sources):
            return False
        restore_facts, reads = checkpoint(self.facts), dict(self._reads)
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
            restore_facts()
            self._reads = reads
            for value, type, known in before:
                value.type, value.known = type, known
        return needed.known is not None

    def new_symbol(self, value: Value, axis: int) -> Expr:
        return symbol(self._unused(f"{value.name}[{axis}]"))

    def blamed(self, node: Node, error: BevelError) -> BevelError:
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
        known.flat[:] = [_element_symbol(name, value.dtype) for name in names]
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
            dim = self.new_symbol(value, axis)
        name = dim.args[0]
        self.bound.add(name)
        self._axes[name] = index, axis
        if shape[axis] is not None:
            self.facts.hints[name] = shape[axis]
        return dim

    def _unused(self, name: str) -> str:
        while name in self.bound:
            name += "'"
        return name


def checkpoint(facts: Facts) -> Callable[[], None]:
    """Gives a function that takes back whatever the facts assume from now on."""
    return partial(vars(facts).update, vars(facts.copy()))


def _element_symbol(name: str, dtype: DType) -> Expr:
    if dtype.kind == "f":
        return real_symbol(name)
    if dtype.kind == "b":
        return symbol(name, 0, 1)
    return symbol(name, np.iinfo(dtype).min, np.iinfo(dtype).max)


def unknown_ancestry(value: Value) -> tuple[list[Value], list[Node]]:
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
