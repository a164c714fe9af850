"""Running one node on arrays: by its NumPy meaning, or else by ONNX's reference implementation."""

import warnings
from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain, repeat
from math import inf
from typing import Any

import numpy as np

from bevel.errors import BevelError, printable, quoted
from bevel.graph import Node, Value, present
from bevel.ops import protos
from bevel.ops.registry import MEANINGS, Unhandled
from bevel.system.interrupts import whole_imports

Evaluator = Callable[[Sequence[Any]], list[Any]]

# ONNX's reference implementation lacks or mistakes these before the given opset. Where there is
# a lowering, that gives operators which it has right.
_RIGHT_SINCE = {
    "MaxRoiPool": inf,
    "Multinomial": inf,
    "BatchNormalization": 14,
    "Hardmax": 13,
    "Scatter": inf,
    "Upsample": inf,
    "ai.onnx.preview.training.Gradient": inf,
}
# It needs a scalar at these ports, where exporters also write a vector of one element.
_SCALAR_PORTS = {"CumProd": 1, "CumSum": 1, "OneHot": 1}


def evaluate(node: Node, arrays: Sequence[Any]) -> list[Any]:
    """One result for each output, from one array for each input. Absent ones are None.

    A sequence is a list. A result may share memory with an input or an attribute. This is for
    nodes that are lowered already; `passes.evaluation` takes any.
    """
    return first_of(node, [by_meaning(node), by_reference(node)])(arrays)


def by_meaning(node: Node) -> Evaluator:
    meaning = MEANINGS.get(node.op)
    keywords = meaning.keywords(node) if meaning else {}

    def compute(arrays: Sequence[Any]) -> list[Any]:
        if meaning is None:
            raise Unhandled
        results = meaning.function(*arrays, **keywords)
        return list(results) if isinstance(results, (list, tuple)) else [results]

    return compute


def by_reference(node: Node) -> Evaluator:
    prepared = cache(lambda: _reference(node))
    return lambda arrays: prepared()(arrays)


def first_of(node: Node, ways: Sequence[Evaluator]) -> Evaluator:
    """Takes the first way that does not raise `Unhandled`, and names the node in any error."""

    @np.errstate(all="ignore")
    def compute(arrays: Sequence[Any]) -> list[Any]:
        for way in ways[:-1]:
            try:
                return way(arrays)
            except Unhandled:
                continue
        return ways[-1](arrays)

    def run(arrays: Sequence[Any]) -> list[Any]:
        try:
            results = compute(arrays)
        except Exception as error:  # The reference implementation may raise anything at all.
            cause = error if isinstance(error, BevelError) else error.__cause__ or error
            text = printable(str(cause).strip().partition("\n")[0][:300]) or type(cause).__name__
            raise BevelError(f"{node}: {text.removeprefix(f'{node}: ')}") from None
        return list(map(_conformed, node.outputs, chain(results, repeat(None))))

    return run


def unknown_operator(node: Node) -> str | None:
    """Why `evaluate` cannot run a node, or None if it can."""
    if node.op in MEANINGS:
        return None
    if node.subgraphs:
        return "it has a subgraph"
    if protos.schema(node.op_type, node.domain, node.version) is None:
        return f"ONNX defines no operator {quoted(node.op)} at opset {node.version}"
    if node.version < _RIGHT_SINCE.get(node.op, 0):
        return f"it does not have this operator as of opset {node.version}"
    return None


def _conformed(value: Value | None, result: Any) -> Any:
    """NumPy gives scalars for arrays of rank 0, and the reference sometimes a wider type."""
    if value is None or not isinstance(result, (np.ndarray, np.generic)):
        return value and result
    array, declared = np.asarray(result), value.type
    if array.dtype is declared.dtype:
        return array
    if array.dtype.kind == "U":
        return array.astype(object)
    if declared.dtype is None or declared.container:
        return array
    widened = array.dtype.kind in "iuf" and declared.dtype.kind == array.dtype.kind
    return array.astype(declared.dtype, copy=False) if widened else array


@whole_imports()
def _reference(node: Node) -> Evaluator:
    from onnx import helper
    from onnx.reference import ReferenceEvaluator

    proto = protos.node_to_proto(node)
    names = [value.name if value else "" for value in node.inputs]
    inputs = [
        helper.make_value_info(value.name, protos.type_to_proto(value.type))
        for value in dict.fromkeys(present(node.inputs))
    ]
    outputs = [helper.make_empty_tensor_value_info(value.name) for value in present(node.outputs)]
    graph = helper.make_graph([proto], "node", inputs, outputs)
    session = ReferenceEvaluator(graph, opsets={**node.graph.opsets, node.domain: node.version})

    def run(arrays: Sequence[Any]) -> list[Any]:
        arrays = list(arrays)
        if port := _SCALAR_PORTS.get(node.op):
            arrays[port] = arrays[port].reshape(())
        feeds = {name: array for name, array in zip(names, arrays, strict=True) if name}
        with warnings.catch_warnings(action="ignore"):
            results = iter(session.run(None, feeds))
        return [value and next(results) for value in node.outputs]

    return run
