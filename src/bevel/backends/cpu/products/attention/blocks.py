"""Attention for many queries: a head's keys and values are copied together, for all its blocks."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

from bevel.backends.cpu.kernels.walk import Plane
from bevel.backends.cpu.products.attention import lanes
from bevel.backends.cpu.products.attention.heads import Head, Sizes, keys_in_use, skipping_mask
from bevel.backends.cpu.products.attention.lanes import LOWEST, UNROLLED, VECTORS, Softmax
from bevel.backends.cpu.schedule import Schedule
from bevel.dims import Dim, ceil_div
from bevel.jit.across import any_lane, transpose
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Index, Pointer
from bevel.jit.target import Target
from bevel.jit.values import BOOL, F32, I32, I64, Vec, at_most, select
from bevel.jit.vector_math import exp_negative


class Room(NamedTuple):
    """A thread's scratch. `values` is [block of keys, span of columns, key, column].

    If the weights are wanted, `scores` keeps those of each block, and then the tops they are under.
    """

    keys: Any
    values: Any
    queries: Any
    sums: Any
    scores: Any

    @staticmethod
    def of(s: Schedule, keys: Dim, width: Dim, value_width: Dim, keeps_weights: bool) -> "Room":
        span, block, rows = _span(s.target), lanes.block_keys(s.target), lanes.block_rows(s.target)
        width, value_width = (ceil_div(n, span) * span for n in (width, value_width))
        blocks = ceil_div(keys, block)
        depths = width, value_width, (block + 1) * (blocks if keeps_weights else 1)
        sizes = keys * width, blocks * block * value_width, *(depth * rows for depth in depths)
        return Room(*map(s.scratch, sizes))


def _span(target: Target) -> int:
    """Columns that make whole vectors and whole tiles."""
    return max(target.lanes, 8)


def _padded(k: Kernel, width: Vec) -> Vec:
    return (width + (_span(k.target) - 1)) & -_span(k.target)


def in_blocks(
    k: Kernel, head: Head, sizes: Sizes, room: Room, following: Sequence[Plane], *, by_key: bool
) -> None:
    """Each of the first blocks fetches one of the next head's matrices, which are `following`.

    With `by_key`, the masks are the same for all queries.
    """
    hiding = skipping_mask(k, head, sizes)
    k.call(
        _pack,
        room,
        head.keys,
        head.values,
        keys_in_use(k, hiding, 0, sizes.queries, sizes.keys),
        sizes,
    )
    vectors = (sizes.queries + (k.lanes - 1)) // k.lanes
    blocks = (vectors + (VECTORS - 1)) // VECTORS
    for block in k.range(blocks):
        first, count = (n * k.lanes for n in k.share(vectors, blocks, block))
        count = at_most(count, sizes.queries - first)
        used = keys_in_use(k, hiding, first, count, sizes.keys)
        upcoming = Plane(room.keys, _padded(k, sizes.width))
        for turn, (start, stride, _) in enumerate(following):
            is_due = block == turn
            upcoming = Plane(
                start.where(is_due, upcoming.first), select(is_due, stride, upcoming.stride)
            )
        _attend(k, head.at(first), sizes._replace(queries=count), used, room, upcoming, by_key)


def _pack(k: Kernel, room: Room, keys: Plane, values: Plane, count: Vec, sizes: Sizes) -> None:
    span, block = _span(k.target), lanes.block_keys(k.target)
    pitch, value_pitch = _padded(k, sizes.width), _padded(k, sizes.value_width)
    for first in k.range(0, count, block):
        for key in k.range(first, at_most(first + block, count)):
            for chunk in k.chunks(sizes.width, span):
                (room.keys + key * pitch + chunk.start).store(keys.load(key, chunk))
            row = room.values + first * value_pitch + (key - first) * span
            for chunk in k.chunks(sizes.value_width, span):
                (row + chunk.start * block).store(values.load(key, chunk))


def _addresses(k: Kernel, plane: Plane, rows: Vec, column: Index = 0) -> Pointer:
    """Lanes past the last query repeat it."""
    table = k.stack(lanes.block_rows(k.target), I64)
    for lane in k.range(lanes.block_rows(k.target)):
        table[lane] = plane.at(at_most(lane, rows - 1), column).first.address
    return table


def _attend(
    k: Kernel, head: Head, sizes: Sizes, used: Vec, room: Room, upcoming: Plane, by_key: bool
) -> None:
    """One block of queries, on the first `used` keys."""
    span, block, rows = _span(k.target), lanes.block_keys(k.target), lanes.block_rows(k.target)
    count, pitch, value_pitch = (
        sizes.queries,
        _padded(k, sizes.width),
        _padded(k, sizes.value_width),
    )
    softmax = Softmax.on_stack(k)
    softmax.tops.store(k.constant(LOWEST, F32, rows))
    softmax.totals.store(k.constant(0.0, F32, rows))
    for column in k.range(value_pitch):
        (room.sums + column * rows).store(k.constant(0.0, F32, rows))
    k.call(
        lanes.gather,
        room.queries,
        _addresses(k, head.queries, count),
        count,
        sizes.width,
        sizes.scale,
    )
    widths = (count + (k.lanes - 1)) // k.lanes, range(VECTORS, 0, -1)
    for key in k.range(0, used, block):
        some, keys = at_most(used - key, block), Plane(room.keys + key * pitch, pitch)
        scores = _scores_at(k, room, key) if head.weights else room.scores
        for vectors in k.cases(*widths):
            operands = scores, room.queries, keys, some, sizes.width, [upcoming.at(key)]
            k.call(lanes.score, *operands, vectors=vectors, unrolled=UNROLLED)
        if head.mask is not None:
            masks = head.mask.at(0, key), head.keep and head.keep.at(0, key)
            k.call(_mask_by_key if by_key else _mask, scores, *masks, count, some)
        k.call(lanes.weigh, scores, softmax, count, some)
        for vectors in k.cases(*widths):
            for column in k.range(0, sizes.value_width, span):
                values = Plane(room.values + key * value_pitch + column * block, span)
                k.call(
                    lanes.mix,
                    room.sums + column * rows,
                    softmax.shrink,
                    scores,
                    values,
                    some,
                    at_most(sizes.value_width - column, span),
                    vectors=vectors,
                    height=lanes.tile_height(k.target, vectors),
                )
        if head.weights is not None:
            k.copy(scores + block * rows, softmax.tops, rows)
    k.call(
        lanes.scatter,
        _addresses(k, head.out, count),
        room.sums,
        softmax.totals,
        count,
        sizes.value_width,
    )
    if head.weights is not None:
        _write_weights(k, head.weights, room, softmax, sizes, used)


def _mask_by_key(
    k: Kernel, scores: Pointer, mask: Plane, keep: Plane | None, rows: Vec, keys: Vec
) -> None:
    for key in k.range(keys):
        bias, is_kept = mask.first[key], keep.first[key] if keep else k.constant(True, BOOL)
        with k.when((bias != 0) | ~is_kept):
            for place in lanes.row_of(k, scores, key, VECTORS):
                place.store(select(is_kept, place.load(k.lanes) + bias, bias))


def _mask(
    k: Kernel, scores: Pointer, mask: Plane, keep: Plane | None, rows: Vec, keys: Vec
) -> None:
    """A square at a time, unless it changes nothing."""
    for first in k.range(0, rows, k.lanes):
        lines = [at_most(first + i, rows - 1) for i in range(k.lanes)]
        for chunk in k.chunks(keys):
            biases = [mask.load(line, chunk) for line in lines]
            drops = [(~keep.load(line, chunk)).to(F32) for line in lines] if keep else []
            bits = reduce(Vec.__or__, (x.bitcast(I32) for x in (*biases, *drops)))
            with k.when(any_lane(bits << 1 != 0)):
                biases, drops = transpose(biases), transpose(drops)
                for i, bias in enumerate(biases):
                    place = scores + (chunk.start + i) * lanes.block_rows(k.target) + first
                    total = place.load(k.lanes) + bias
                    place.store(select(drops[i] != 0, bias, total) if drops else total)


def _scores_at(k: Kernel, room: Room, key: Vec) -> Pointer:
    scores: Pointer = room.scores
    return scores + (key + key // lanes.block_keys(k.target)) * lanes.block_rows(k.target)


def _write_weights(
    k: Kernel, weights: Plane, room: Room, softmax: Softmax, sizes: Sizes, used: Vec
) -> None:
    block, rows = lanes.block_keys(k.target), lanes.block_rows(k.target)
    for key in k.range(0, used, block):
        scores = _scores_at(k, room, key)
        totals, count = scores + block * rows, at_most(used - key, block)
        for chunk in k.chunks(rows, whole=True):
            shrink = exp_negative(chunk.load(totals) - chunk.load(softmax.tops))
            chunk.store(totals, chunk.load(softmax.totals) / shrink)
        table = _addresses(k, weights, sizes.queries, key)
        k.call(lanes.scatter, table, scores, totals, sizes.queries, count)
    for row in k.range(sizes.queries):
        for chunk in k.chunks(sizes.keys - used):
            chunk.store(weights.row(row) + used, k.vector(0.0))
