"""Rotary position embeddings, as element-wise arithmetic on views."""

from bevel.graph import Value, present
from bevel.passes.lower.registry import lowering
from bevel.passes.rewrite import Patch


def rotated(patch: Patch, x: Value, cos: Value, sin: Value, interleaved: bool) -> Value:
    """`x` is [batch, length, heads, width], and the tables are [batch or 1, length or 1, pairs]."""
    *lead, width = x.shape
    pairs = cos.shape[2]
    rest = None
    if patch.graph.facts.resolve(width - 2 * pairs) != 0:
        split = patch.add_node("Split", x, [2 * pairs, width - 2 * pairs], axis=3, outputs=2)
        x, rest = present(split.outputs)
    if interleaved:
        x = patch.reshape(x, (*lead, pairs, 2))
    axis, half = (4, 1) if interleaved else (3, pairs)
    a, b = present(patch.add_node("Split", x, [half, half], axis=axis, outputs=2).outputs)
    cos, sin = (patch.reshape(t, (*t.shape[:2], 1, *a.shape[3:])) for t in (cos, sin))
    first = patch.add("Sub", patch.add("Mul", a, cos), patch.add("Mul", b, sin))
    second = patch.add("Add", patch.add("Mul", b, cos), patch.add("Mul", a, sin))
    y = patch.reshape(patch.add("Concat", first, second, axis=axis), (*lead, 2 * pairs))
    return patch.add("Concat", y, rest, axis=3) if rest else y


def rotated_heads(
    patch: Patch, x: Value, heads: int, tables: tuple[Value, Value], interleaved: bool
) -> Value:
    """`x` is [batch, heads, length, width], or [batch, length, heads * width]."""
    if x.rank == 4:
        y = rotated(patch, patch.transpose(x, (0, 2, 1, 3)), *tables, interleaved)
        return patch.transpose(y, (0, 2, 1, 3))
    by_heads = patch.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads))
    return patch.reshape(rotated(patch, by_heads, *tables, interleaved), x.shape)


def angles(patch: Patch, cos: Value, sin: Value, positions: Value) -> tuple[Value, Value]:
    return patch.add("Gather", cos, positions, axis=0), patch.add("Gather", sin, positions, axis=0)


@lowering("RotaryEmbedding")
def rotary_embedding(
    patch: Patch,
    x: Value,
    cos: Value,
    sin: Value,
    positions: Value | None = None,
    *,
    num_heads: int = 0,
    interleaved: int = 0,
) -> Value:
    tables = angles(patch, cos, sin, positions) if positions else (cos, sin)
    return rotated_heads(patch, x, num_heads, tables, bool(interleaved))
