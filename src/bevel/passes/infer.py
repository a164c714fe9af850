"""Inferring the types of a whole graph, and of the graphs inside it."""

from collections import Counter
from collections.abc import Hashable, Iterable
from contextlib import suppress
from functools import partial

import numpy as np

from bevel.dims import Dim, Expr, Facts, symbols_of
from bevel.errors import BevelError
from bevel.graph import Graph, Node, TensorType, Value, extract, present
from bevel.ops import contents, infer_node
from bevel.ops.inference import resolved_type
from bevel.ops.long_tail import onnx_types
from bevel.ops.registry import RULES, UNINFERRED, NoRule
from bevel.ops.traits import having
from bevel.ops.validate import validate
from bevel.passes.control_types import CONTROL_TYPES

# A loop's body is visited until its states settle, which nesting would make exponential.
_MOST_VISITS = 64
# The rule of a division also looks for zeros in a known divisor.
_RECALLED = having("elementwise") - {"Div", "Mod"}


def infer(graph: Graph, facts: Facts | None = None, *, strict: bool = True) -> set[Graph]:
    """Types every value as far as can be told, with a fresh symbol for each size that cannot.

    By default nothing is assumed of a feed but that it is valid and honours the inputs' dim names.
    `Facts()` takes the usual answer to each question instead, as a compiled variant would.
    Unless `strict`, a node that its rule refuses keeps the types that it has.

    Returns the bodies that could not be typed. That is no fault, so long as they never run.
    """
    graph.facts = Facts(exact=True) if facts is None else facts
    graph.facts.avoid(symbols_of(dim for v in graph.inputs for dim in v.type.shape or ()))
    inference = _Inference(graph, strict)
    try:
        inference.visit(graph)
    finally:
        inference.forget_elements(graph)
    return inference.untyped


def canonicalize(graph: Graph) -> None:
    """Respells all types and contents, so that dims known to be equal compare equal."""
    _respell(graph.values.values(), graph.facts)
    for node in graph:
        if node.op == "bevel.ShapeFusion":
            node.attributes["results"] = contents.as_results(present(node.outputs))


def _respell(values: Iterable[Value], facts: Facts) -> None:
    for value in values if facts.guards else ():
        if value.data is None:
            value.type = resolved_type(value.type, facts)
            value.known = contents.resolved(value, facts)


class _Inference:
    """Gives the elements of small integer tensors that come from data names of their own.

    Shapes computed from them can then be told apart or found equal. Those names are taken out of
    the contents at the end, since only running gives them.
    """

    def __init__(self, graph: Graph, strict: bool) -> None:
        self.untyped: set[Graph] = set()
        self._strict = strict
        self._functions = graph.meta.get("functions", {})
        self._declared: dict[Value, TensorType] = {}
        self._visits: Counter[Graph] = Counter()
        self._elements: set[str] = set()
        self._sizes: dict[Dim, Dim] = {}

    def visit(self, graph: Graph) -> None:
        for value in graph.inputs:
            self._name_elements(value)
        made = []
        typed: dict[Hashable, TensorType] = {}
        for node in graph:
            outputs = present(node.outputs)
            for value in outputs:
                value.type, value.known = self._declared.setdefault(value, value.type), None
            try:
                self._infer_or_recall(node, typed)
            except BevelError:
                if self._strict:
                    raise
            for value in outputs:
                self._name_sizes(value)
                self._name_elements(value)
            made += outputs
        _respell(made, graph.facts)

    def forget_elements(self, graph: Graph) -> None:
        if not self._elements:
            return
        for value in graph.values.values():
            is_symbolic = value.known is not None and value.constant is None
            if is_symbolic and not self._elements.isdisjoint(symbols_of(value.contents.flat)):
                value.known = None
        for node in graph:
            for body in node.subgraphs:
                self.forget_elements(body)

    def _infer_or_recall(self, node: Node, typed: dict[Hashable, TensorType]) -> None:
        """Layers repeat, and an element-wise node on data is typed by its inputs' types alone."""
        is_plain = node.op in _RECALLED and not node.attributes and len(node.outputs) == 1
        inputs = present(node.inputs)
        if not is_plain or all(value.known is not None for value in inputs):
            return self._infer(node)
        key, (result,) = (node.op, node.version, *[v and v.type for v in node.inputs]), node.outputs
        if result is not None and (type := typed.get(key)) is not None:
            result.type = type
            return
        self._infer(node)
        if result is not None and all(value.type.is_complete for value in inputs):
            typed[key] = result.type

    def _infer(self, node: Node) -> None:
        facts = node.graph.facts
        try:
            if node.op in CONTROL_TYPES:
                validate(node)
                types = CONTROL_TYPES[node.op](node, partial(self._visit_body, node))
            elif self._is_call(node):
                types = self._call_types(node)
            else:
                self.untyped.update(node.subgraphs if node.attributes else ())
                return infer_node(node)
        except UNINFERRED:
            self.untyped.update(node.subgraphs)
            types = [TensorType()] * len(node.outputs)
            with suppress(NoRule, BevelError):
                types = onnx_types(node, facts.fresh)
        for value, type in zip(node.outputs, types, strict=False):
            if value is not None:
                value.type = _completed(type, value.type, facts)

    def _visit_body(self, node: Node, body: Graph) -> None:
        # What a body requires need not hold outside, where it may never run.
        body.facts = node.graph.facts.copy()
        for inner, outer in zip(body.captures, node.captures, strict=True):
            inner.type, inner.known = outer.type, outer.known
        self._visits[body] += 1
        self.untyped.add(body)
        if self._visits[body] > _MOST_VISITS:
            raise NoRule(node.op)

        self.visit(body)
        self.untyped.remove(body)

    def _is_call(self, node: Node) -> bool:
        """Whether the node is a function of the model's, or may be one of Bevel's lowerings."""
        if node.domain == "com.microsoft":
            return node.op not in RULES
        return bool(self._functions) and (node.op, node.meta.get("overload", "")) in self._functions

    def _call_types(self, call: Node) -> list[TensorType]:
        """Types a call through a copy of what it stands for."""
        from bevel.passes.lower import lower_node

        inputs = list(dict.fromkeys(present(call.inputs)))
        alone = extract(call.graph, [call], inputs, present(call.outputs))
        alone.facts, alone.meta["functions"] = call.graph.facts, self._functions
        if lower_node(next(iter(alone))) is None:
            raise NoRule(call.op)
        self.visit(alone)
        results = iter(alone.outputs)
        return [next(results).type if value else TensorType() for value in call.outputs]

    def _name_elements(self, value: Value) -> None:
        type = value.type
        if value.known is not None or type.shape is None or len(type.shape) > 1:
            return
        if type.dtype in (np.int32, np.int64) and contents.is_small(type):
            limits, fresh = np.iinfo(value.dtype), value.graph.facts.fresh
            size = value.graph.facts.concrete(value.size)
            names = [fresh("element", int(limits.min), int(limits.max)) for _ in range(size)]
            self._elements |= symbols_of(names)
            value.known = contents.pack(names, value.shape, value.dtype)

    def _name_sizes(self, value: Value) -> None:
        def named(dim: Dim) -> Dim:
            if not isinstance(dim, Expr) or self._elements.isdisjoint(dim.symbols):
                return dim
            if dim not in self._sizes:
                self._sizes[dim] = value.graph.facts.fresh()
            return self._sizes[dim]

        if self._elements and value.type.shape:
            value.type = value.type.with_shape(map(named, value.type.shape))


def _completed(found: TensorType, declared: TensorType, facts: Facts) -> TensorType:
    """Takes from the file what inference could not tell, but for sizes: files get those wrong."""
    shape = found.shape
    if found.dtype is None and shape is None and declared.shape is not None:
        shape = tuple(facts.fresh() if isinstance(dim, Expr) else dim for dim in declared.shape)
    dtype = declared.dtype if found.dtype is None else found.dtype
    container = declared.container if found.dtype is None else found.container
    return TensorType(dtype, shape, found.quantization or declared.quantization, container)
