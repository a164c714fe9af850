"""Lowering: each of ONNX's operators, in every opset, in terms of the few that backends have."""

import importlib
import pkgutil
from collections.abc import Callable
from contextlib import suppress

from bevel.graph import Node, present
from bevel.ops.evaluate import unknown_operator
from bevel.ops.registry import UNINFERRED, Disallowed
from bevel.passes.lower.functions import has_standard_function, inline_function
from bevel.passes.lower.half import computes_in_half, in_float32
from bevel.passes.lower.registry import LOWERINGS
from bevel.passes.rewrite import Patch, Replacement

# Importing a family registers its lowerings.
for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")


def lower_node(node: Node) -> list[Node] | None:
    """Replaces a node by simpler ones and gives those in order, or None if the node stays.

    The node's output values remain, with new producers. The new nodes may need inferring, folding
    and lowering in their turn.
    """
    for step in (in_float32, _by_lowering, inline_function):
        made = _attempt(node, step)
        if made is not None:
            return made
    return None


def can_lower(node: Node) -> bool:
    """Whether `lower_node` has anything to try on one of ONNX's operators."""
    return node.op in LOWERINGS or computes_in_half(node) or has_standard_function(node)


def _by_lowering(patch: Patch) -> Replacement:
    node = patch.node
    if node.op not in LOWERINGS or not all(v.type.is_complete for v in present(node.inputs)):
        return None
    result: Replacement = LOWERINGS[node.op](node, patch, *node.operands)
    return result


def _attempt(node: Node, step: Callable[[Patch], Replacement]) -> list[Node] | None:
    """A step that needs a node which ONNX does not allow has declined, if `reference` can help."""
    patch, result = Patch(node), None
    try:
        with suppress(*UNINFERRED):
            result = step(patch)
    except Disallowed:
        if unknown_operator(node):
            raise
    finally:
        if result is None:
            patch.discard()
    if result is None:
        return None
    patch.replace_outputs(result)
    for old, new in patch.replaced.items():
        if new.type.is_complete:
            old.type = new.type
    return patch.commit(sweep=False)
