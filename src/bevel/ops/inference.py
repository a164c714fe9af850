"""Applying an operator's rule to a node."""

from contextlib import suppress
from typing import Any

from bevel.dims import Expr, Facts, fits
from bevel.errors import BevelError, printable
from bevel.graph import Node, Shape, TensorType
from bevel.ops import contents
from bevel.ops.checks import MOST_AXES
from bevel.ops.long_tail import onnx_types
from bevel.ops.registry import MALFORMED, RULES, UNINFERRED, Disallowed, Known
from bevel.ops.validate import validate, validate_new

# So that every offset in bytes, of the widest element type, fits a signed 64-bit integer.
MOST_ELEMENTS = 1 << 58


def infer_node(node: Node) -> None:
    """Sets the types of a node's outputs. One of `UNINFERRED` says why that cannot be done yet."""
    if not _is_widened(node):
        validate(node)
    _infer_valid(node)


def define(node: Node) -> None:
    """Checks a new node, and types its outputs as far as its inputs allow."""
    if not _is_widened(node):
        try:
            validate_new(node)
        except BevelError as error:
            raise Disallowed(str(error)) from None
    with suppress(*UNINFERRED):
        _infer_valid(node)


def _is_widened(node: Node) -> bool:
    """Fusion lets either normalization lack a scale or have a bias, which ONNX does not."""
    if node.op not in ("LayerNormalization", "RMSNormalization") or node.id is not None:
        return False
    return node.input(1) is None or (node.op == "RMSNormalization" and len(node.inputs) == 3)


def _infer_valid(node: Node) -> None:
    try:
        _apply_rule(node)
    except BevelError as error:
        raise BevelError(f"{node}: {error}") from None
    except MALFORMED as error:
        raise BevelError(f"{node} is malformed: {printable(str(error))}") from error


def resolved_type(type: TensorType, facts: Facts) -> TensorType:
    if type.shape is None:
        return type
    shape = tuple([facts.resolve(dim) if isinstance(dim, Expr) else int(dim) for dim in type.shape])
    return TensorType(type.dtype, shape, type.quantization, type.container)


def _apply_rule(node: Node) -> None:
    found: Any = RULES[node.op](node, *node.operands) if node.op in RULES else onnx_types(node)
    results = found if isinstance(found, list | tuple) else [found]
    if any(node.outputs[len(results) :]):
        raise BevelError(f"it has at most {len(results)} output(s)")
    for value, result in zip(node.outputs, results, strict=False):
        if value is not None:
            type, known = (
                (result.type, result.contents) if isinstance(result, Known) else (result, None)
            )
            type = resolved_type(type, node.graph.facts)
            if type.shape and not any(v and v.type.shape == type.shape for v in node.inputs):
                _check_size(type.shape, node.graph.facts)
            value.type, value.known = type, known
    contents.propagate(node)


def _check_size(shape: Shape, facts: Facts) -> None:
    """A view takes no memory, so no limit on memory would stop its sizes from overflowing."""
    if len(shape) > MOST_AXES:
        raise BevelError(f"its output has over {MOST_AXES} axes")
    facts.watch(fits(shape, MOST_ELEMENTS), "its output, of shape {}, is too large to index", shape)
