"""Attention, a few queries at a time, so that memory is linear in the lengths."""

from typing import Any

from bevel.backends.cpu.kernels.copying import fill, with_unit_axis
from bevel.backends.cpu.kernels.walk import Plane
from bevel.backends.cpu.products.attention.blocks import Room, in_blocks
from bevel.backends.cpu.products.attention.heads import Head, Sizes
from bevel.backends.cpu.products.attention.lanes import block_rows
from bevel.backends.cpu.products.attention.single import query_by_query
from bevel.backends.cpu.products.epilogue import Stack
from bevel.backends.cpu.registry import emitter
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor
from bevel.dims import ceil_div, less, maximum, minimum
from bevel.graph import Node
from bevel.jit.commands import Command
from bevel.jit.values import F32, at_most

# Up to this many queries, keys and values are read where they lie.
_FEW_QUERIES = 2
# An item cannot be interrupted.
_LONGEST_SLAB = 768
_ITEMS_PER_THREAD = 4


@emitter("bevel.Attention", dtypes=(F32,))
def attention(
    s: Schedule,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    keep: Tensor | None = None,
    *,
    node: Node,
    scale: float,
) -> list[Tensor]:
    (batch, heads, queries, width), (keys, value_width) = q.shape, v.shape[2:]
    # Heads go side by side, as the projection that follows reads them.
    out = s.allocate(F32, (batch, heads, queries, value_width), (0, 2, 1, 3))
    weights = s.allocate(F32, (batch, heads, queries, keys)) if len(node.outputs) > 1 else None
    if (empty := less(keys, 1)) != 0:
        # With no keys the result is zero, and the kernel has no items.
        fill(s, out.slice(0, 0, batch * empty))
    q, k, v = (with_unit_axis(s, x, 3) for x in (q, k, v))
    k, v = (x.broadcast_to((batch, *x.shape[1:])) for x in (k, v))
    masks = (x and with_unit_axis(s, x.broadcast_to((*x.shape[:3], keys)), 3) for x in (mask, keep))
    matrices = (out, q, k, v, *(x and x.broadcast_to((batch, heads, queries, keys)) for x in masks))
    wanted = ceil_div(s.items_wanted(_ITEMS_PER_THREAD), maximum(batch * heads, 1))
    slabs = minimum(wanted, ceil_div(queries, block_rows(s.target)))
    slabs = maximum(slabs, ceil_div(queries, _LONGEST_SLAB))
    may_be_few, may_be_many = (less(_FEW_QUERIES, queries) != n for n in (1, 0))
    s.launch(
        _attention,
        [x and Stack(Plane(x, x.strides[2]), x.strides[:2]) for x in (*matrices, weights)],
        (heads, heads // maximum(k.shape[1], 1), heads // maximum(v.shape[1], 1), slabs),
        Sizes(queries, keys, width, value_width, float(scale)),
        Room.of(s, keys, width, value_width, weights is not None) if may_be_many else None,
        s.scratch(keys) if may_be_few else None,
        items=batch * heads * slabs * (1 - empty),
        cost=(queries // maximum(slabs, 1) + 4) * ceil_div(keys, s.target.lanes) * (width + 12),
        by_key=all(x is None or x.strides[2] == 0 for x in matrices[4:]),
    )
    return [out] if weights is None else [out, weights]


def _attention(
    k: Command,
    stacks: list[Stack | None],
    counts: Any,
    sizes: Sizes,
    room: Room | None,
    scores: Any,
    *,
    by_key: bool,
) -> None:
    """Each of the two kernels has its scratch if the count of queries can call for it."""
    heads, per_key, per_value, slabs = counts
    k.flush_subnormals()
    for item in k.items():
        batch, index, slab = k.unravel(item, [0, heads, slabs])
        vectors = (sizes.queries + (k.lanes - 1)) // k.lanes
        first, count = (n * k.lanes for n in k.share(vectors, slabs, slab))
        indices = (index, index, index // per_key, index // per_value, index, index, index)
        places = zip(stacks, indices, strict=True)
        planes: list[Any] = [x and x.at(k, [batch, i], 0, 0) for x, i in places]
        head = Head(*planes).at(first)
        own = sizes._replace(queries=at_most(count, sizes.queries - first))
        for few in k.either(sizes.queries <= _FEW_QUERIES):
            if few and scores is not None:
                k.call(query_by_query, head, own, scores)
            if not few and room is not None:
                inputs = zip(stacks[1:4], indices[1:4], strict=True)
                following = [x.at(k, [batch, i + 1], 0, 0) for x, i in inputs if x]
                k.call(in_blocks, head, own, room, following, by_key=by_key)
