"""Attention, a few queries at a time, so that memory is linear in the lengths."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from bevel.backends.cpu.kernels.copying import fill, with_unit_axis
from bevel.backends.cpu.kernels.walk import Plane
from bevel.backends.cpu.products.epilogue import Stack
from bevel.backends.cpu.products.heads import Head, Sizes, discard, keys_in_use, skipping_mask
from bevel.backends.cpu.products.panels import Panels, pack_rows, pack_transposed
from bevel.backends.cpu.products.product import RUN, depth_offsets
from bevel.backends.cpu.products.tile import Finish, Left
from bevel.backends.cpu.registry import emitter
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor
from bevel.dims import ceil_div, less, maximum, minimum, symbol
from bevel.graph import Node
from bevel.jit.across import concatenate, fold_lanes, sum_lanes
from bevel.jit.commands import Command
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Index, Pointer, first_lanes
from bevel.jit.values import F32, I64, Vec, at_least, at_most, fma, select
from bevel.jit.vector_math import exp_negative

_BLOCK, _SHORTEST_SLAB = 48, 24
_ROWS_TOGETHER = 4
# Up to this many queries, keys and values are read where they lie.
_FEW_QUERIES = 2
_AHEAD = 16
# An item cannot be interrupted.
_LONGEST_SLAB = 16 * _BLOCK
_ITEMS_PER_THREAD = 4


class Room(NamedTuple):
    """A thread's scratch, and the tables of offsets for both products."""

    keys: Any
    values: Any
    scores: Any
    pitch: Any
    width_offsets: Any
    key_offsets: Any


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
    lanes = s.target.lanes
    span = ceil_div(keys, lanes) * lanes
    width_offsets, run = depth_offsets(s, [width], [1])
    room = Room(
        s.scratch(span * width),
        s.scratch(span * ceil_div(value_width, lanes) * lanes),
        # The extra vector keeps rows from sharing the same few sets of the cache.
        s.scratch(minimum(queries, _BLOCK) * (span + lanes)),
        span + lanes,
        width_offsets,
        depth_offsets(s, [span], [1])[0],
    )
    wanted = s.items_wanted(_ITEMS_PER_THREAD)
    slabs = minimum(ceil_div(wanted, maximum(batch * heads, 1)), ceil_div(queries, _SHORTEST_SLAB))
    slabs = maximum(slabs, ceil_div(queries, _LONGEST_SLAB))
    s.launch(
        _attention,
        [x and Stack(Plane(x, x.strides[2]), x.strides[:2]) for x in (*matrices, weights)],
        (heads, heads // maximum(k.shape[1], 1), heads // maximum(v.shape[1], 1), slabs),
        Sizes(queries, keys, width, value_width, float(scale)),
        room,
        items=batch * heads * slabs * (1 - empty),
        cost=(queries // maximum(slabs, 1) + 4) * (span // lanes) * (width + 12),
        key_panels=Panels.of(s.target, symbol("keys"), run),
        value_panels=Panels.of(s.target, value_width, RUN),
    )
    return [out] if weights is None else [out, weights]


def _attention(
    k: Command,
    stacks: list[Stack | None],
    counts: Any,
    sizes: Sizes,
    room: Room,
    *,
    key_panels: Panels,
    value_panels: Panels,
) -> None:
    heads, per_key, per_value, slabs = counts
    k.flush_subnormals()
    for item in k.items():
        batch, index, slab = k.unravel(item, [0, heads, slabs])
        first, count = k.share(sizes.queries, slabs, slab)
        indices = (index, index, index // per_key, index // per_value, index, index, index)
        rows: list[Index] = [first, first, 0, 0, first, first, first]
        places = zip(stacks, indices, rows, strict=True)
        planes: list[Any] = [x and x.at(k, [batch, i], row, 0) for x, i, row in places]
        head, own = Head(*planes), sizes._replace(queries=count)
        for few in k.either(count <= _FEW_QUERIES):
            if few:
                k.call(_query_by_query, head, own, room.scores)
            else:
                k.call(
                    _in_blocks, head, own, room, key_panels=key_panels, value_panels=value_panels
                )


def _clear(k: Kernel, plane: Plane, rows: Vec, start: Vec, stop: Vec) -> None:
    for row in k.range(rows):
        for chunk in k.chunks(stop - start):
            chunk.store(plane.row(row) + start, k.vector(0.0))


def _softmax(
    k: Kernel,
    scores: Plane,
    rows: Vec,
    keys: Vec,
    factors: Pointer,
    weights: Plane | None,
    *,
    together: int,
) -> None:
    """Leaves the exponentials, zeros to the end of a vector, and the factors that normalize them.

    `together` rows go side by side in one long vector, so that the processor overlaps their steps.
    """
    end, last = (keys - 1) & -k.lanes, first_lanes((keys - 1) % k.lanes + 1, k.lanes)
    totals, size = k.stack(_BLOCK * k.lanes), together * k.lanes

    def groups() -> Iterator[tuple[Pointer, list[Pointer]]]:
        for row in k.range(0, rows, together):
            lines = [scores.row(at_most(row + i, rows - 1)) for i in range(together)]
            yield totals + row * k.lanes, lines

    for place, lines in groups():
        tops = [k.variable(select(last, (x + end).load(k.lanes), -math.inf)) for x in lines]
        for line, top in zip(lines, tops, strict=True):
            (line + end).store(top.value)
        for chunk in k.chunks(end, whole=True):
            for line, top in zip(lines, tops, strict=True):
                top.value = at_least(top.value, chunk.load(line))
        for i, top in enumerate(tops):
            (place + i * k.lanes).store(fold_lanes(top.value, at_least).splat(k.lanes))
    for place, lines in groups():
        total, shift = k.variable(k.constant(0.0, F32, size)), place.load(size)
        for chunk in k.chunks(keys, whole=True):
            value = exp_negative(concatenate([chunk.load(line) for line in lines]) - shift)
            for i, line in enumerate(lines):
                chunk.store(line, value.shuffle(range(i * k.lanes, (i + 1) * k.lanes)))
            total.value = total.value + value
        place.store(total.value)
    for row in k.range(rows):
        factors[row] = 1 / sum_lanes((totals + row * k.lanes).load(k.lanes))
        if weights is not None:
            for chunk in k.chunks(keys):
                chunk.store(weights.row(row), scores.load(row, chunk) * factors[row])


def _in_blocks(
    k: Kernel, head: Head, sizes: Sizes, room: Room, *, key_panels: Panels, value_panels: Panels
) -> None:
    hiding, all_keys = skipping_mask(k, head, sizes), sizes.keys
    sizes = sizes._replace(keys=keys_in_use(k, hiding, 0, sizes.queries, all_keys))
    depth = (sizes.keys + (RUN - 1)) & -RUN
    for column, count in key_panels.across(k, 0, sizes.keys):
        panel = room.keys + column * sizes.width
        k.call(pack_transposed, panel, head.keys.at(column), sizes.width, count, sizes.scale)
    for column, count in value_panels.across(k, 0, sizes.value_width):
        panel, pitch = room.values + column * depth, value_panels.pitch(k, count)
        k.call(pack_rows, panel, head.values.at(0, column), sizes.keys, count, 1.0)
        for index in k.range(sizes.keys * pitch, depth * pitch, k.lanes):
            (panel + index).store(k.vector(0.0))
    query_starts, score_starts, factors = (
        k.stack(_BLOCK, I64),
        k.stack(_BLOCK, I64),
        k.stack(_BLOCK),
    )
    for row in k.range(_BLOCK):
        query_starts[row], score_starts[row] = row * head.queries.stride, row * room.pitch
    scores, plain = Plane(room.scores, room.pitch), Finish.plain(k)
    blocks = (sizes.queries + (_BLOCK - 1)) // _BLOCK
    height = (sizes.queries + blocks - 1) // blocks
    for first in k.range(0, sizes.queries, height):
        rows = at_most(sizes.queries - first, height)
        mask = head.mask and head.mask.at(first)
        used = keys_in_use(k, hiding, first, rows, sizes.keys)
        runs = sizes.width // key_panels.run
        left = Left(head.queries.row(first), query_starts, rows, room.width_offsets, runs)
        # Panels keep the widths that they were packed with.
        end = at_most(((used - 1) // key_panels.width + 1) * key_panels.width, sizes.keys)
        for column, count in key_panels.across(k, 0, end):
            panel = room.keys + column * sizes.width
            finish = plain._replace(addend=mask.at(0, column)) if mask else plain
            key_panels.multiply(k, scores.at(0, column), left, panel, count, finish)
        if mask is not None and head.keep is not None:
            k.call(discard, scores, mask, head.keep.at(first), rows, used)
        runs = (used + (RUN - 1)) // RUN
        weights = head.weights and head.weights.at(first)
        k.call(_softmax, scores, rows, used, factors, weights, together=_ROWS_TOGETHER)
        if weights is not None:
            k.call(_clear, weights, rows, used, all_keys)
        left, out = (
            Left(room.scores, score_starts, rows, room.key_offsets, runs),
            head.out.at(first),
        )
        for column, count in value_panels.across(k, 0, sizes.value_width):
            panel = room.values + column * depth
            value_panels.multiply(k, out.at(0, column), left, panel, count, plain)
        for row in k.range(rows):
            for chunk in k.chunks(sizes.value_width):
                chunk.store(out.row(row), out.load(row, chunk) * factors[row])


def _query_by_query(k: Kernel, head: Head, sizes: Sizes, scores: Pointer) -> None:
    """Reading the keys and values once is all the cost, so they are not packed."""
    factors = k.stack(1)
    for row in k.range(sizes.queries):
        for key in k.range(sizes.keys):
            total = k.variable(k.vector(0.0))
            for chunk in k.chunks(sizes.width):
                (head.keys.row(key + _AHEAD) + chunk.start).prefetch()
                pair = head.queries.load(row, chunk), head.keys.load(key, chunk)
                total.value = fma(*pair, total.value)
            score = sum_lanes(total.value) * sizes.scale
            scores[key] = score + head.mask.row(row)[key] if head.mask else score
        if head.mask is not None and head.keep is not None:
            k.call(discard, Plane(scores, 0), head.mask.at(row), head.keep.at(row), 1, sizes.keys)
        weights = head.weights and head.weights.at(row)
        k.call(_softmax, Plane(scores, 0), 1, sizes.keys, factors, weights, together=1)
        factor, out = factors[0], head.out.row(row)
        for chunk in k.chunks(sizes.value_width):
            chunk.store(out, k.vector(0.0))
        whole = sizes.keys & -RUN
        for key in k.range(0, whole, RUN):
            shares = [scores[key + i] for i in range(RUN)]
            for chunk in k.chunks(sizes.value_width):
                for i in range(RUN):
                    (head.values.row(key + _AHEAD + i) + chunk.start).prefetch()
                a, b, c, d = (head.values.load(key + i, chunk) for i in range(RUN))
                mixed = fma(a, shares[0], b * shares[1]) + fma(c, shares[2], d * shares[3])
                chunk.store(out, fma(mixed, factor, chunk.load(out)))
        for key in k.range(whole, sizes.keys):
            share = scores[key] * factor
            for chunk in k.chunks(sizes.value_width):
                chunk.store(out, fma(head.values.load(key, chunk), share, chunk.load(out)))
