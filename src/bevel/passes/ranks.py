"""Types for a person or a file: inferred, with ranks settled where inference leaves them open.

PyTorch exports `x.squeeze(1)` as an If whose branches differ in rank. Inference must allow for
both, though the nodes that follow usually accept only one, and ONNX's checker wants a rank on every
input and output of a part.
"""

from collections.abc import Mapping

import numpy as np

from bevel.dims import Expr
from bevel.graph import Graph, Node, TensorType, Value, extract, present, scopes, walk
from bevel.ops import define
from bevel.passes.infer import infer

_MOST_TRIALS = 16


def infer_with_ranks(graph: Graph, strict: bool) -> None:
    declared = {
        v: v.type for _, inner in scopes(graph) for v in inner.values.values() if v.producer
    }
    infer(graph, strict=strict)
    if any(value.type.shape is None for value in declared):
        _rule_out_branches(graph)
        _take_declared_ranks(declared)


def define_with_bodies(node: Node) -> None:
    """Checks and types a node that is not linked in yet, through its bodies if it has any."""
    define(node)
    if node.attributes and node.bodies:
        outputs = present(node.outputs)
        alone = extract(node.graph, [node], list(dict.fromkeys(present(node.inputs))), outputs)
        infer(alone, node.graph.facts.copy())
        for value, typed in zip(outputs, alone.outputs, strict=True):
            value.type = typed.type


def _rule_out_branches(graph: Graph) -> None:
    """No valid run takes a branch after which later nodes fail, if they work after the other."""
    conditions: dict[Node, Value | None] = {}
    try:
        while len(conditions) < _MOST_TRIALS:
            node = next((n for n in walk(graph) if n not in conditions and _forks_rank(n)), None)
            if node is None:
                return
            conditions[node] = node.inputs[0]
            if_taken, if_not = (_untyped_after(node, taken) for taken in (True, False))
            if if_taken != if_not:
                _decide(node, if_taken < if_not)
                infer(graph, strict=False)
    finally:
        for node, condition in conditions.items():
            node.graph.set_input(node, 0, condition)


def _forks_rank(node: Node) -> bool:
    if node.op != "If" or len(node.bodies) != 2 or node.input(0) is None:
        return False
    results = zip(node.outputs, *(body.outputs for body in node.subgraphs), strict=False)
    return any(
        joined and joined.type.shape is None and a.type.is_complete and b.type.is_complete
        for joined, a, b in results
    )


def _untyped_after(node: Node, taken: bool) -> int:
    trial = node.graph.copy()
    _decide(list(trial)[list(node.graph).index(node)], taken)
    for value in trial.values.values():
        if value.producer is not None:
            value.type = TensorType()
    infer(trial, strict=False)
    return sum(not value.type.is_complete for value in trial.values.values())


def _decide(node: Node, taken: bool) -> None:
    condition = Value(node.graph, "", TensorType(np.dtype(bool), ()))
    condition.data = condition.known = np.array(taken)
    node.graph.set_input(node, 0, condition)


def _take_declared_ranks(declared: Mapping[Value, TensorType]) -> None:
    for value, type in declared.items():
        if value.type.shape is None and type.shape is not None:
            fresh = value.graph.facts.fresh
            dims = (fresh() if isinstance(dim, Expr) else dim for dim in type.shape)
            value.type = value.type.with_shape(dims)
