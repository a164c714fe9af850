"""Removing work that changes nothing, and giving what is left one spelling."""

from collections.abc import Sequence

import numpy as np

from bevel.dims import product
from bevel.graph import Node, Value, present
from bevel.ops import movement, reductions
from bevel.ops.traits import having
from bevel.passes.fold import compute, is_computable
from bevel.passes.rewrite import RESHAPES, Constant, Match, Op, Pattern, rewrite, scalar, source

X, C = Pattern(), Constant()
REDUCTIONS = frozenset({"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd"})


@rewrite(Op(RESHAPES, X))
def join_reshapes(match: Match) -> Value | str:
    x, shape = match[X], match.node.output.shape
    if x.shape == shape or x.constant is not None or source(x, RESHAPES):
        result = match.reshape(x, shape)
        return "it is as short as can be" if source(result, RESHAPES) is x else result
    return "nothing reshapes its input"


@rewrite(Op("Transpose", X))
def join_transposes(match: Match) -> Value | str:
    x, order = match[X], movement.permutation(match.node)
    if x.constant is not None or source(x, ["Transpose"]) or list(order) == sorted(order):
        return match.transpose(x, order)
    return "nothing transposes its input"


@rewrite(Op(["Cast", "Expand", "Concat", "Split"], X))
def drop_unchanged_type(match: Match) -> Value | str:
    node, x = match.node, match[X]
    if (node.op == "Concat" and len(node.inputs) > 1) or len(node.outputs) > 1:
        return "it joins or splits"
    return x if x.type == node.output.type else "it changes the type"


@rewrite(Op("Concat"))
def drop_empty_pieces(match: Match) -> Value | str:
    node = match.node
    pieces = [x for x in present(node.inputs) if x.shape[node.attributes["axis"]] != 0]
    return (
        match.copy(node, *pieces).output
        if 0 < len(pieces) < len(node.inputs)
        else "none is empty, or all are"
    )


@rewrite(Op("Concat"))
def extend_earlier_concat(match: Match) -> Value | str:
    """A dense block joins all its features so far for each layer. Nested, they stay in place."""
    node, pieces = match.node, present(match.node.inputs)
    while other := next((x for x in pieces[0].readers if _begins(x, node, pieces)), None):
        pieces = [other.output, *pieces[len(other.inputs) :]]
    if len(pieces) == len(node.inputs):
        return "no other Concat joins its first pieces"
    return match.copy(node, *pieces).output


def _begins(other: Node, node: Node, pieces: Sequence[Value]) -> bool:
    is_alike = (other.op, other.attributes) == (node.op, node.attributes)
    is_shorter = is_alike and 1 < len(other.inputs) < len(pieces)
    return is_shorter and all(a is b for a, b in zip(other.inputs, pieces, strict=False))


@rewrite(Op("Slice", X))
def drop_whole_slice(match: Match) -> Value | str:
    whole = [(0, 1, size) for size in match[X].shape]
    return (
        match[X]
        if list(map(tuple, movement.slice_ranges(match.node))) == whole
        else "it takes a part"
    )


@rewrite(Op("Pad", X))
def drop_empty_pad(match: Match) -> Value | str:
    before, after = movement.pad_amounts(match.node)
    return match[X] if all(amount == 0 for amount in (*before, *after)) else "it pads"


@rewrite(X * C | X / C | Op("Pow", X, C))
def drop_times_one(match: Match) -> Value | str:
    same_shape = match[X].shape == match.node.output.shape
    return match[X] if same_shape and np.all(match.array(C) == 1) else "it scales or broadcasts"


@rewrite(Op("Pow", X, C))
def multiply_small_power(match: Match) -> Value | str:
    x, exponent = match[X], scalar(match[C])
    if exponent not in (2, 3):
        return "the exponent is not 2 or 3"
    square = match.add("Mul", x, x)
    return square if exponent == 2 else match.add("Mul", square, x)


@rewrite(Op(having("elementwise")))
def compute_before_expanding(match: Match) -> Value | str:
    """Masks are often spread over all queries first, and only then inverted, cast and scaled."""
    node, shape = match.node, match.node.output.shape
    inputs = [x and (source(x, ["Expand"]) or x) for x in node.inputs]
    if tuple(inputs) == node.inputs or node.op in ("PRelu", "Div", "Mod"):
        return "no input is expanded, or its operator cannot move"
    small = match.copy(node, *inputs)
    if small.output.shape == shape:
        return small.output
    if is_computable(small) and all(x.constant is not None for x in present(inputs)):
        return match.add("Expand", match.constant(compute(small)[0]), shape)
    return match.add("Expand", small.output, shape)


INNER_CAST = Op("Cast", X)


@rewrite(Op("Cast", INNER_CAST), shared=True)
def skip_exact_cast(match: Match) -> Value | str:
    """A cast that loses nothing makes no difference to the cast after it."""
    first, middle, last = match[X].dtype, match[INNER_CAST].dtype, match.node.output.dtype
    if any(dtype.kind not in "biuf" for dtype in (first, middle, last)):
        return "a type is not a plain number"
    widens = first.kind == middle.kind and first.itemsize <= middle.itemsize
    return (
        match.copy(match.node, match[X]).output
        if widens or first.kind == "b"
        else "the first cast loses something"
    )


REDUCED = Op(REDUCTIONS, X)


@rewrite(Op(RESHAPES, REDUCED))
def keep_reduced_axes(match: Match) -> Value | str:
    reduction = match.producer(REDUCED)
    axes = reductions.reduced_axes(reduction)
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(match[X].shape))
    if match.node.output.shape != kept:
        return "the reshape does more than restore axes"
    return match.copy(reduction, *reduction.inputs, keepdims=1).output


TOTAL = Op("ReduceSum", X)


@rewrite(TOTAL / C | TOTAL * C)
def sum_over_count(match: Match) -> Value | str:
    x, axes = match[X], reductions.reduced_axes(match.producer(TOTAL))
    count, number = product(x.shape[axis] for axis in axes), scalar(match[C])
    if x.dtype.kind != "f" or not axes or not isinstance(count, int) or count == 0:
        return "it is not of floats, or the count is open"
    if number != (count if match.node.op == "Div" else float(x.dtype.type(1 / count))):
        return "the divisor is not the count"
    return match.add("ReduceMean", x, list(axes), keepdims=int(match[TOTAL].rank == x.rank))


CLEANUP = (
    join_reshapes,
    join_transposes,
    drop_unchanged_type,
    drop_empty_pieces,
    extend_earlier_concat,
    drop_whole_slice,
    drop_empty_pad,
    drop_times_one,
    multiply_small_power,
    compute_before_expanding,
    skip_exact_cast,
    keep_reduced_axes,
    sum_over_count,
)
