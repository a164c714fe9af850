"""`softmax(scale * q @ k.T + mask) @ v` as one `bevel.Attention`.

Exporters put the scaling, masking and reshaping between the two MatMuls in any order. So those
steps are traced back from the Softmax, and then played again on the mask alone. A Where also
says which scores to keep, since adding to a NaN or an infinity would not discard it.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from bevel.dims import Dim, product
from bevel.graph import Node, Shape, Value, present
from bevel.passes.rewrite import RESHAPES, Match, Op, Pattern, rewrite, scalar, source

_MOST_STEPS = 8
# Adding this to a score gives the same as putting it in the score's place.
_ABSORBING = -1e30

SCORES, V, EMPTY_ROWS = Pattern(), Pattern(), Pattern()
SOFTMAX = Op("Softmax", SCORES)
GUARDED = Op("Where", Op("IsNaN", SOFTMAX) | EMPTY_ROWS, Pattern(), SOFTMAX)
WEIGHTS = SOFTMAX | GUARDED


@rewrite(Op("MatMul", WEIGHTS | Op(RESHAPES, WEIGHTS), V))
def attention(match: Match) -> Value | str:
    return _fused(match, outputs=1)


@rewrite(Op("MatMul", SOFTMAX | Op(RESHAPES, SOFTMAX), V), shared=True)
def attention_with_weights(match: Match) -> Value | str:
    """Many models give the weights out too. They become the fused node's second output."""
    return (
        "the values depend on the weights"
        if _depends_on(match[V], match[SOFTMAX])
        else _fused(match, outputs=2)
    )


def _depends_on(later: Value, earlier: Value) -> bool:
    reached, pending = {earlier}, [earlier]
    while pending and later not in reached:
        fresh = {v for node in pending.pop().readers for v in present(node.outputs)} - reached
        reached |= fresh
        pending += fresh
    return later in reached


def _fused(match: Match, outputs: int) -> Value | str:
    scores, weights, result = match[SCORES], present(match.node.inputs)[0], match.node.output
    axis = match.producer(SOFTMAX).attributes.get("axis", -1)
    if scores.dtype != np.float32 or scores.rank < 2 or axis % scores.rank != scores.rank - 1:
        return "the softmax is not over float32 rows"
    if not _same_matrices(weights, scores) or weights.shape[:-1] != result.shape[:-1]:
        return "the weights are regrouped or broadcast"
    path = next(_paths_to_matmul(scores, _MOST_STEPS), None)
    if path is None:
        return "no product leads to the scores alone"
    queries, keys = present(_producer(path[0]).inputs)
    if min(queries.rank, keys.rank, match[V].rank) < 2:
        return "an operand is a vector"
    queries, query_scale = _unscaled(match, queries)
    keys, key_scale = _unscaled(match, keys)
    frame = _frame([*path[::-1], source(queries, RESHAPES) or queries], scores)
    q = _by_heads(match, queries, path[0], frame)
    k = _by_heads(match, _swapped(match, keys), path[0], frame)
    v = _by_heads(match, match[V], weights, frame)
    masking = _scale_and_mask(match, path, frame)
    if q is None or k is None or v is None or masking is None or q.shape[:2] != frame:
        return "the heads or the mask do not line up"
    k, v = _unrepeated(match, k, v)
    if k.shape[:2] != v.shape[:2]:
        return "keys and values have different heads"
    scale, masks = masking
    scale *= query_scale * key_scale
    node = match.add_node("bevel.Attention", q, k, v, *masks, scale=scale, outputs=outputs)
    y, *shown = present(node.outputs)
    if shown:
        match.replace(match[SOFTMAX], match.reshape(shown[0], scores.shape))
    guarded = _with_zeroed_rows(match, y, v) if GUARDED in match else y
    return match.reshape(guarded, result.shape) if guarded else "its empty rows are not zeroed"


def _producer(value: Value) -> Node:
    assert value.producer is not None
    return value.producer


def _same_matrices(a: Value, b: Value) -> bool:
    """Whether the two differ only in how their leading axes are grouped."""
    return a.shape[-2:] == b.shape[-2:] and a.size == b.size


def _paths_to_matmul(scores: Value, steps: int) -> Iterator[list[Value]]:
    """Runs of values from a MatMul's result to `scores`, each read by the next alone."""
    node = scores.producer
    if node is None or scores.sole_reader is None:
        return
    if node.op == "MatMul":
        yield [scores]
    elif steps:
        for earlier in _candidates(node):
            if _same_matrices(earlier, scores):
                yield from ([*path, scores] for path in _paths_to_matmul(earlier, steps - 1))


def _candidates(node: Node) -> list[Value]:
    """The inputs that may be the scores, if the node is one that scales, masks or reshapes them."""
    inputs = present(node.inputs)
    if node.op in RESHAPES:
        return inputs[:1]
    if len(set(inputs)) < len(inputs):
        return []
    if node.op == "Where":
        return inputs[1:]
    if node.op in ("Sub", "Div"):
        return inputs[:1]
    return inputs if node.op in ("Add", "Mul", "Max") else []


def _factor(node: Node, x: Value) -> float | None:
    """The positive number that `node` multiplies `x` by, if that is what it does."""
    if node.op not in ("Mul", "Div"):
        return None
    number = scalar(node.input(1) if node.input(0) is x else node.input(0))
    if number is None or not 1e-6 < number < 1e6:
        return None
    return number if node.op == "Mul" else 1 / number if node.input(0) is x else None


def _unscaled(match: Match, x: Value, depth: int = 4) -> tuple[Value, float]:
    """Takes a constant factor out of `x`, from behind any views."""
    node = x.producer
    if node is None or not depth:
        return x, 1.0
    for operand in present(node.inputs):
        factor = _factor(node, operand)
        if factor is not None and operand.shape == x.shape:
            plain, more = _unscaled(match, operand, depth - 1)
            return plain, factor * more
    if viewed := source(x, {*RESHAPES, "Transpose"}):
        plain, factor = _unscaled(match, viewed, depth - 1)
        if plain is not viewed:
            return match.copy(node, plain, *node.inputs[1:]).output, factor
    return x, 1.0


def _swapped(match: Match, x: Value) -> Value:
    """`x` with its last two axes swapped, by undoing the model's own swap where there is one."""
    earlier = source(x, RESHAPES)
    if earlier is not None and _same_matrices(earlier, x):
        return match.reshape(_swapped(match, earlier), (*x.shape[:-2], *x.shape[:-3:-1]))
    return match.transpose(x, (*range(x.rank - 2), x.rank - 1, x.rank - 2))


def _frame(candidates: list[Value], scores: Value) -> tuple[Dim, Dim]:
    """Batch and heads. A model that joins the two axes shows them apart at its mask or queries."""
    count = product(scores.shape[:-2])
    for value in candidates:
        leading = value.shape[:-2]
        if len(leading) >= 2 and product(leading) == count:
            return leading[0], product(leading[1:])
    return 1, count


def _by_heads(match: Match, x: Value, scores: Value, frame: tuple[Dim, Dim]) -> Value | None:
    """An operand that broadcasts over the leading axes of `scores`, as [batch, heads, ...]."""
    full = scores.shape[:-2]
    shape = (1,) * (scores.rank - x.rank) + x.shape
    leading = _regrouped(shape[:-2], full, frame)
    return None if leading is None else match.reshape(x, (*leading, *shape[-2:]))


def _regrouped(own: Shape, full: Shape, frame: tuple[Dim, Dim]) -> Shape | None:
    if own == full:
        return frame
    if product(own) == 1:
        return 1, 1
    if len(full) < 2 or full[0] != frame[0]:
        return None
    # Each head serves consecutive heads only if the axes that broadcast are the last ones.
    heads = next((axis for axis in range(1, len(full)) if own[axis] != full[axis]), len(full))
    return (own[0], product(own[1:])) if product(own[heads:]) == 1 else None


def _unrepeated(match: Match, k: Value, v: Value) -> tuple[Value, Value]:
    """Keys and values from before each head was repeated for a group of query heads."""
    keys, values = _before_repeat(match, k), _before_repeat(match, v)
    return (keys, values) if keys.shape[:2] == values.shape[:2] else (k, v)


def _before_repeat(match: Match, x: Value) -> Value:
    expanded = source(x, RESHAPES) or x
    original = source(expanded, ["Expand"])
    if original is None or original.shape[-2:] != x.shape[2:] or not _same_matrices(expanded, x):
        return x
    return _by_heads(match, original, expanded, (x.shape[0], x.shape[1])) or x


def _unexpanded(x: Value) -> Value:
    while earlier := source(x, ["Expand"]):
        x = earlier
    return x


def _uniform(x: Value) -> float | None:
    """The number that fills `x`, if one does."""
    x = _unexpanded(x)
    array = x.constant
    if array is None and x.producer is not None and x.producer.op == "ConstantOfShape":
        array = x.producer.attributes.get("value", np.zeros(1))
    if array is None or array.size == 0 or not np.all(array == array.flat[0]):
        return None
    return float(array.flat[0])


def _scale_and_mask(
    match: Match, path: list[Value], frame: tuple[Dim, Dim]
) -> tuple[float, list[Value]] | None:
    """What the steps along `path` do to the scores: one factor, one sum, and which are kept."""
    scale, mask, keep = 1.0, None, None
    steps = [(x, _producer(y)) for x, y in pairwise(path) if not source(y, RESHAPES)]

    def operand(value: Value, node: Node) -> Value | None:
        result = _by_heads(match, _unexpanded(value), node.output, frame)
        return result if result is not None and result.shape[1] in (1, frame[1]) else None

    for x, node in steps:
        other = next(value for value in reversed(present(node.inputs)) if value is not x)
        if node.op in ("Mul", "Div"):
            if (factor := _factor(node, x)) is None:
                return None
            scale, mask = scale * factor, mask and match.add("Mul", mask, factor)
        elif node.op in ("Add", "Sub"):
            if _uniform(other) == 0:
                continue
            if (term := operand(other, node)) is None:
                return None
            term = term if node.op == "Add" else match.add("Neg", term)
            mask = match.add("Add", mask, term) if mask else term
        elif node.op == "Max":
            if (floor := _uniform(other)) is None or not floor <= _ABSORBING:
                return None
            mask = match.add("Max", mask or match.constant([[[[0]]]], x.dtype), floor)
        else:
            number = _uniform(other)
            filler = operand(other, node) if number is None else number
            if filler is None or (kept := operand(present(node.inputs)[0], node)) is None:
                return None
            kept = kept if node.input(1) is x else match.add("Not", kept)
            mask = match.add("Where", kept, mask or match.constant(0, x.dtype), filler)
            keep = match.add("And", keep, kept) if keep else kept
    return scale, present([mask, keep])


def _with_zeroed_rows(match: Match, y: Value, v: Value) -> Value | None:
    """The result when whole rows of weights are set to zero: there it is 0, or NaN if `v` is."""
    batch, heads, length, width = y.shape
    guard = match.producer(GUARDED)
    if _uniform(present(guard.inputs)[1]) != 0 or guard.output.shape != match[SCORES].shape:
        return None
    if EMPTY_ROWS not in match:
        rows = match.add("IsNaN", y)
    elif match[EMPTY_ROWS].shape[-1:] == (1,):
        spread = match.add("Expand", match[EMPTY_ROWS], (*guard.output.shape[:-1], 1))
        rows = match.reshape(spread, (batch, heads, length, 1))
    else:
        return None
    zeros = match.add("Mul", match.add("ReduceSum", v, [2]), 0)
    if v.shape[1] not in (1, heads):
        groups = (batch, v.shape[1], heads // v.shape[1], length)
        y, zeros = (
            match.reshape(y, (*groups, width)),
            match.reshape(zeros, (*v.shape[:2], 1, 1, width)),
        )
        rows = match.reshape(rows, (*groups, 1)) if EMPTY_ROWS in match else match.add("IsNaN", y)
    return match.add("Where", rows, zeros, y)
