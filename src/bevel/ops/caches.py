"""Bevel's own operators for a decoder's cache of keys and values."""

import numpy as np

from bevel import dims
from bevel.dims import Dim, Facts
from bevel.errors import quoted
from bevel.graph import Array, Node, TensorType, Value, present
from bevel.ops.checks import check, check_shape, replaced, single
from bevel.ops.registry import meaning, rule

SHORT_PAST = "the lengths ask for {} rows of the past, which has fewer"
BAD_LENGTH = "a sequence's length is {}, which is not from 1 to the length of its keys and bias"


def _resized(x: Value, axis: int, size: Dim) -> TensorType:
    return x.type.with_shape(replaced(x.shape, axis, size))


@rule("bevel.Append")
def append(past: Value, rows: Value, starts: Value, length: Value) -> TensorType:
    return _resized(rows, 2, single(length))


@meaning("bevel.Append")
def append_meaning(past: Array, rows: Array, starts: Array, length: Array) -> Array:
    """For each sequence: `starts` rows of the past, the new rows, and zeros up to `length`.

    All are [batch, heads, rows, width].
    """
    result = np.zeros((*rows.shape[:2], int(length), rows.shape[3]), rows.dtype)
    for own, old, new, start in zip(result, past, rows, starts, strict=True):
        check(0 <= start <= min(old.shape[1], own.shape[1]), SHORT_PAST.format(start))
        own[:, :start] = old[:, :start]
        own[:, start : start + new.shape[1]] = new[:, : own.shape[1] - start]
    return result


def _causal_cost(node: Node) -> Dim:
    queries, keys, *_ = present(node.inputs)
    return (queries.size + node.output.size) * (2 * keys.shape[2] - queries.shape[2])


@rule("bevel.CausalAttention", cost=_causal_cost)
def causal_attention(q: Value, keys: Value, values: Value, *_: Value | None) -> TensorType:
    return _resized(q, 3, values.shape[3])


@meaning("bevel.CausalAttention")
def causal_attention_meaning(
    q: Array,
    keys: Array,
    values: Array,
    starts: Array,
    ends: Array,
    bias: Array | None = None,
    sinks: Array | None = None,
    *,
    scale: float,
    window: int = 0,
    softcap: float = 0.0,
) -> Array:
    """As `bevel.Attention`, on the first `ends` keys of each sequence. The rest are never read.

    Query `i` sees the keys up to `starts + i`, and with a `window`, only that many. A head's sink
    is one more score, of a key whose value is zero.
    """
    result = np.empty((*q.shape[:3], values.shape[3]), q.dtype)
    room = min(keys.shape[2], keys.shape[2] if bias is None else bias.shape[3])
    for index, (start, end) in enumerate(zip(starts, ends, strict=True)):
        check(0 < end <= room, BAD_LENGTH.format(end))
        k, v = (np.repeat(x[index, :, :end], len(q[0]) // len(x[0]), 0) for x in (keys, values))
        scores = q[index] @ k.mT * scale
        scores = np.tanh(scores / softcap) * softcap if softcap else scores
        if bias is not None:
            scores = scores + bias[index % len(bias), ..., :end]
        ages = np.minimum(start + np.arange(q.shape[2]), end - 1)[:, None] - np.arange(end)
        scores = np.where((ages >= 0) & (ages < (window or end)), scores, -np.inf)
        sink = -np.inf if sinks is None else sinks[:, None, None]
        top = np.maximum(scores.max(axis=2, keepdims=True), sink)
        weights = np.exp(scores - top)
        result[index] = weights @ v / (weights.sum(axis=2, keepdims=True) + np.exp(sink - top))
    return result


@rule("bevel.Filled")
def filled(buffer: Value, length: Value, *, axis: int, facts: Facts) -> TensorType:
    count = single(length)
    facts.require(dims.less_equal(count, buffer.shape[axis]), "the cache is full")
    return _resized(buffer, axis, count)


@meaning("bevel.Filled")
def filled_meaning(buffer: Array, length: Array, *, axis: int) -> Array:
    """The first `length` rows along an axis."""
    return buffer[(*[slice(None)] * axis, slice(int(length)))]


@rule("bevel.Store")
def store(
    buffer: Value, rows: Value, start: Value, count: Value, *, axis: int, facts: Facts
) -> TensorType:
    complaint = "the cache {} does not grow by one row for each token"
    facts.same(rows.shape[axis], single(count), complaint, quoted(buffer.name))
    check_shape(rows, *replaced(buffer.shape, axis, rows.shape[axis]))
    return buffer.type


@meaning("bevel.Store")
def store_meaning(buffer: Array, rows: Array, start: Array, count: Array, *, axis: int) -> Array:
    """Writes `count` rows into the buffer itself, and gives that.

    No other operator changes an input, and only a `Generator` makes this one.
    """
    buffer[(*[slice(None)] * axis, slice(int(start), int(start + count)))] = rows
    return buffer
