"""ONNX's Attention and RotaryEmbedding."""

from bevel import dims
from bevel.dims import Dim, Facts
from bevel.errors import quoted
from bevel.graph import Shape, TensorType, Value
from bevel.ops.checks import broadcast, check, check_rank, check_shape, common_dtype
from bevel.ops.cost import attention_cost, per_output
from bevel.ops.registry import rule


@rule("Attention", cost=attention_cost)
def attention(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None = None,
    past_k: Value | None = None,
    past_v: Value | None = None,
    lengths: Value | None = None,
    *,
    facts: Facts,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
) -> list[TensorType]:
    check(q.rank == k.rank == v.rank, "Q, K and V must have the same rank")
    batch, heads, queries, width = _by_heads(q, q_num_heads, facts)
    keys, values = _by_heads(k, kv_num_heads, facts), _by_heads(v, kv_num_heads, facts)
    _, shared, total, _ = keys
    complaint = ("Q {}, K {} and V {} do not suit one another", q.shape, k.shape, v.shape)
    for a, b in ((batch, keys[0]), (width, keys[3]), *zip(keys[:3], values, strict=False)):
        facts.same(a, b, *complaint)
    facts.require(dims.less(0, shared), *complaint)
    facts.require(dims.equal(heads % shared, 0), *complaint)
    check((past_k is None) == (past_v is None), "past_key and past_value come together")
    if past_k is not None:
        check_rank(past_k, 4)
        check_shape(past_k, batch, shared, past_k.shape[2], width)
        check_shape(past_v, batch, shared, past_k.shape[2], values[3])
        total += past_k.shape[2]
    check_shape(lengths, batch)
    if mask is not None:
        check_rank(mask, 1, 4)
        widest = broadcast(facts, (batch, heads, queries), mask.shape[:-1])
        for a, b in zip(widest, (batch, heads, queries), strict=True):
            facts.same(a, b, "a mask of shape {} does not suit the scores", mask.shape)
        covered = dims.less_equal(mask.shape[-1], dims.maximum(total, 1))
        facts.require(covered, "a mask of shape {} does not suit {} keys", mask.shape, total)
    dtype = common_dtype(q, k, past_k)
    merged = (batch, queries, heads * values[3])
    return [
        TensorType(dtype, merged if q.rank == 3 else (batch, heads, queries, values[3])),
        TensorType(dtype, (batch, shared, total, width)),
        TensorType(common_dtype(v, past_v), (batch, shared, total, values[3])),
        TensorType(dtype, (batch, heads, queries, total)),
    ]


@rule("RotaryEmbedding", cost=per_output(4))
def rotary_embedding(
    x: Value,
    cos: Value,
    sin: Value,
    positions: Value | None = None,
    *,
    facts: Facts,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> TensorType:
    batch, _, length, width = _by_heads(x, num_heads, facts)
    turned: Dim = rotary_embedding_dim or width
    for side in (dims.less_equal(0, turned), dims.less_equal(turned, width)):
        facts.require(side, "cannot rotate {} of {} features", turned, width)
    facts.require(dims.equal(turned % 2, 0), "cannot rotate an odd number of features")
    check_rank(cos, 3 if positions is None else 2)
    check_shape(cos, *cos.shape[:-1], turned // 2)
    check_shape(sin, *cos.shape)
    places = cos.shape[:2] if positions is None else positions.shape
    check(len(places) == 2, "position_ids must have rank 2")
    for a, b in zip(broadcast(facts, (batch, length), places), (batch, length), strict=True):
        facts.same(a, b, "positions of shape {} do not suit shape {}", places, x.shape)
    return TensorType(common_dtype(x, cos, sin), x.shape)


def _by_heads(x: Value, heads: int, facts: Facts) -> Shape:
    """The shape as [batch, heads, length, width]."""
    check_rank(x, 3, 4)
    if x.rank == 4:
        return x.shape
    check(heads > 0, f"{quoted(x.name)} has rank 3, so the number of heads must be given")
    complaint = "{} of shape {} does not divide into {} heads"
    facts.require(dims.equal(x.shape[2] % heads, 0), complaint, quoted(x.name), x.shape, heads)
    return x.shape[0], heads, x.shape[1], x.shape[2] // heads
