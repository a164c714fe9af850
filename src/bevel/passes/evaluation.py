"""An operator's one meaning, for folding and the `reference` backend as for the kernels.

A node is computed by its NumPy meaning, or else by the lowering that a kernel would run. ONNX's
reference implementation gets only what has neither.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from bevel.graph import Graph, Node, Value, present
from bevel.ops.evaluate import Evaluator, by_meaning, by_reference, first_of, unknown_operator
from bevel.ops.registry import Disallowed, Unhandled
from bevel.passes.lower import can_lower, lower_node
from bevel.passes.lower.half import computes_in_half
from bevel.passes.rewrite import Patch


def evaluator(node: Node) -> Evaluator:
    """Gives a result for each output from an array for each input, as `evaluate` does."""
    ways = [by_meaning(node)]
    if can_lower(node):
        ways.insert(0 if computes_in_half(node) else 1, partial(_by_lowering, node))
    return first_of(node, [*ways, by_reference(node)])


def _by_lowering(node: Node, arrays: Sequence[Any]) -> list[Any]:
    """Lowers a twin of the node whose inputs are constants, so that every size is a number."""
    if not all(x is None or (isinstance(x, np.ndarray) and x.dtype != object) for x in arrays):
        raise Unhandled
    twin = _twin(node, arrays)
    outputs, made = twin.outputs, lower_node(twin)
    if made is None or any(inner.subgraphs or _is_opaque(inner) for inner in made):
        raise Unhandled
    found: dict[Value | None, Any] = {None: None}
    for inner in made:
        operands = [x and found.get(x, x.constant) for x in inner.inputs]
        found.update(zip(inner.outputs, evaluator(inner)(operands), strict=True))
    return [found[value] for value in outputs]


def _twin(node: Node, arrays: Sequence[Any]) -> Node:
    graph = Graph(opsets=dict(node.graph.opsets))
    operands = [None if x is None else graph.add_constant(x) for x in arrays]
    try:
        twin = Patch(node, graph).copy(node, *operands)
    except Disallowed:
        raise Unhandled from None
    twin.origins = node.origins
    for value in present(twin.outputs):
        graph.add_output(value)
    return twin


def _is_opaque(node: Node) -> bool:
    return unknown_operator(node) is not None and not can_lower(node)
