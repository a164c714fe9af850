"""Computing ahead of time what is the same for every feed."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from bevel.errors import BevelError
from bevel.graph import Array, Graph, Node, TensorType, Value, present
from bevel.limits import FOLDED_BYTES
from bevel.ops.evaluate import evaluate, unknown_operator
from bevel.ops.generators import is_random

# A result may take this many bytes whatever it was made from, and otherwise twice its inputs'.
FREE_BYTES = 1 << 16
_GROWTH = 2


def keeps_quantized(node: Node) -> bool:
    """Integer kernels need the weights as they are stored."""
    return node.op == "DequantizeLinear"


def fold(graph: Graph, keep: Callable[[Node], bool] = keeps_quantized) -> None:
    """Folds every typed node that can be, and drops what is no longer read."""
    for node in graph:
        fold_node(node, keep)
    graph.drop_dead()


def fold_node(node: Node, keep: Callable[[Node], bool] = keeps_quantized) -> bool:
    """Erases a typed node whose outputs never vary. Those values stay, as constants."""
    outputs = present(node.outputs)
    arrays: list[Any] = [value.constant for value in outputs]
    if any(array is None for array in arrays):
        if keep(node) or not _is_worth_computing(node):
            return False
        results = evaluate(node, [value and value.constant for value in node.inputs])
        arrays = [array for value, array in zip(node.outputs, results, strict=True) if value]
        if any(array.shape != v.shape for array, v in zip(arrays, outputs, strict=True)):
            raise BevelError(f"{node}: its inputs do not give a result of type {outputs[0].type}")
        node.graph.meta["folded_bytes"] = _spent(node.graph) + sum(map(_bytes, outputs))
    detach(node)
    for value, array in zip(outputs, arrays, strict=True):
        make_constant(value, array)
    return True


def detach(node: Node) -> None:
    """Erases a node but leaves its outputs, readers and all, for something else to provide."""
    outputs, node.outputs = node.outputs, ()
    for value in present(outputs):
        value.producer = None
    node.graph.erase(node)


def make_constant(value: Value, array: Array) -> None:
    value.data = value.known = array = np.asarray(array, order="C")
    value.type = TensorType(array.dtype, array.shape, value.type.quantization)


def _is_worth_computing(node: Node) -> bool:
    inputs, outputs = present(node.inputs), present(node.outputs)
    if any(value.constant is None for value in inputs):
        return False
    for value in outputs:
        if not value.type.is_complete or not all(isinstance(dim, int) for dim in value.shape):
            return False
    if is_random(node) or unknown_operator(node):
        return False
    size = sum(map(_bytes, outputs))
    growth = 4 if node.op in ("Cast", "DequantizeLinear") else _GROWTH
    allowed = max(FREE_BYTES, growth * sum(map(_bytes, set(inputs))))
    return size <= allowed and _spent(node.graph) + size <= FOLDED_BYTES.value


def _spent(graph: Graph) -> int:
    return int(graph.meta.get("folded_bytes", 0))


def _bytes(value: Value) -> int:
    shape: Any = value.shape
    return int(math.prod(shape)) * value.dtype.itemsize
