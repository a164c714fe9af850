"""Attention for many queries, each in a lane of its own.

So keys and values are read where they lie, an element at a time, and the softmax needs no sum
across lanes. A block's lanes are all the heads of a group at a few neighbouring positions: they
read each key once, and see nearly the same keys, so that next to no hidden score is computed.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from bevel.backends.cpu.kernels.walk import Plane
from bevel.backends.cpu.products.causal.problem import LOWEST, Heads, Problem, largest_divisor
from bevel.backends.cpu.schedule import Schedule
from bevel.dims import Dim, ceil_div, minimum
from bevel.jit.across import transpose
from bevel.jit.commands import Command
from bevel.jit.kernel import Kernel, Variable
from bevel.jit.memory import Index, Pointer
from bevel.jit.target import Target
from bevel.jit.values import F32, I32, I64, Vec, at_least, at_most, fma, select
from bevel.jit.vector_math import exp_negative
from bevel.ops.caches import BAD_LENGTH

_VECTORS = 3
_KEYS = 64
_UNROLLED = 4
# A buffer's capacity says little of how many keys are in use.
_MOST_COUNTED_KEYS = 8192


def rows(target: Target) -> int:
    return _VECTORS * target.lanes


def _height(k: Kernel) -> int:
    return 8 if k.target.registers >= 32 else 4


class Block(NamedTuple):
    """What each lane's query has: addresses, the keys that it sees, and its softmax so far."""

    queries: Pointer
    outs: Pointer
    bias_offsets: Pointer
    firsts: Pointer
    stops: Pointer
    tops: Pointer
    totals: Pointer


def launch(s: Schedule, problem: Problem, heads: Heads, batch: Dim) -> None:
    size = rows(s.target)
    blocks = ceil_div(problem.length * heads.group, size)
    keys = minimum(problem.room, minimum(problem.window, _MOST_COUNTED_KEYS))
    s.launch(
        _attend_prompt,
        problem,
        s.scratch((heads.width + heads.value_width + _KEYS) * size),
        blocks,
        items=batch * heads.shared * blocks,
        cost=keys * (heads.width + heads.value_width),
        complaint=BAD_LENGTH,
        heads=heads,
    )


def _attend_prompt(k: Command, p: Problem, scratch: Pointer, blocks: Vec, *, heads: Heads) -> None:
    k.flush_subnormals()
    size = rows(k.target)
    queries, sums = scratch, scratch + heads.width * size
    scores = sums + heads.value_width * size
    block = Block(*(k.stack(size, dtype) for dtype in (I64, I64, I64, I32, I32, F32, F32)))
    for item in k.items():
        batch, shared, number = k.unravel(item, [0, heads.shared, blocks])
        # The longest come first, so that threads finish together.
        _describe(k, block, p, heads, (batch, shared, (blocks - 1 - number) * size))
        _gather(k, queries, block.queries, heads.width, p.scale)
        for offset in k.range(0, heads.value_width * size, k.lanes):
            (sums + offset).store(k.vector(0.0))
        stop = block.stops[size - 1].to(I64)
        for key in k.range(block.firsts[0].to(I64), stop, _KEYS):
            count = at_most(stop - key, _KEYS)
            keys, values = (Plane(x.at(k, batch, shared, key), x.strides[2]) for x in p[2:4])
            k.call(_score, scores, queries, keys, count, values, width=heads.width)
            _adjust(k, scores, block, p, key, count)
            factors = _weigh(k, scores, block, count)
            k.call(_mix, sums, factors, scores, values, count, width=heads.value_width)
        _scatter(k, sums, block, heads.value_width)


def _describe(k: Command, block: Block, p: Problem, heads: Heads, place: Sequence[Vec]) -> None:
    """Lanes past the last query repeat it."""
    batch, shared, first = place
    start, end = p.span(k, batch)
    for lane in k.range(rows(k.target)):
        row = at_most(first + lane, p.length * heads.group - 1)
        token, member = k.unravel(row, [0, heads.group])
        own = batch, shared * heads.group + member, token
        block.queries[lane] = p.queries.at(k, *own).address
        block.outs[lane] = p.out.at(k, *own).address
        block.firsts[lane], block.stops[lane] = (n.to(I32) for n in p.seen(start + token, end))
        block.tops[lane] = at_least(p.sinks.at(k, own[1])[0], LOWEST) if p.sinks else LOWEST
        sunk = p.sinks and exp_negative(p.sinks.at(k, own[1])[0] - block.tops[lane])
        block.totals[lane] = 0.0 if sunk is None else sunk
        if p.bias is not None:
            block.bias_offsets[lane] = k.dot(own, p.bias.strides)


def _gather(k: Kernel, turned: Pointer, addresses: Pointer, width: int, scale: Vec) -> None:
    """Puts each query, scaled, down its lane."""
    size = rows(k.target)
    for first in k.range(0, size, k.lanes):
        lines = [Pointer.at(addresses[first + i], F32) for i in range(k.lanes)]
        for chunk in k.chunks(width):
            columns = transpose([chunk.load(line) for line in lines])
            for i, column in enumerate(
                columns[: width % k.lanes] if chunk.mask is not None else columns
            ):
                (turned + (chunk.start + i) * size + first).store(column * scale)


def _scatter(k: Kernel, sums: Pointer, block: Block, width: int) -> None:
    size = rows(k.target)
    for first in k.range(0, size, k.lanes):
        factors = 1 / (block.totals + first).load(k.lanes)
        for chunk in k.chunks(width):
            places = [at_most(chunk.start + i, width - 1) * size + first for i in range(k.lanes)]
            lines = transpose([(sums + place).load(k.lanes) * factors for place in places])
            for i, line in enumerate(lines):
                chunk.store(Pointer.at(block.outs[first + i], F32), line)


def _vectors(k: Kernel, matrix: Pointer, row: Index) -> list[Pointer]:
    first = matrix + row * rows(k.target)
    return [first + v * k.lanes for v in range(_VECTORS)]


def _add_products(
    k: Kernel, tile: list[list[Variable]], element: Callable[[int], Vec], row: Sequence[Pointer]
) -> None:
    vectors = [place.load(k.lanes) for place in row]
    k.in_order()
    for i, totals in enumerate(tile):
        factor = element(i).splat(k.lanes)
        for total, vector in zip(totals, vectors, strict=True):
            total.value = fma(factor, vector, total.value)


def _score(
    k: Kernel,
    scores: Pointer,
    queries: Pointer,
    keys: Plane,
    count: Vec,
    values: Plane,
    *,
    width: int,
) -> None:
    """Meanwhile it fetches the values of these keys, and the keys that follow."""
    height, unrolled = _height(k), largest_divisor(width, _UNROLLED)
    for key in k.range(0, count, height):
        lines = [keys.row(at_most(key + i, count - 1)) for i in range(height)]
        tile = [[k.variable(k.vector(0.0)) for _ in range(_VECTORS)] for _ in lines]
        upcoming = keys.row(key + 2 * height), values.row(key)
        for depth in k.range(0, width, unrolled):
            for plane in upcoming:
                for line in range(0, height * unrolled, 16):
                    (plane + depth * height + line).prefetch()
            for step in range(unrolled):
                at = depth + step
                _add_products(k, tile, lambda i: lines[i][at], _vectors(k, queries, at))  # noqa: B023
        for i, totals in enumerate(tile):
            for place, total in zip(_vectors(k, scores, key + i), totals, strict=True):
                place.store(total.value)


def _adjust(k: Kernel, scores: Pointer, block: Block, p: Problem, first: Vec, count: Vec) -> None:
    """Caps the scores, adds the bias, and hides the keys that some lanes do not see."""
    lanes = k.lanes
    seen_from, seen_to = (
        n.to(I64) - first for n in (block.firsts[rows(k.target) - 1], block.stops[0])
    )
    is_plain = p.bias is None and p.softcap is None
    begin = select(seen_from > 0, 0, at_least(seen_to, 0)) if is_plain else 0
    for row in k.range(begin, count):
        key = (first + row).to(I32)
        for v, place in enumerate(_vectors(k, scores, row)):
            score = p.capped(place.load(lanes))
            if p.bias is not None:
                offsets = (block.bias_offsets + v * lanes).load(lanes)
                score = score + (p.bias.first + (first + row)).gather(offsets)
            low, high = ((x + v * lanes).load(lanes) for x in (block.firsts, block.stops))
            place.store(select((low <= key) & (high > key), score, -math.inf))


def _weigh(k: Kernel, scores: Pointer, block: Block, count: Vec) -> Pointer:
    """Turns scores into weights, and gives the factors by which the earlier weights shrink."""
    factors, lanes = k.stack(rows(k.target)), k.lanes
    tops = [k.variable(place.load(lanes)) for place in _vectors(k, block.tops, 0)]
    for row in k.range(count):
        for top, place in zip(tops, _vectors(k, scores, row), strict=True):
            top.value = at_least(top.value, place.load(lanes))
    totals = []
    for v, top in enumerate(tops):
        factor = exp_negative((block.tops + v * lanes).load(lanes) - top.value)
        (factors + v * lanes).store(factor)
        (block.tops + v * lanes).store(top.value)
        totals.append(k.variable((block.totals + v * lanes).load(lanes) * factor))
    for row in k.range(count):
        for top, total, place in zip(tops, totals, _vectors(k, scores, row), strict=True):
            weight = exp_negative(place.load(lanes) - top.value)
            place.store(weight)
            total.value = total.value + weight
    for total, place in zip(totals, _vectors(k, block.totals, 0), strict=True):
        place.store(total.value)
    return factors


def _mix(
    k: Kernel,
    sums: Pointer,
    factors: Pointer,
    weights: Pointer,
    values: Plane,
    count: Vec,
    *,
    width: int,
) -> None:
    height = largest_divisor(width, _height(k))
    for column in k.range(0, width, height):
        places = [_vectors(k, sums, column + i) for i in range(height)]
        shrink = [place.load(k.lanes) for place in _vectors(k, factors, 0)]
        tile = [
            [k.variable(place.load(k.lanes) * f) for place, f in zip(row, shrink, strict=True)]
            for row in places
        ]
        line = k.variable((values.first + column).address)
        for unrolled, start in ((_UNROLLED, 0), (1, count & -_UNROLLED)):
            for key in k.range(start, count & -unrolled, unrolled):
                for step in range(unrolled):
                    elements = Pointer.at(line.value, F32)
                    _add_products(k, tile, elements.__getitem__, _vectors(k, weights, key + step))
                    line.value = (elements + values.stride).address
        for row, totals in zip(places, tile, strict=True):
            for place, total in zip(row, totals, strict=True):
                place.store(total.value)
