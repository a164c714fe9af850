"""Inferring the types of a whole graph, and of the graphs inside it."""

from collections.abc import Callable, Iterable
from contextlib import suppress

import numpy as np

from bevel.dims import INT64_MIN, Dim, Expr, Facts, symbols_of
from bevel.errors import BevelError
from bevel.graph import Graph, Node, TensorType, Value, present
from bevel.ops import contents, infer_node
from bevel.ops.inference import resolved_type
from bevel.ops.long_tail import onnx_types
from bevel.ops.registry import UNINFERRED, NoRule
from bevel.ops.validate import validate
from bevel.passes.control_types import CONTROL_TYPES


def infer(graph: Graph, facts: Facts | None = None, *, strict: bool = True) -> None:
    """Types every value as far as can be told, with a fresh symbol for each size that cannot.

    By default nothing is assumed of a feed but that it is valid and honours the inputs' dim names.
    `Facts()` takes the usual answer to each question instead, as a compiled variant would.
    Unless `strict`, a node that its rule refuses keeps the types that it has.
    """
    graph.facts = Facts(exact=True) if facts is None else facts
    _Inference(strict).run(graph)


def canonicalize(graph: Graph) -> None:
    """Respells all types and contents, so that dims known to be equal compare equal."""
    _respell(graph.values.values(), graph.facts)
    for node in graph:
        if node.op == "bevel.ShapeFusion":
            node.attributes["results"] = contents.as_results(present(node.outputs))


def _respell(values: Iterable[Value], facts: Facts) -> None:
    for value in values:
        if value.data is None:
            value.type = resolved_type(value.type, facts)
            value.known = contents.resolved(value, facts)


class _Inference:
    """Gives the elements of small integer tensors that come from data names of their own.

    Shapes computed from them can then be told apart or found equal. Those names stay in the dims,
    but are taken out of the contents at the end: a value with contents needs no computing.
    """

    def __init__(self, strict: bool) -> None:
        self._strict = strict
        self._unknown: set[str] = set()
        self._sizes: dict[Dim, Dim] = {}

    def run(self, graph: Graph) -> None:
        try:
            self.visit(graph)
        finally:
            self._forget(graph)

    def visit(self, graph: Graph) -> None:
        for value in graph.inputs:
            self._name_elements(value)
        for node in graph:
            try:
                self._infer(node)
            except BevelError:
                if self._strict:
                    raise
            for value in present(node.outputs):
                self._name_sizes(value)
                self._name_elements(value)
        _respell((value for node in graph for value in present(node.outputs)), graph.facts)

    def _infer(self, node: Node) -> None:
        facts, outputs = node.graph.facts, present(node.outputs)
        for value in outputs:
            value.known = None
        try:
            if node.op not in CONTROL_TYPES:
                return infer_node(node)
            validate(node)
            types = CONTROL_TYPES[node.op](node, self._body_visitor(node))
        except UNINFERRED:
            types = [TensorType()] * len(node.outputs)
            with suppress(NoRule, BevelError):
                types = onnx_types(node, facts.fresh)
        for value, type in zip(node.outputs, types, strict=False):
            if value is not None:
                value.type = _completed(type, value.type, facts)

    def _body_visitor(self, node: Node) -> Callable[[Graph], None]:
        def visit(body: Graph) -> None:
            # What a body requires need not hold outside, where it may never run.
            body.facts = node.graph.facts.copy()
            for inner, outer in zip(body.captures, node.captures, strict=True):
                inner.type, inner.known = outer.type, outer.known
            self.visit(body)

        return visit

    def _name_elements(self, value: Value) -> None:
        if value.known is None and contents.is_small(value.type) and value.rank <= 1:
            if value.dtype in (np.int32, np.int64):
                limits = np.iinfo(value.dtype)
                low, high = max(int(limits.min), INT64_MIN), int(limits.max)
                size = int(np.prod(value.shape, dtype=int))
                names = [value.graph.facts.fresh("element", low, high) for _ in range(size)]
                self._unknown |= symbols_of(names)
                value.known = contents.pack(names, value.shape, value.dtype)

    def _name_sizes(self, value: Value) -> None:
        def named(dim: Dim) -> Dim:
            if not isinstance(dim, Expr) or self._unknown.isdisjoint(dim.symbols):
                return dim
            if dim not in self._sizes:
                self._sizes[dim] = value.graph.facts.fresh()
            return self._sizes[dim]

        if self._unknown and value.type.shape:
            value.type = value.type.with_shape(map(named, value.type.shape))

    def _forget(self, graph: Graph) -> None:
        for value in graph.values.values():
            if value.known is not None and value.constant is None:
                if any("#" in name for name in symbols_of(value.known.flat)):
                    value.known = None
        for node in graph:
            for body in node.subgraphs:
                self._forget(body)


def _completed(found: TensorType, declared: TensorType, facts: Facts) -> TensorType:
    """Takes from the file what inference could not tell, but for sizes: files get those wrong."""
    shape = found.shape
    if found.dtype is None and shape is None and declared.shape is not None:
        shape = tuple(facts.fresh() if isinstance(dim, Expr) else dim for dim in declared.shape)
    dtype = declared.dtype if found.dtype is None else found.dtype
    container = declared.container if found.dtype is None else found.container
    return TensorType(dtype, shape, found.quantization or declared.quantization, container)
