"""Attention to a cache for many queries, each in a lane of its own.

A block's lanes are all the heads of a group at a few neighbouring positions: they read each key
once, where it lies, and see nearly the same keys, so that next to no hidden score is computed.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from bevel.backends.cpu.kernels.walk import Plane
from bevel.backends.cpu.products.attention import lanes
from bevel.backends.cpu.products.attention.lanes import LOWEST, VECTORS, Softmax, block_rows
from bevel.backends.cpu.products.causal.problem import Heads, Problem, largest_divisor
from bevel.backends.cpu.schedule import Schedule
from bevel.dims import Dim, ceil_div, minimum
from bevel.jit.commands import Command
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Pointer
from bevel.jit.values import I32, I64, Vec, at_least, at_most, select
from bevel.jit.vector_math import exp_negative
from bevel.ops.caches import BAD_LENGTH

_KEYS = 64
# A buffer's capacity says little of how many keys are in use.
_MOST_COUNTED_KEYS = 8192


class Block(NamedTuple):
    """What each lane's query has: addresses, the keys that it sees, and its softmax so far."""

    queries: Pointer
    outs: Pointer
    bias_offsets: Pointer
    firsts: Pointer
    stops: Pointer
    softmax: Softmax


def launch(s: Schedule, problem: Problem, heads: Heads, batch: Dim) -> None:
    size = block_rows(s.target)
    blocks = ceil_div(problem.length * heads.group, size)
    keys = minimum(problem.room, minimum(problem.window, _MOST_COUNTED_KEYS))
    depths = heads.width + s.target.lanes, heads.value_width + s.target.lanes, _KEYS
    s.launch(
        _attend_prompt,
        problem,
        [s.scratch(depth * size) for depth in depths],
        blocks,
        items=batch * heads.shared * blocks,
        cost=keys * (heads.width + heads.value_width),
        complaint=BAD_LENGTH,
        heads=heads,
    )


def _attend_prompt(
    k: Command, p: Problem, scratch: Sequence[Pointer], blocks: Vec, *, heads: Heads
) -> None:
    k.flush_subnormals()
    (queries, sums, scores), size = scratch, block_rows(k.target)
    height, softmax = lanes.tile_height(k.target, VECTORS), Softmax.on_stack(k)
    block = Block._make([*(k.stack(size, dtype) for dtype in (I64, I64, I64, I32, I32)), softmax])
    for item in k.items():
        batch, shared, number = k.unravel(item, [0, heads.shared, blocks])
        # The longest come first, so that threads finish together.
        _describe(k, block, p, heads, (batch, shared, (blocks - 1 - number) * size))
        k.call(lanes.gather, queries, block.queries, size, heads.width, p.scale)
        for offset in k.range(0, heads.value_width * size, k.lanes):
            (sums + offset).store(k.vector(0.0))
        stop = block.stops[size - 1].to(I64)
        for key in k.range(block.firsts[0].to(I64), stop, _KEYS):
            count = at_most(stop - key, _KEYS)
            keys, values = (Plane(x.at(k, batch, shared, key), x.strides[2]) for x in p[2:4])
            k.call(
                lanes.score,
                *(scores, queries, keys, count, heads.width, (keys.at(2 * height), values)),
                vectors=VECTORS,
                unrolled=largest_divisor(heads.width, lanes.UNROLLED),
            )
            _adjust(k, scores, block, p, key, count)
            k.call(lanes.weigh, scores, softmax, size, count)
            k.call(
                lanes.mix,
                *(sums, softmax.shrink, scores, values, count, heads.value_width),
                vectors=VECTORS,
                height=largest_divisor(heads.value_width, height),
            )
        k.call(lanes.scatter, block.outs, sums, softmax.totals, size, heads.value_width)


def _describe(k: Command, block: Block, p: Problem, heads: Heads, place: Sequence[Vec]) -> None:
    """Lanes past the last query repeat it."""
    batch, shared, first = place
    (start, end), (tops, totals, _) = p.span(k, batch), block.softmax
    for lane in k.range(block_rows(k.target)):
        row = at_most(first + lane, p.length * heads.group - 1)
        token, member = k.unravel(row, [0, heads.group])
        own = batch, shared * heads.group + member, token
        block.queries[lane] = p.queries.at(k, *own).address
        block.outs[lane] = p.out.at(k, *own).address
        block.firsts[lane], block.stops[lane] = (n.to(I32) for n in p.seen(start + token, end))
        tops[lane] = at_least(p.sinks.at(k, own[1])[0], LOWEST) if p.sinks else LOWEST
        sunk = p.sinks and exp_negative(p.sinks.at(k, own[1])[0] - tops[lane])
        totals[lane] = 0.0 if sunk is None else sunk
        if p.bias is not None:
            block.bias_offsets[lane] = k.dot(own, p.bias.strides)


def _adjust(k: Kernel, scores: Pointer, block: Block, p: Problem, first: Vec, count: Vec) -> None:
    """Caps the scores, adds the bias, and hides the keys that some lanes do not see."""
    seen_from, seen_to = (
        n.to(I64) - first for n in (block.firsts[block_rows(k.target) - 1], block.stops[0])
    )
    is_plain = p.bias is None and p.softcap is None
    begin = select(seen_from > 0, 0, at_least(seen_to, 0)) if is_plain else 0
    for row in k.range(begin, count):
        key = (first + row).to(I32)
        for v, place in enumerate(lanes.row_of(k, scores, row, VECTORS)):
            score = p.capped(place.load(k.lanes))
            if p.bias is not None:
                offsets = (block.bias_offsets + v * k.lanes).load(k.lanes)
                score = score + (p.bias.first + (first + row)).gather(offsets)
            low, high = ((x + v * k.lanes).load(k.lanes) for x in (block.firsts, block.stops))
            place.store(select((low <= key) & (high > key), score, -math.inf))
