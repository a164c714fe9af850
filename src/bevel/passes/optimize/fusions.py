"""The rewrites whose results are standard ONNX at the model's own opset."""

from functools import partial

from bevel.errors import BevelError
from bevel.graph import Graph, Node, Value, present
from bevel.ops.protos import dtype_from_code, schema
from bevel.ops.traits import is_random
from bevel.ops.validate import validate
from bevel.passes.fold import byte_size
from bevel.passes.fuse import activations, cleanup, normalization, weights
from bevel.passes.optimize.folding import FREE_BYTES, freed_bytes, stays_in
from bevel.passes.optimize.rewrites import ARITHMETIC, MOVEMENT
from bevel.passes.rewrite import Match, apply
from bevel.passes.rewrite.patch import needs_own_node

_EXACT = (
    cleanup.join_transposes,
    cleanup.drop_unchanged_type,
    cleanup.drop_empty_pieces,
    cleanup.drop_whole_slice,
    cleanup.drop_empty_pad,
    cleanup.drop_times_one,
    cleanup.skip_exact_cast,
    cleanup.keep_reduced_axes,
    weights.pad_before_conv,
    *MOVEMENT,
)
# These round differently. Half precision has no room for that, and few engines have them in double.
_IN_FLOAT32 = (
    activations.gelu,
    activations.hard_swish,
    normalization.absorb_scale_or_bias,
    weights.scale_after_conv,
    weights.shift_after_conv,
    weights.scale_before_conv,
    *ARITHMETIC,
)


def fuse(graph: Graph) -> None:
    apply(graph, _EXACT, accept=partial(_is_writable, dtype=None))
    apply(graph, _IN_FLOAT32, accept=partial(_is_writable, dtype="float32"))


def drop_identities(graph: Graph) -> None:
    """Identity, a Cast to the same type and Dropout at rest, even where no rank is known."""
    for node in graph:
        x = node.input(0)
        if x is not None and _passes_on(node, x) and not needs_own_node(node.output, x):
            graph.replace_uses(node.output, x)
            graph.erase(node)


def _passes_on(node: Node, x: Value) -> bool:
    if node.op == "Dropout" and node.outputs[0] is not None and not is_random(node):
        return not any(mask.uses or mask.is_output for mask in present(node.outputs[1:]))
    if node.op == "Cast":
        return x.type.dtype is not None and x.type.dtype == dtype_from_code(node.attributes["to"])
    return node.op == "Identity"


def _is_writable(match: Match, dtype: str | None) -> bool:
    """Whether the model's opset has the new nodes, and no weight would be stored twice."""
    if dtype is not None and match.node.output.dtype != dtype:
        return False
    for node in match.added:
        node.version = match.graph.opsets[""]
        if node.domain or schema(node.op, "", node.version) is None:
            return False
        try:
            validate(node)
        except BevelError:
            return False
    added = set(match.added)
    made = {*match.replaced.values(), *(v for node in added for v in present(node.inputs))}
    new = [v for v in made if v.data is not None and stays_in(v, added)]
    return byte_size(new) <= freed_bytes(match.nodes) + FREE_BYTES + _vector_bytes(match)


def _vector_bytes(match: Match) -> int:
    """Room for a bias or a scale that was not there, or that was one number."""
    sizes = (size for size in match.node.output.shape if isinstance(size, int))
    return 8 * max(sizes, default=0)
