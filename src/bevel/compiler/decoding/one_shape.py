"""Making the past's length a number that kernels read, so that every token has the same shapes."""

from typing import Any

from bevel.compiler.decoding.step import S
from bevel.compiler.specialize.carving import needed_nodes, outer_symbols
from bevel.dims import Dim, Expr, symbols_of
from bevel.dims.real import STEPS
from bevel.graph import Graph, Node, Value, present
from bevel.ops import movement
from bevel.ops.traits import traits_of
from bevel.passes.rewrite import Patch
from bevel.program.decoder import MOST_NUMBERS, PAST

# These operators take such a number as data, beside the element-wise ones.
_TAKE_NUMBERS = ("Gather", "bevel.Store", "bevel.CausalAttention")


def make_steady(graph: Graph) -> list[Dim] | None:
    """Gives what the input of numbers must hold. After None, the graph is of no further use."""
    for node in reversed(list(graph)):
        if node in graph and node.op in _REWRITES and not _moves(node.output.shape):
            patch = Patch(node)
            if (result := _REWRITES[node.op](patch, node)) is not None:
                patch.replace_outputs(result)
                patch.commit()
    numbers: list[Dim] = []
    read: dict[tuple[Any, ...], Value] = {}
    for node in needed_nodes(list(graph), graph.outputs):
        values = present((*node.inputs, *node.outputs))
        if any(_moves(v.shape) for v in values) or any(
            PAST in outer_symbols(b) for b in node.subgraphs
        ):
            return None
        for port, value in enumerate(node.inputs):
            if value is None or not _holds_past(value):
                continue
            elements, traits = value.contents.ravel().tolist(), traits_of(node.op)
            is_data = traits.elementwise or node.op in _TAKE_NUMBERS or (traits.moves and not port)
            if not is_data or not all(isinstance(n, int) or _is_integer(n) for n in elements):
                return None
            if (key := (value.type, *elements)) not in read:
                read[key] = _from_numbers(Patch(node), len(numbers), value)
                numbers += elements
            graph.set_input(node, port, read[key])
        if len(numbers) > MOST_NUMBERS:
            return None
    return numbers


def _is_integer(element: Any) -> bool:
    return isinstance(element, Expr) and element.op not in STEPS


def _moves(dims: Any) -> bool:
    return PAST in symbols_of(dims)


def _holds_past(value: Value | None) -> bool:
    return bool(value and value.known is not None and value.constant is None) and _moves(
        value.contents.flat if value else ()
    )


def _from_numbers(patch: Patch, start: int, like: Value) -> Value:
    bounds = [min(start, MOST_NUMBERS)], [start + like.contents.size]
    own = patch.add("Slice", patch.graph.inputs[2], *bounds)
    return patch.cast(patch.reshape(own, like.shape), like.dtype)


def _counting(patch: Patch, start: Value, count: Dim) -> Value:
    steps = patch.add("Range", *map(patch.dims, (0, count, 1)))
    steps.type = steps.type.with_shape((count,))
    return patch.add("Add", patch.cast(steps, start.dtype), patch.reshape(start, ()))


def _range_from_zero(patch: Patch, node: Node) -> Value | None:
    start, _, delta = present(node.inputs)
    if not _holds_past(start) or delta.constant is None or delta.constant.item() != 1:
        return None
    return _counting(patch, start, node.output.shape[0])


def _slice_as_gather(patch: Patch, node: Node) -> Value | None:
    """The rows of a table, or of a count from zero, that belong to the new tokens."""
    x, ranges = present(node.inputs)[0], movement.slice_ranges(node)
    moving = [axis for axis, (start, *_) in enumerate(ranges) if _moves([start])]
    if len(moving) != 1 or node.output.shape[axis := moving[0]] != patch.graph.facts.resolve(S):
        return None
    start, step, _ = ranges[axis]
    others = (size for a, size in enumerate(x.shape) if a != axis)
    if step != 1 or node.output.shape[:axis] + node.output.shape[axis + 1 :] != tuple(others):
        return None
    places = _counting(patch, patch.dims(start), node.output.shape[axis])
    return patch.add("Gather", _whole_table(x, axis), places, axis=axis)


def _gather_from_whole_table(patch: Patch, node: Node) -> Value | None:
    x, places = present(node.inputs)
    table = _whole_table(x, node.attributes.get("axis", 0) % x.rank)
    return None if table is x else patch.copy(node, table, places).output


def _whole_table(x: Value, axis: int) -> Value:
    """What `x` was cut from, if it is the rows of a table up to the last token's."""
    node = x.producer
    if node is None or node.op != "Slice" or not _moves([x.shape[axis]]):
        return x
    table = present(node.inputs)[0]
    is_front = all((start, step) == (0, 1) for start, step, _ in movement.slice_ranges(node))
    same = all(a == axis or size == x.shape[a] for a, size in enumerate(table.shape))
    return table if is_front and same else x


_REWRITES = {
    "Range": _range_from_zero,
    "Slice": _slice_as_gather,
    "Gather": _gather_from_whole_table,
}
