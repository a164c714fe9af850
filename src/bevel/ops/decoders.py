"""ONNX Runtime's operators for language models."""

from typing import NamedTuple

import numpy as np

from bevel import dims
from bevel.dims import Dim, Facts
from bevel.graph import Node, TensorType, Value, present
from bevel.ops.checks import (
    axis_of,
    check,
    check_rank,
    check_shape,
    check_single,
    check_stretches,
    common_dtype,
    one_of,
    single,
)
from bevel.ops.cost import per_output
from bevel.ops.registry import rule

GROUPED = "com.microsoft.GroupQueryAttention"


class GroupedInputs(NamedTuple):
    """Of a GroupQueryAttention. `lasts` is each sequence's last position after this step."""

    query: Value
    key: Value | None
    value: Value | None
    past_key: Value | None
    past_value: Value | None
    lasts: Value
    total: Value
    cos: Value | None
    sin: Value | None
    positions: Value | None
    bias: Value | None
    sinks: Value | None
    key_scale: Value | None
    value_scale: Value | None
    query_gain: Value | None
    key_gain: Value | None
    counts: Value | None

    @classmethod
    def of(cls, node: Node) -> "GroupedInputs":
        check(len(node.inputs) <= len(cls._fields), f"it takes at most {len(cls._fields)} inputs")
        needed = "it needs a query, seqlens_k and total_sequence_length"
        check(all(node.input(port) for port in (0, 5, 6)), needed)
        return cls._make(map(node.input, range(len(cls._fields))))


def head_width(node: Node) -> int:
    heads, shared = (node.attributes.get(name, 0) for name in ("num_heads", "kv_num_heads"))
    complaint = "num_heads must be a positive multiple of kv_num_heads"
    check(0 < shared <= heads and heads % shared == 0, complaint)
    query = present(node.inputs)[0]
    check_rank(query, 3)
    return _width_of(query, heads if node.input(1) else heads + 2 * shared)


def _width_of(x: Value, heads: int) -> int:
    width: int = x.graph.facts.concrete(x.shape[2])
    check(width > 0 and width % heads == 0, f"{width} features do not divide into {heads} heads")
    return width // heads


def _check_tables(cos: Value | None, sin: Value | None, width: int) -> None:
    check(None not in (cos, sin), "it needs cos_cache and sin_cache")
    assert cos is not None
    check_rank(cos, 2)
    check_shape(sin, *cos.shape)
    pairs = cos.graph.facts.concrete(cos.shape[1])
    check(0 < 2 * pairs <= width, f"cannot rotate {2 * pairs} of {width} features")


def _check_integers(*values: Value | None) -> None:
    check(all(v.dtype.kind == "i" for v in present(values)), "lengths and ids must be integers")


def _grouped_cost(node: Node) -> Dim:
    length, caches = node.output.shape[1], present(node.outputs[1:3])
    return 2 * node.output.size * (2 * (caches[0].shape[2] if caches else length) - length)


@rule(GROUPED, cost=_grouped_cost)
def group_query_attention(
    *_: Value | None,
    node: Node,
    facts: Facts,
    local_window_size: int = -1,
    sliding_window_cache: int = 0,
    causal: int = 1,
    qk_output: int = 0,
) -> list[TensorType]:
    x = GroupedInputs.of(node)
    width, (batch, length, _width) = head_width(node), x.query.shape
    heads, shared = node.attributes["num_heads"], node.attributes["kv_num_heads"]
    one_of("qk_output", qk_output, 0, 1, 2)
    check(bool(qk_output) == bool(present(node.outputs[3:])), "qk_output and output_qk go together")
    check(local_window_size != 0, "local_window_size must be positive, or -1")
    check(causal == 1 or local_window_size < 0, "a local window must be causal")
    check((x.key is None) == (x.value is None), "key and value come together")
    check((x.past_key is None) == (x.past_value is None), "past_key and past_value come together")
    if x.key is not None:
        check_rank(x.key, 3)
        rows = length if appends(node) else 0
        check_shape(x.key, batch, rows, shared * width)
        check_shape(x.value, batch, rows, shared * width)
    _check_integers(x.lasts, x.total, x.positions, x.counts)
    for each in present([x.lasts, x.counts]):
        facts.same(each.size, batch, "there must be one length for each of {} sequences", batch)
    total = single(x.total)
    facts.require(dims.less(0, total), "total_sequence_length is {}, but must be positive", total)
    dtype = common_dtype(x.query, x.key, x.value, x.cos, x.sin, x.bias, x.sinks)
    cache = TensorType(dtype, (batch, shared, total, width))
    if x.past_key is not None and x.past_value is not None:
        check_rank(x.past_key, 4)
        room = x.past_key.shape[2]
        packed = (width + 1) // 2 if node.attributes.get("kv_cache_bit_width") == 4 else width
        for past in (x.past_key, x.past_value):
            check_shape(past, batch, shared, room, packed)
        if sliding_window_cache:
            fitting = dims.less_equal(local_window_size, room) if local_window_size > 0 else 0
            facts.require(fitting, "a windowed cache must hold its local window")
        rows = room if sliding_window_cache else facts.maximum(room, total)
        cache = TensorType(common_dtype(x.past_key, x.past_value), (batch, shared, rows, packed))
    if node.attributes.get("do_rotary"):
        _check_tables(x.cos, x.sin, width)
    if x.bias is not None:
        check_rank(x.bias, 4)
        check_stretches(x.bias, (batch, heads, length, x.bias.shape[3]))
    check_shape(x.sinks, heads)
    check_shape(x.query_gain, width)
    check_shape(x.key_gain, width)
    scores = TensorType(dtype, (batch, heads, length, total))
    return [TensorType(dtype, (batch, length, heads * width)), cache, cache, scores]


def appends(node: Node) -> bool:
    """False for a layer that only reads another's cache, and so has keys of length zero."""
    key = node.input(1)
    if key is None or node.input(3) is None or key.shape[1] == present(node.inputs)[0].shape[1]:
        return True
    return not node.graph.facts.decide(dims.equal(key.shape[1], 0), usually=False)


def rotary_heads(node: Node) -> tuple[Dim, int]:
    """How many heads the input of ONNX Runtime's RotaryEmbedding has, and their width."""
    x, _, cos, _ = present(node.inputs)
    concrete = node.graph.facts.concrete
    if x.rank == 4:
        return x.shape[1], concrete(x.shape[3])
    heads = node.attributes.get("num_heads") or concrete(x.shape[2]) // (2 * concrete(cos.shape[1]))
    return heads, _width_of(x, max(heads, 1))


@rule("com.microsoft.RotaryEmbedding", cost=per_output(4))
def rotary_embedding(
    x: Value, positions: Value, cos: Value, sin: Value, *, node: Node, rotary_embedding_dim: int = 0
) -> TensorType:
    check_rank(x, 3, 4)
    check_rank(cos, 2)
    _check_tables(cos, sin, rotary_heads(node)[1])
    if rotary_embedding_dim:
        check_shape(cos, cos.shape[0], rotary_embedding_dim // 2)
    _check_integers(positions)
    if positions.rank < 2:
        check_single(positions)
    else:
        check_shape(positions, x.shape[0], x.shape[-2])
    return TensorType(common_dtype(x, cos, sin), x.shape)


@rule("SimplifiedLayerNormalization", cost=per_output(4))
def simplified_normalization(x: Value, scale: Value, *, axis: int = -1) -> list[TensorType]:
    axis = axis_of(axis, x.rank)
    check_stretches(scale, x.shape)
    statistic = TensorType(np.dtype(np.float32), (*x.shape[:axis], *[1] * (x.rank - axis)))
    return [TensorType(scale.dtype, x.shape), statistic]


@rule("com.microsoft.SkipSimplifiedLayerNormalization", cost=per_output(6))
def skip_simplified_normalization(
    x: Value, skip: Value, scale: Value, bias: Value | None = None
) -> list[TensorType]:
    check_rank(x, 2, 3)
    check_stretches(skip, x.shape)
    check_shape(scale, x.shape[-1])
    check_shape(bias, x.shape[-1])
    result = TensorType(common_dtype(x, skip, scale, bias), x.shape)
    statistic = TensorType(np.dtype(np.float32), (*x.shape[:-1], 1))
    return [result, statistic, statistic, result]
