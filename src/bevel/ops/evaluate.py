"""Running one node on arrays: by its NumPy meaning, or else by ONNX's reference implementation."""

import warnings
from collections.abc import Callable, Sequence
from functools import cache
from math import inf
from typing import Any

import numpy as np

from bevel.errors import BevelError, printable, quoted
from bevel.graph import Node, present
from bevel.ops import protos
from bevel.ops.registry import MEANINGS, Unhandled

Evaluator = Callable[[Sequence[Any]], list[Any]]

# ONNX's reference implementation lacks or mistakes these before the given opset. Where there is
# a lowering, that gives operators which it has right.
_RIGHT_SINCE = {
    "MaxRoiPool": inf,
    "Multinomial": inf,
    "BatchNormalization": 14,
    "Hardmax": 13,
    "Resize": 11,
    "Scatter": inf,
    "Upsample": inf,
}
# It has these only from the given opset on, where they mean the same for the earlier types.
_SAME_AS_IN = {"DequantizeLinear": 19}
# It needs a scalar at these ports, where exporters also write a vector of one element.
_SCALAR_PORTS = {"CumProd": 1, "CumSum": 1, "OneHot": 1}


def evaluate(node: Node, arrays: Sequence[Any]) -> list[Any]:
    """One result for each output, from one array for each input. Absent ones are None.

    A sequence is a list. A result may share memory with an input or an attribute.
    """
    return evaluator(node)(arrays)


def evaluator(node: Node) -> Evaluator:
    """`evaluate` for a node that runs many times."""
    meaning = MEANINGS.get(node.op)
    reference = cache(lambda: _reference(node))

    def compute(arrays: Sequence[Any]) -> list[Any]:
        if meaning is not None:
            try:
                results = meaning(node, *arrays)
                return list(results) if isinstance(results, list | tuple) else [results]
            except Unhandled:
                pass
        return reference()(arrays)

    def run(arrays: Sequence[Any]) -> list[Any]:
        try:
            with np.errstate(all="ignore"):
                results = compute(arrays)
        except Exception as error:  # The reference implementation may raise anything at all.
            cause = error if isinstance(error, BevelError) else error.__cause__ or error
            text = printable(str(cause).strip().partition("\n")[0][:300]) or type(cause).__name__
            raise BevelError(f"{node}: {text}") from None
        results += [None] * (len(node.outputs) - len(results))
        return [
            None if value is None else _conformed(result, value.type)
            for value, result in zip(node.outputs, results, strict=False)
        ]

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


def _conformed(result: Any, declared: Any) -> Any:
    """NumPy gives scalars for arrays of rank 0, and the reference sometimes a wider type."""
    if not isinstance(result, np.ndarray | np.generic):
        return result
    array = np.asarray(result)
    if array.dtype.kind == "U":
        return array.astype(object)
    known = declared.dtype is not None and not declared.container
    widened = known and array.dtype.kind in "iuf" and declared.dtype.kind == array.dtype.kind
    return array.astype(declared.dtype, copy=False) if widened else array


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
    version = max(node.version, _SAME_AS_IN.get(node.op, 0))
    session = ReferenceEvaluator(graph, opsets={**node.graph.opsets, node.domain: version})

    def run(arrays: Sequence[Any]) -> list[Any]:
        arrays = list(arrays)
        if port := _SCALAR_PORTS.get(node.op):
            arrays[port] = arrays[port].reshape(())
        feeds = {name: array for name, array in zip(names, arrays, strict=True) if name}
        with warnings.catch_warnings(action="ignore"):
            results = iter(session.run(None, feeds))
        return [value and next(results) for value in node.outputs]

    return run
