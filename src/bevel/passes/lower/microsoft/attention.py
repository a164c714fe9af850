"""Attention, QAttention and MultiHeadAttention, spelled as an exporter would."""

import math
from collections.abc import Sequence

import numpy as np

from bevel.dims import Dim, equal
from bevel.graph import Node, Value, present
from bevel.ops.encoders import filled_length, is_for_gpus, projection_widths
from bevel.passes.lower.microsoft.products import scaled_integer_product
from bevel.passes.lower.registry import lowering
from bevel.passes.rewrite import Patch, Replacement


def _by_heads(patch: Patch, x: Value) -> Value:
    heads, (batch, length, width) = patch.node.attributes["num_heads"], x.shape
    return patch.transpose(patch.reshape(x, (batch, length, heads, width // heads)), (0, 2, 1, 3))


def _counting(patch: Patch, start: Dim, count: Dim) -> Value:
    return patch.add("Range", patch.dims(start), patch.dims(start + count), patch.dims(1))


def _rows(patch: Patch, x: Value, start: Dim, end: Dim, axis: int = 2) -> Value:
    shape = (*x.shape[:axis], end - start, *x.shape[axis + 1 :])
    return patch.reshape(patch.add("Slice", x, [start], [end], [axis]), shape)


def _visible(patch: Patch, mask: Value, batch: Dim, keys: Dim) -> Value:
    """A mask holds flags, or else where each sequence ends and then perhaps where it starts."""
    if mask.rank > 1:
        flags = patch.add("Greater", mask, 0)
        return patch.reshape(flags, (batch, 1, mask.shape[1] if mask.rank == 3 else 1, keys))

    def bound(start: Dim) -> Value:
        given = patch.cast(_rows(patch, mask, start, start + batch, axis=0), np.int64)
        return patch.reshape(given, (batch, 1, 1, 1))

    places = _counting(patch, 0, keys)
    before_end = patch.add("Less", places, bound(0))
    if not patch.graph.facts.decide(equal(mask.size, 2 * batch), usually=False):
        return before_end
    return patch.add("And", before_end, patch.add("GreaterOrEqual", places, bound(batch)))


def _causal(patch: Patch, queries: Dim, keys: Dim, past: Dim) -> Value:
    """The last query sees every key, even where there are more new keys than queries."""
    last = _counting(patch, past, queries)
    if patch.graph.facts.resolve(past + queries) != patch.graph.facts.resolve(keys):
        is_last = patch.add("Equal", last, patch.dims(past + queries - 1))
        last = patch.add("Where", is_last, patch.dims(keys), last)
    return patch.add("LessOrEqual", _counting(patch, 0, keys), patch.reshape(last, (queries, 1)))


def _attend(
    patch: Patch, operands: Sequence[Value], mask: Value | None, bias: Value | None, past: Dim
) -> tuple[Value, Value]:
    """The result with its heads joined, and the scores. Masks are added, as ONNX Runtime does."""
    (q, k, v), attributes = operands, patch.node.attributes
    (batch, heads, queries, width), keys = q.shape, k.shape[2]
    scale = attributes.get("scale") or 1 / math.sqrt(max(patch.graph.facts.concrete(width), 1))
    scores = patch.add("Mul", patch.add("MatMul", q, patch.transpose(k, (0, 1, 3, 2))), scale)
    zero, penalty = patch.constant(0, q.dtype), None
    if mask is not None and not (mask.rank == 2 and mask.shape[1] == 1):
        filler = attributes.get("mask_filter_value", -10000.0)
        penalty = patch.add("Where", _visible(patch, mask, batch, keys), zero, filler)
    if attributes.get("unidirectional") == 1:
        lowest = np.finfo(q.dtype).min
        penalty = patch.add("Where", _causal(patch, queries, keys, past), penalty or zero, lowest)
    if terms := present([bias, penalty]):
        scores = patch.add("Add", scores, patch.add("Add", *terms) if terms[1:] else terms[0])
    y = patch.add("MatMul", patch.add("Softmax", scores, axis=-1), v)
    joined = patch.reshape(patch.transpose(y, (0, 2, 1, 3)), (batch, queries, heads * v.shape[3]))
    return joined, scores


def _self_attention(
    patch: Patch, projected: Value, mask: Value | None, past: Value | None, bias: Value | None
) -> Replacement:
    node = patch.node
    if is_for_gpus(node):
        return None
    if offset := node.input(2):
        projected = patch.add("Add", projected, offset)
    split = patch.add_node("Split", projected, list(projection_widths(node)), axis=2, outputs=3)
    q, *pair = (_by_heads(patch, x) for x in present(split.outputs))
    if past is not None:
        earlier = (patch.add("Gather", past, np.array(index), axis=0) for index in (0, 1))
        pair = [patch.add("Concat", *both, axis=2) for both in zip(earlier, pair, strict=True)]
    y, _ = _attend(patch, (q, *pair), mask, bias, past.shape[3] if past else 0)
    if not present(node.outputs[1:]):
        return y
    return [y, patch.add("Concat", *(patch.reshape(x, (1, *x.shape)) for x in pair), axis=0)]


@lowering("com.microsoft.Attention")
def attention(patch: Patch, x: Value, weights: Value, *_: Value | None, node: Node) -> Replacement:
    return _self_attention(patch, patch.add("MatMul", x, weights), *map(node.input, (3, 4, 5)))


@lowering("com.microsoft.QAttention")
def quantized_attention(patch: Patch, *_: Value | None, node: Node) -> Replacement:
    projected = scaled_integer_product(patch, *map(node.input, (0, 1, 3, 4, 6, 7)))
    return _self_attention(patch, projected, node.input(5), node.input(8), None)


def _of_beams(patch: Patch, past: Value, beams: Value) -> Value:
    """Each row of the past from the beam that wrote it."""
    (groups, count, _), (batch, _, length, _) = beams.shape, past.shape
    firsts = patch.add("Mul", _counting(patch, 0, groups), patch.dims(count))
    chosen = patch.cast(_rows(patch, beams, 0, length), np.int64)
    chosen = patch.add("Add", chosen, patch.reshape(firsts, (groups, 1, 1)))
    places = patch.add("Expand", patch.reshape(chosen, (batch, 1, length, 1)), past.shape)
    return patch.add("GatherElements", past, places, axis=0)


@lowering("com.microsoft.MultiHeadAttention")
def multi_head_attention(patch: Patch, *_: Value | None, node: Node) -> Replacement:
    """Keys and values that come by heads have had their bias."""
    if is_for_gpus(node):
        return None
    operands, start, used = [], 0, filled_length(node)
    for x in present(node.inputs[:3]):
        if x.rank == 3 and (bias := node.input(3)):
            x = patch.add("Add", x, _rows(patch, bias, start, start + x.shape[2], axis=0))
            start += patch.graph.facts.concrete(x.shape[2])
        operands.append(x if x.rank == 4 else _by_heads(patch, x))
    kept = operands[1:]
    for index, past in enumerate(present(node.inputs[6:8])):
        new, earlier = kept[index], _rows(patch, past, 0, used) if node.input(8) else past
        kept[index] = operands[1 + index] = patch.add("Concat", earlier, new, axis=2)
        if node.input(8):
            unused = _rows(patch, past, used + new.shape[2], past.shape[2])
            kept[index] = patch.add("Concat", earlier, new, unused, axis=2)
        if beams := node.input(9):
            operands[1 + index] = patch.add("Concat", _of_beams(patch, earlier, beams), new, axis=2)
    y, scores = _attend(patch, operands, node.input(4), node.input(5), used)
    return [y, *kept, scores]
