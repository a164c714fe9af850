"""After the last attention, tokens no longer meet, so only the last one's row is computed."""

from bevel.compiler.decoding.step import P, S
from bevel.dims import substitute, symbols_of
from bevel.graph import Graph, Node, Value, present
from bevel.ops.contents import pack
from bevel.ops.registry import Known
from bevel.passes.rewrite import Patch
from bevel.program.decoder import CAPACITY, NEW, PAST

_ALONE = {NEW: 1, PAST: P + S - 1}


def keep_last_token(graph: Graph) -> None:
    tail = _tail(graph)
    made = {value for node in tail for value in present(node.outputs)}
    read = dict.fromkeys(v for node in tail for v in present(node.inputs) if v not in made)
    if not tail or any(node.subgraphs for node in tail) or not all(map(_can_be_cut, read)):
        return
    patch = Patch(tail[0])
    alone = {value: _for_last_token(patch, value) for value in read}
    for node in tail:
        graph.set_inputs(node, [value and alone.get(value, value) for value in node.inputs])
    for value in made:
        value.type = value.type.with_shape(substitute(dim, _ALONE) for dim in value.shape)


def _tail(graph: Graph) -> list[Node]:
    """The nodes that neither read the cache nor lead to one that does."""
    head: set[Node | None] = set()
    tail = []
    for node in reversed(list(graph)):
        dims = (dim for value in present(node.inputs) for dim in value.shape)
        if node in head or not symbols_of(dims).isdisjoint((PAST, CAPACITY)):
            head.update(value.producer for value in present(node.inputs))
        elif node.op != "bevel.ShapeFusion":
            tail.append(node)
    return tail


def _can_be_cut(value: Value) -> bool:
    """Indices that were worked out for all the tokens would not suit one."""
    if value.known is not None:
        return True
    varying = [dim for dim in value.shape if not isinstance(dim, int)]
    return varying in ([], [S]) and not (value.dtype.kind == "i" and value.dtype.itemsize > 1)


def _for_last_token(patch: Patch, value: Value) -> Value:
    if value.known is not None and value.constant is None:
        elements = (substitute(element, _ALONE) for element in value.known.flat)
        known = Known(value.type, pack(elements, value.known.shape, value.dtype))
        return patch.add("bevel.ShapeFusion", results=(known,))
    if S not in value.shape:
        return value
    last = patch.add("Slice", value, [S - 1], [S], [value.shape.index(S)])
    last.type = value.type.with_shape(1 if dim == S else dim for dim in value.shape)
    return last
