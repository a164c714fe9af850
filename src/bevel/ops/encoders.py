"""The layers that ONNX Runtime's transformer optimizer fuses. ONNX has no schemas for them."""

from collections.abc import Sequence

import numpy as np

from bevel import dims
from bevel.dims import Dim, Facts
from bevel.errors import quoted
from bevel.graph import DType, Node, TensorType, Value, present
from bevel.ops.checks import check, check_rank, check_shape, check_stretches, common_dtype, single
from bevel.ops.cost import per_output
from bevel.ops.registry import NoRule, rule

_INT32, _FLOAT32 = np.dtype(np.int32), np.dtype(np.float32)


def projection_widths(node: Node) -> Sequence[Dim]:
    """Of the queries, keys and values, which an Attention's weights hold side by side."""
    total = present(node.inputs)[1].shape[1]
    widths: Sequence[Dim] = node.attributes.get("qkv_hidden_sizes") or [total // 3] * 3
    return widths


def is_for_gpus(node: Node) -> bool:
    """Whether an attention node has a form that ONNX Runtime's CPU provider lacks too."""
    if node.op_type == "MultiHeadAttention":
        return node.input(1) is None or node.input(2) is None
    return any(node.attributes.get(name) for name in ("do_rotary", "past_present_share_buffer"))


def _head_width(facts: Facts, width: Dim, heads: int) -> Dim:
    check(heads > 0, "num_heads must be positive")
    facts.require(dims.equal(width % heads, 0), "{} features are not {} heads", width, heads)
    return width // heads


def _check_masks(mask: Value | None, bias: Value | None, *scores: Dim) -> None:
    batch, _, queries, keys = scores
    if bias is not None:
        check_rank(bias, 4)
        check_stretches(bias, scores)
    if mask is None:
        return
    check(mask.dtype == _INT32, f"the mask {quoted(mask.name)} must be int32")
    check_rank(mask, 1, 3)
    if mask.rank == 1:
        forms = (dims.equal(mask.size, size) for size in (batch, 2 * batch, 3 * batch + 2))
        complaint = "a mask of {} positions does not suit a batch of {}"
        mask.graph.facts.require(dims.less(0, sum(forms)), complaint, mask.size, batch)
    elif mask.rank == 3:
        check_shape(mask, batch, queries, keys)
    elif mask.shape[1] != 1:  # ONNX Runtime takes a mask of one column for none.
        check_shape(mask, batch, keys)


def _projection_cost(node: Node) -> Dim:
    (x, weights), widths = present(node.inputs)[:2], projection_widths(node)
    return 2 * x.shape[0] * x.shape[1] * (weights.size + x.shape[1] * (widths[0] + widths[2]))


def _self_attention(
    node: Node, dtype: DType, mask: Value | None, past: Value | None, bias: Value | None = None
) -> list[TensorType]:
    if is_for_gpus(node):
        raise NoRule(node.op)
    (x, weights), facts = present(node.inputs)[:2], node.graph.facts
    check_rank(x, 3)
    check_rank(weights, 2)
    (batch, length, depth), widths = x.shape, projection_widths(node)
    check(len(widths) == 3 and widths[0] == widths[1], "qkv_hidden_sizes must be n, n and m")
    check_shape(weights, depth, sum(widths))
    check_shape(node.input(2), sum(widths))
    heads = node.attributes.get("num_heads", 0)
    width, v_width = (_head_width(facts, each, heads) for each in widths[1:])
    total = length
    if past is not None:
        check_rank(past, 5)
        check_shape(past, 2, batch, heads, past.shape[3], width)
        total += past.shape[3]
    if past is not None or present(node.outputs[1:]):
        facts.same(width, v_width, "with a cache, keys and values must be of one width")
    _check_masks(mask, bias, batch, heads, length, total)
    return [
        TensorType(dtype, (batch, length, widths[2])),
        TensorType(dtype, (2, batch, heads, total, width)),
    ]


@rule("com.microsoft.Attention", cost=_projection_cost)
def attention(x: Value, weights: Value, *_: Value | None, node: Node) -> list[TensorType]:
    dtype = common_dtype(x, weights, *map(node.input, (2, 4, 5)))
    return _self_attention(node, dtype, *map(node.input, (3, 4, 5)))


@rule("com.microsoft.QAttention", cost=_projection_cost)
def quantized_attention(
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    *_: Value | None,
    node: Node,
) -> list[TensorType]:
    check_stretches(x_scale, (1,))
    check_stretches(weight_scale, weights.shape[-1:])
    dtype = common_dtype(bias, x_scale, weight_scale, node.input(8))
    return _self_attention(node, dtype, node.input(5), node.input(8))


def filled_length(node: Node) -> Dim:
    """How many of the rows of a MultiHeadAttention's past are in use."""
    past, length = node.input(6), node.input(8)
    if past is None:
        return 0
    filled: Dim = past.shape[2] if length is None else single(length)
    return filled


def _attention_cost(node: Node) -> Dim:
    (q, k), past = present(node.inputs)[:2], node.input(6)
    return 2 * (q.size + node.output.size) * (k.shape[-2] + (past.shape[2] if past else 0))


@rule("com.microsoft.MultiHeadAttention", cost=_attention_cost)
def multi_head_attention(
    q: Value,
    k: Value | None = None,
    v: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    scores_bias: Value | None = None,
    past_k: Value | None = None,
    past_v: Value | None = None,
    filled: Value | None = None,
    beams: Value | None = None,
    *,
    node: Node,
    facts: Facts,
    num_heads: int = 0,
) -> list[TensorType]:
    if k is None or v is None:
        raise NoRule(node.op)
    check_rank(q, 3)
    check_rank(k, 3, 4)
    check_rank(v, k.rank)
    batch, length, hidden = q.shape
    width = _head_width(facts, hidden, num_heads)
    v_width = v.shape[3] if v.rank == 4 else _head_width(facts, v.shape[2], num_heads)
    total = k.shape[-2]
    for x, each in ((k, width), (v, v_width)):
        by_heads = (num_heads, total, each)
        check_shape(x, batch, *(by_heads if x.rank == 4 else (total, num_heads * each)))
    check_shape(bias, 2 * hidden + num_heads * v_width)
    check((past_k is None) == (past_v is None), "past_key and past_value come together")
    rows = total
    if past_k is not None:
        check_rank(past_k, 4)
        check_shape(past_k, batch, num_heads, past_k.shape[2], width)
        check_shape(past_v, batch, num_heads, past_k.shape[2], v_width)
        used = filled_length(node)
        rows = total = total + used
        if filled is not None:
            rows = past_k.shape[2]
            for side in (dims.less_equal(0, used), dims.less_equal(total, rows)):
                facts.require(side, "{} keys do not fit a cache of {}", total, rows)
    if beams is not None:
        check(past_k is not None and filled is not None, "beams need a past and its length")
        check_rank(beams, 3)
        check_shape(beams, *beams.shape[:2], rows)
        facts.same(beams.shape[0] * beams.shape[1], batch, "the beams do not suit the batch")
    _check_masks(mask, scores_bias, batch, num_heads, length, total)
    dtype = common_dtype(q, k, v, bias, scores_bias, past_k, past_v)
    return [
        TensorType(dtype, (batch, length, num_heads * v_width)),
        TensorType(dtype, (batch, num_heads, rows, width)),
        TensorType(dtype, (batch, num_heads, rows, v_width)),
        TensorType(dtype, (batch, num_heads, length, total)),
    ]


@rule(
    "com.microsoft.EmbedLayerNormalization",
    "com.microsoft.QEmbedLayerNormalization",
    cost=per_output(10),
)
def embed_and_normalize(
    ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    scale: Value,
    bias: Value,
    mask: Value | None = None,
    *rest: Value | None,
    node: Node,
    facts: Facts,
) -> list[TensorType]:
    is_quantized = node.op_type.startswith("Q")
    check_rank(ids, 2)
    check_rank(words, 2)
    check((segment_ids is None) == (segments is None), "segment ids and their table come together")
    for table in present([positions, segments]):
        check_shape(table, *table.shape[:1], words.shape[1])
    for value, shape in ((segment_ids, ids), (mask, ids)):
        check_shape(value, *shape.shape)
    for value in (scale, bias):
        check_shape(value, words.shape[1])
    if not is_quantized and present(rest):
        check_stretches(rest[0], ids.shape)
    else:
        lengths = ids.shape[1], positions.shape[0]
        facts.require(dims.less_equal(*lengths), "{} tokens exceed its {} positions", *lengths)
    dtype = _FLOAT32 if is_quantized else common_dtype(words, positions, segments, scale, bias)
    embedded = TensorType(dtype, (*ids.shape, words.shape[1]))
    return [embedded, TensorType(_INT32, ids.shape[:1]), embedded]
