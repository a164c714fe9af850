"""`bevel.optimize`: a simpler model that any engine can run, exact for every valid feed."""

from collections.abc import Mapping, Sequence

from bevel.formats import Source, load
from bevel.graph import Graph, Model, walk
from bevel.graph.collector import collector_paused
from bevel.passes.fuse.duplicates import merge_duplicates
from bevel.passes.infer import infer
from bevel.passes.optimize.bodies import inline_constant_branches, replace_invalid_branches
from bevel.passes.optimize.boundary import Boundary, freeze
from bevel.passes.optimize.folding import fold
from bevel.passes.optimize.fusions import drop_identities, fuse
from bevel.passes.optimize.resizing import settle_resizes
from bevel.passes.optimize.shapes import rewrite_shapes
from bevel.passes.optimize.weights import share_weights
from bevel.system.interrupts import whole_imports

_MOST_ROUNDS = 12
# Before this, operators broadcast by attributes, which no rule here knows.
_FIRST_OPSET = 7


@whole_imports()
@collector_paused()
def optimize(model: Model | Source, shapes: Mapping[str, Sequence[int]] | None = None) -> Model:
    """A new model with the same inputs, outputs and opset, and fewer nodes and weights.

    Dynamic dims stay dynamic, but for those of the inputs in `shapes` and all of the same names.
    """
    result = model.copy() if isinstance(model, Model) else load(model)
    freeze(result.graph, shapes or {})
    if result.format != "onnx":
        from bevel.passes.optimize.flatbuffers import optimize_flatbuffer

        optimize_flatbuffer(result, is_frozen=bool(shapes))
        return result
    graph = result.graph
    boundary = Boundary(result)
    share_weights(graph)
    if graph.opsets.get("", 0) >= _FIRST_OPSET:
        _simplify(graph, boundary, is_frozen=bool(shapes))
    boundary.restore(with_sizes=bool(shapes))
    return result


def _simplify(graph: Graph, boundary: Boundary, *, is_frozen: bool) -> None:
    """Each round starts from fresh types, since what one merges lets the next prove more."""
    for _ in range(_MOST_ROUNDS):
        count = sum(1 for _ in walk(graph))
        boundary.forget_types()
        untyped = infer(graph)
        is_stale = inline_constant_branches(graph, untyped) or (
            is_frozen and replace_invalid_branches(graph, untyped)
        )
        if not is_stale:
            _simplify_scope(graph, untyped)
        share_weights(graph)
        if not is_stale and sum(1 for _ in walk(graph)) == count:
            break


def _simplify_scope(graph: Graph, untyped: set[Graph]) -> None:
    """A body that cannot be typed is left as it is: made simpler, it might not even load."""
    for node in graph:
        for body in node.subgraphs:
            if body not in untyped:
                _simplify_scope(body, untyped)
    drop_identities(graph)
    fold(graph)
    rewrite_shapes(graph)
    fuse(graph)
    settle_resizes(graph)
    merge_duplicates(graph)
