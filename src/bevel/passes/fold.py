"""Computing ahead of time what is the same for every feed."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from bevel.errors import BevelError
from bevel.graph import Array, Node, TensorType, Value, present
from bevel.limits import FOLDED_BYTES
from bevel.ops.evaluate import unknown_operator
from bevel.ops.traits import is_random
from bevel.passes.evaluation import evaluator

# A result may take this many bytes whatever it was made from, and otherwise twice its inputs'.
_FREE_BYTES = 1 << 16
_GROWTH = 2
# A large weight that was only transposed or sliced stays a view, and is not stored twice.
_LEAST_VIEW_BYTES = 1 << 20


def fold_node(node: Node) -> bool:
    """Erases a typed node whose outputs never vary. Those values stay, as constants."""
    outputs = present(node.outputs)
    arrays: list[Any] = [value.constant for value in outputs]
    if any(array is None for array in arrays):
        if not _is_worth_computing(node):
            return False
        arrays = compute(node)
    replace_by_constants(node, arrays)
    return True


def is_computable(node: Node) -> bool:
    """Whether `compute` could give a node's outputs within the limit, if its inputs were known.

    DequantizeLinear is left alone, since integer kernels need the weights as they are stored.
    """
    outputs = present(node.outputs)
    for value in outputs:
        if not value.type.is_complete or not all(isinstance(dim, int) for dim in value.shape):
            return False
    if node.op == "DequantizeLinear" or is_random(node) or unknown_operator(node):
        return False
    return _spent(node) + byte_size(outputs) <= FOLDED_BYTES.value


def compute(node: Node) -> list[Array]:
    """An array for each output that is present, from the constants that the node reads."""
    outputs = present(node.outputs)
    results = evaluator(node)([value and value.constant for value in node.inputs])
    arrays = [array for value, array in zip(node.outputs, results, strict=True) if value]
    for array, value in zip(arrays, outputs, strict=True):
        if np.shape(array) != value.shape:
            raise BevelError(f"{node}: its inputs do not give a result of type {value.type}")
    node.graph.meta["folded_bytes"] = _spent(node) + byte_size(outputs)
    return arrays


def replace_by_constants(node: Node, arrays: Iterable[Array]) -> None:
    outputs = present(node.outputs)
    detach(node)
    for value, array in zip(outputs, arrays, strict=True):
        array = np.asarray(array, order="C" if array.nbytes < _LEAST_VIEW_BYTES else None)
        value.data = value.known = array
        value.type = TensorType(array.dtype, array.shape, value.type.quantization)


def detach(node: Node) -> None:
    """Erases a node but leaves its outputs, readers and all, for something else to provide."""
    outputs, node.outputs = node.outputs, ()
    for value in present(outputs):
        value.producer = None
    node.graph.erase(node)


def byte_size(values: Iterable[Value]) -> int:
    """For values of fixed shapes."""
    shapes: Any = ((value.dtype.itemsize, *value.shape) for value in values)
    return sum(map(math.prod, shapes))


def _is_worth_computing(node: Node) -> bool:
    inputs = present(node.inputs)
    if any(value.constant is None for value in inputs) or not is_computable(node):
        return False
    growth = 4 if node.op == "Cast" else _GROWTH
    return byte_size(present(node.outputs)) <= max(_FREE_BYTES, growth * byte_size(set(inputs)))


def _spent(node: Node) -> int:
    return int(node.graph.meta.get("folded_bytes", 0))
