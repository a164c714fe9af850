"""GroupQueryAttention, as a rotation, a `bevel.Append` and a `bevel.CausalAttention`."""

import math

import numpy as np

from bevel.dims import Dim, equal
from bevel.graph import Node, Value, present
from bevel.ops.checks import single
from bevel.ops.decoders import GROUPED, GroupedInputs, appends, head_width
from bevel.passes.lower.microsoft.cache_coding import codings_of
from bevel.passes.lower.microsoft.decoders import counted_from
from bevel.passes.lower.registry import lowering
from bevel.passes.lower.rotary import angles, rotated
from bevel.passes.rewrite import Patch, Replacement

_BY_HEADS = (0, 2, 1, 3)


@lowering(GROUPED)
def group_query_attention(
    patch: Patch,
    *_: Value | None,
    node: Node,
    causal: int = 1,
    local_window_size: int = -1,
    sliding_window_cache: int = 0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
    scale: float = 0.0,
    qk_output: int = 0,
) -> Replacement:
    x = GroupedInputs.of(node)
    is_windowed = bool(sliding_window_cache and x.past_key)
    codings = codings_of(patch, x)
    if (is_windowed and qk_output) or codings is None:
        return None
    batch, length, _width = x.query.shape
    ends = patch.add("Add", _per_sequence(patch, x.lasts), 1)
    counts = _per_sequence(patch, x.counts) if x.counts else patch.dims(length)
    starts = patch.add("Max", patch.add("Sub", ends, counts), 0)
    q, *new = _projections(patch, x, starts)
    new = [coding.rounded(rows) for coding, rows in zip(codings, new, strict=True)]
    pasts = [
        coding.decoded(past) if past else patch.add("Slice", rows, [0], [0], [2])
        for coding, past, rows in zip(codings, (x.past_key, x.past_value), new, strict=True)
    ]
    filled, bias, total = starts if appends(node) else ends, x.bias, single(x.total)
    room = pasts[0].shape[2]
    rows = room + length if is_windowed else patch.graph.facts.maximum(room, total)
    if is_windowed:
        gone, gone_after = (_evicted(patch, n, room, local_window_size) for n in (filled, ends))
        filled, starts, ends = (patch.add("Sub", n, gone) for n in (filled, starts, ends))
        bias = bias and _shifted(patch, bias, gone, rows, axis=3)
    kept = caches = [
        patch.add("bevel.Append", *pair, filled, patch.dims(rows))
        for pair in zip(pasts, new, strict=True)
    ]
    if is_windowed:
        kept = [_shifted(patch, c, patch.add("Sub", gone_after, gone), room, 2) for c in caches]
    kept = [coding.encoded(cache) for coding, cache in zip(codings, kept, strict=True)]
    sinks = x.sinks or (
        patch.add("Expand", np.zeros((), q.dtype), [q.shape[1]]) if smooth_softmax == 1 else None
    )
    attention = patch.add_node(
        "bevel.CausalAttention",
        *(q, *caches, starts if causal else ends, ends, bias, sinks),
        scale=scale or 1 / math.sqrt(head_width(node)),
        window=max(local_window_size, 0),
        softcap=max(softcap, 0.0),
    )
    y = patch.transpose(attention.output, _BY_HEADS)
    y = patch.reshape(y, (batch, length, q.shape[1] * q.shape[3]))
    return [y, *kept, _scores(patch, attention, total, qk_output == 2) if qk_output else None]


def _per_sequence(patch: Patch, x: Value) -> Value:
    return patch.cast(patch.reshape(x, (x.size,)), np.int64)


def _projections(patch: Patch, x: GroupedInputs, starts: Value) -> list[Value]:
    """The queries, keys and values, normalized and rotated, as [batch, heads, length, width]."""
    attributes, width = patch.node.attributes, head_width(patch.node)
    counts = [attributes[name] for name in ("num_heads", "kv_num_heads", "kv_num_heads")]
    parts = present([x.query, x.key, x.value])
    if x.key is None:
        split = patch.add_node("Split", x.query, [n * width for n in counts], axis=2, outputs=3)
        parts = present(split.outputs)
    parts = [patch.reshape(p, (*p.shape[:2], n, width)) for p, n in zip(parts, counts, strict=True)]
    tables = None
    if attributes.get("do_rotary") and x.cos and x.sin:
        tables = angles(patch, x.cos, x.sin, _positions(patch, x, starts))
    for index, gain in enumerate([x.query_gain, x.key_gain][: 1 + appends(patch.node)]):
        if gain is not None:
            epsilon = attributes.get("qk_norm_epsilon", 1e-6)
            epsilon = attributes.get(f"{'qk'[index]}_norm_epsilon", epsilon)
            parts[index] = patch.add("RMSNormalization", parts[index], gain, epsilon=epsilon)
        if tables is not None:
            interleaved = attributes.get("rotary_interleaved") == 1
            parts[index] = rotated(patch, parts[index], *tables, interleaved)
    return [patch.transpose(part, _BY_HEADS) for part in parts]


def _positions(patch: Patch, x: GroupedInputs, starts: Value) -> Value:
    """Of a first prompt's ids, ONNX Runtime reads only the first, and counts on from that."""
    if x.positions is None:
        return counted_from(patch, starts, x.query)
    given, (batch, length, _) = patch.cast(x.positions, np.int64), x.query.shape
    first = patch.add("Slice", patch.reshape(given, (given.size,)), [0], [1])
    is_first = equal(single(x.total), length) if x.counts is None else 0
    counted = counted_from(patch, first, x.query)
    if patch.graph.facts.resolve(given.size) == 1 and batch * length != 1:
        return counted
    return patch.add("Where", patch.cast(patch.dims(is_first), np.bool_), counted, given)


def _evicted(patch: Patch, length: Value, room: Dim, window: int) -> Value:
    """How many tokens have left a windowed cache. They go in groups, as many as leave a window."""
    group = patch.dims(room - window + 1)
    excess = patch.add("Max", patch.add("Sub", length, window), 0)
    return patch.add("Mul", patch.add("Div", excess, group), group)


def _shifted(patch: Patch, x: Value, offsets: Value, count: Dim, axis: int) -> Value:
    """For each sequence, `count` places along an axis from its offset. The last one repeats."""
    batch = offsets.shape[0]
    steps = patch.add("Range", *map(patch.dims, (0, count, 1)))
    places = patch.add("Add", patch.reshape(offsets, (batch, 1)), steps)
    places = patch.add("Min", places, patch.dims(x.shape[axis] - 1))
    places = patch.reshape(places, (batch, *(count if a == axis else 1 for a in (1, 2, 3))))
    shape = (batch, *(count if a == axis else x.shape[a] for a in (1, 2, 3)))
    whole = patch.add("Expand", x, (batch, *x.shape[1:]))
    return patch.add("GatherElements", whole, patch.add("Expand", places, shape), axis=axis)


def _scores(patch: Patch, attention: Node, total: Dim, as_weights: bool) -> Value:
    """The optional fourth output, worked out beside the kernel. A hidden key has zero."""
    (q, keys, _, starts, ends), settings = present(attention.inputs[:5]), attention.attributes
    (batch, heads, length, width), shared = q.shape, keys.shape[1]
    grouped = patch.reshape(q, (batch, shared, heads // shared * length, width))
    keys = patch.transpose(patch.add("Slice", keys, [0], [total], [2]), (0, 1, 3, 2))
    scores = patch.reshape(patch.add("MatMul", grouped, keys), (batch, heads, length, total))
    scores = patch.add("Mul", scores, settings["scale"])
    if cap := settings["softcap"]:
        scores = patch.add("Mul", patch.add("Tanh", patch.add("Div", scores, cap)), cap)
    if bias := attention.input(5):
        scores = patch.add("Add", scores, patch.add("Slice", bias, [0], [total], [3]))
    last = patch.reshape(patch.add("Sub", ends, 1), (batch, 1))
    last = patch.add("Min", counted_from(patch, starts, q), last)
    places = patch.add("Range", *map(patch.dims, (0, total, 1)))
    ages = patch.add("Sub", patch.reshape(last, (batch, 1, length, 1)), places)
    near = patch.add("Less", ages, patch.dims(settings["window"] or total))
    seen = patch.add("And", patch.add("GreaterOrEqual", ages, 0), near)
    scores = patch.add("Where", seen, scores, -math.inf if as_weights else 0.0)
    if not as_weights:
        return scores
    if sinks := attention.input(6):
        sinks = patch.add("Expand", patch.reshape(sinks, (heads, 1, 1)), (batch, heads, length, 1))
        scores = patch.add("Concat", scores, sinks, axis=3)
    return patch.add("Slice", patch.add("Softmax", scores, axis=3), [0], [total], [3])
