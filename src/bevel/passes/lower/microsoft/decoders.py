"""The normalizations and the rotary embedding of ONNX Runtime's language models."""

import numpy as np

from bevel.graph import Node, Value, present
from bevel.ops.decoders import rotary_heads
from bevel.passes.lower.registry import lowering
from bevel.passes.rewrite import Patch, Replacement


def _inverse_root(patch: Patch, x: Value, axis: int, epsilon: float) -> Value:
    mean = patch.add("ReduceMean", patch.add("Mul", x, x), list(range(axis % x.rank, x.rank)))
    root = patch.add("Sqrt", patch.add("Add", mean, epsilon))
    return patch.cast(patch.add("Reciprocal", root), np.float32)


@lowering("SimplifiedLayerNormalization")
def simplified(
    patch: Patch, x: Value, scale: Value, *, node: Node, axis: int = -1, epsilon: float = 1e-5
) -> Replacement:
    y = patch.add("RMSNormalization", x, scale, axis=axis, epsilon=epsilon)
    return [y, _inverse_root(patch, x, axis, epsilon)] if present(node.outputs[1:]) else y


@lowering("com.microsoft.SkipSimplifiedLayerNormalization")
def skip_simplified(
    patch: Patch,
    x: Value,
    skip: Value,
    scale: Value,
    bias: Value | None = None,
    *,
    node: Node,
    epsilon: float = 1e-12,
) -> Replacement:
    total = patch.add("Add", patch.add("Add", x, bias) if bias else x, skip)
    y = patch.add("RMSNormalization", total, scale, axis=-1, epsilon=epsilon)
    if not present(node.outputs[1:3]):
        return [y, None, None, total]
    inverse = _inverse_root(patch, total, -1, epsilon)
    return [y, patch.add("Expand", np.float32(0), inverse.shape), inverse, total]


def counted_from(patch: Patch, starts: Value, x: Value) -> Value:
    """A row of positions for each start, as long as the last axis but one of `x`."""
    steps = patch.add("Range", *map(patch.dims, (0, x.shape[-2], 1)))
    return patch.add("Add", patch.reshape(patch.cast(starts, np.int64), (starts.size, 1)), steps)


@lowering("com.microsoft.RotaryEmbedding")
def rotary_embedding(
    patch: Patch, x: Value, positions: Value, cos: Value, sin: Value, *, node: Node
) -> Value:
    """A single position is that of the first token."""
    return patch.add(
        "RotaryEmbedding",
        x,
        cos,
        sin,
        patch.cast(positions, np.int64)
        if positions.rank == 2
        else counted_from(patch, positions, x),
        num_heads=rotary_heads(node)[0] if x.rank == 3 else None,
        rotary_embedding_dim=2 * patch.graph.facts.concrete(cos.shape[1]),
        interleaved=node.attributes.get("interleaved", 0),
    )
