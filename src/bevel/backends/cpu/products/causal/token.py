"""Attention for one query at a time, whose cost is reading the cache from memory.

Each key is read once for the whole group of heads that share it. A sequence's keys are cut into
parts, by their count alone, which threads share out; a second kernel joins the parts' softmaxes.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bevel.backends.cpu.kernels.walk import Plane
from bevel.backends.cpu.products.attention.lanes import LOWEST
from bevel.backends.cpu.products.causal.problem import Heads, Problem
from bevel.backends.cpu.schedule import Schedule
from bevel.dims import Dim, ceil_div, maximum, minimum
from bevel.jit.across import fold_lanes, sum_lanes
from bevel.jit.commands import Command
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Chunk, Index, Pointer, first_lanes
from bevel.jit.values import F32, Vec, at_least, at_most, fma, select
from bevel.jit.vector_math import exp_negative
from bevel.ops.caches import BAD_LENGTH

_KEYS = 32
_TILE_KEYS = 4
_TILE_VECTORS = 4
_LEAST_PART = 128
_MOST_PARTS = 16
_LINE = 16


class Partial(NamedTuple):
    """One part's share of a group's results: for each head, sums of values, and their softmax."""

    sums: Pointer
    tops: Pointer
    totals: Pointer

    @staticmethod
    def size(heads: Heads) -> int:
        return -(-heads.group * (heads.value_width + 2) // _LINE) * _LINE

    @staticmethod
    def at(partials: Pointer, index: Vec, heads: Heads) -> "Partial":
        sums = partials + index * Partial.size(heads)
        tops = sums + heads.group * heads.value_width
        return Partial(sums, tops, tops + heads.group)


def launch(s: Schedule, problem: Problem, heads: Heads, tokens: Dim) -> None:
    groups, keys = tokens * heads.shared, minimum(problem.room, problem.window)
    parts = minimum(ceil_div(maximum(keys, 1), _LEAST_PART), _MOST_PARTS)
    partials = s.allocate(F32, (groups * parts * Partial.size(heads),))
    s.launch(
        _attend_token,
        problem,
        partials,
        parts,
        s.scratch(heads.group * _KEYS),
        items=groups * parts,
        cost=minimum(keys, _LEAST_PART) * (heads.width + heads.value_width),
        complaint=BAD_LENGTH,
        heads=heads,
    )
    cost = heads.group * heads.value_width
    s.launch(_join_parts, problem, partials, parts, items=groups, cost=cost, heads=heads)


def _locate(k: Command, p: Problem, heads: Heads, group: Vec, most: Vec) -> Sequence[Vec]:
    """A group's batch, head of keys and token; its first key, count of keys, and count of parts."""
    batch, token, shared = k.unravel(group, [0, p.length, heads.shared])
    start, end = p.span(k, batch)
    first, stop = p.seen(start + token, end)
    parts = at_most((stop - first + (_LEAST_PART - 1)) // _LEAST_PART, most)
    return batch, shared, token, first, stop - first, parts


def _attend_token(
    k: Command, p: Problem, partials: Pointer, most: Vec, scores: Pointer, *, heads: Heads
) -> None:
    k.flush_subnormals()
    for item in k.items():
        group, part = k.unravel(item, [0, most])
        batch, shared, token, first, seen, parts = _locate(k, p, heads, group, most)
        with k.when(part < parts):
            own, head = Partial.at(partials, item, heads), shared * heads.group
            for chunk in k.chunks(heads.group * heads.value_width):
                chunk.store(own.sums, k.vector(0.0))
            for member in k.range(heads.group):
                own.tops[member], own.totals[member] = LOWEST, 0.0
            queries = Plane(p.queries.at(k, batch, head, token), p.queries.strides[1])
            offset, length = k.share(seen, parts, part)
            stop = first + offset + length
            for key in k.range(first + offset, stop, _KEYS):
                count = at_most(stop - key, _KEYS)
                keys, values = (Plane(x.at(k, batch, shared, key), x.strides[2]) for x in p[2:4])
                upcoming = [x.row(_KEYS) for x in (keys, values)]
                k.call(_score, scores, queries, keys, count, upcoming, heads=heads)
                for member in k.range(heads.group):
                    bias = p.bias and p.bias.at(k, batch, head + member, token) + key
                    _weigh(k, scores + member * _KEYS, count, p, bias, own, member, heads)
                upcoming = [x.row(_KEYS + _KEYS // 2) for x in (keys, values)]
                k.call(_mix, own.sums, scores, values, count, upcoming, heads=heads)


def _head_tiles(k: Kernel, group: int) -> Iterator[list[Vec]]:
    """A group's heads, as many at a time as the registers have sums for."""
    most = 6 if k.target.registers >= 32 else 3
    size = -(-group // -(-group // most))
    for first in k.range(0, group - group % size, size):
        yield [first + i for i in range(size)]
    if group % size:
        yield [k.constant(i) for i in range(group - group % size, group)]


def _chunks(k: Kernel, width: int) -> list[tuple[int, Chunk]]:
    """A row's vectors, unrolled."""
    tail = first_lanes(k.constant(width % k.lanes), k.lanes)
    return [
        (start, Chunk(k.constant(start), k.lanes, None if start + k.lanes <= width else tail))
        for start in range(0, width, k.lanes)
    ]


def _fetch(upcoming: Sequence[Pointer], read: Vec, count: int) -> None:
    """Asks for as much as is being read: half from the next keys, and half from the next values.

    Two even streams come from memory faster than one at a time.
    """
    for stream in upcoming:
        for line in range(0, count // 2, _LINE):
            (stream + (read >> 1) + line).prefetch()


def _score(
    k: Kernel,
    scores: Pointer,
    queries: Plane,
    keys: Plane,
    count: Vec,
    upcoming: Sequence[Pointer],
    *,
    heads: Heads,
) -> None:
    for members in _head_tiles(k, heads.group):
        for key in k.range(0, count, _TILE_KEYS):
            rows = [at_most(key + i, count - 1) for i in range(_TILE_KEYS)]
            lines, own = [keys.row(row) for row in rows], [queries.row(m) for m in members]
            tile = [[k.vector(0.0)] * _TILE_KEYS for _ in members]
            for start, chunk in _chunks(k, heads.width):
                _fetch(upcoming, key * heads.width + start * _TILE_KEYS, k.lanes * _TILE_KEYS)
                factors = [chunk.load(query) for query in own]
                for i, row in enumerate(lines):
                    vector = chunk.load(row)
                    for totals, factor in zip(tile, factors, strict=True):
                        totals[i] = fma(factor, vector, totals[i])
                k.in_order()
            for member, totals in zip(members, tile, strict=True):
                (scores + member * _KEYS + key).store(_four_sums(totals))


def _four_sums(vectors: Sequence[Vec]) -> Vec:
    """The sum of each one's lanes, by shuffles within groups of four, which are the cheapest."""
    lanes = vectors[0].lanes

    def folded(a: Vec, b: Vec, picks: tuple[int, ...]) -> Vec:
        low = [g + i % 4 + i // 4 * lanes for g in range(0, lanes, 4) for i in picks]
        return a.shuffle(low, b) + a.shuffle([i + 2 for i in low], b)

    pairs = [folded(a, b, (0, 4, 1, 5)) for a, b in (vectors[:2], vectors[2:])]
    total = folded(pairs[0], pairs[1], (0, 1, 4, 5))
    while (half := total.lanes // 2) >= 4:
        total = total.shuffle(range(half)) + total.shuffle(range(half, 2 * half))
    return total


def _weigh(
    k: Kernel,
    scores: Pointer,
    count: Vec,
    p: Problem,
    bias: Pointer | None,
    own: Partial,
    member: Vec,
    heads: Heads,
) -> None:
    """Turns one head's scores into weights, and shrinks its sums if they hold a new maximum."""
    vectors, before = [], own.tops[member]
    top = before.splat(k.lanes)
    for start in range(0, _KEYS, k.lanes):
        real = first_lanes(count - start, k.lanes)
        score = p.capped(select(real, (scores + start).load(k.lanes), 0.0) * p.scale)
        score = score if bias is None else score + (bias + start).load(k.lanes, real)
        vectors.append(select(real, score, -math.inf))
        top = at_least(top, vectors[-1])
    top = fold_lanes(top, at_least)
    with k.when(top > before):
        factor, sums = exp_negative(before - top), own.sums + member * heads.value_width
        own.tops[member], own.totals[member] = top, own.totals[member] * factor
        for chunk in k.chunks(heads.value_width):
            chunk.store(sums, chunk.load(sums) * factor)
    total = k.vector(0.0)
    for i, score in enumerate(vectors):
        weights = exp_negative(score - top)
        (scores + i * k.lanes).store(weights)
        total = total + weights
    own.totals[member] = own.totals[member] + sum_lanes(total)


def _mix(
    k: Kernel,
    sums: Pointer,
    weights: Pointer,
    values: Plane,
    count: Vec,
    upcoming: Sequence[Pointer],
    *,
    heads: Heads,
) -> None:
    chunks = _chunks(k, heads.value_width)
    for members in _head_tiles(k, heads.group):
        places = [sums + member * heads.value_width for member in members]
        for first in range(0, len(chunks), _TILE_VECTORS):
            own = [chunk for _, chunk in chunks[first : first + _TILE_VECTORS]]
            tile = [[k.variable(chunk.load(place)) for place in places] for chunk in own]
            span = len(own) * k.lanes
            for key in k.range(count):
                _fetch(upcoming, key * span + first * k.lanes * _KEYS, span)
                factors = [weights[member * _KEYS + key].splat(k.lanes) for member in members]
                for chunk, totals in zip(own, tile, strict=True):
                    vector = chunk.load(values.row(key))
                    for total, factor in zip(totals, factors, strict=True):
                        total.value = fma(factor, vector, total.value)
                    k.in_order()
            for chunk, totals in zip(own, tile, strict=True):
                for place, total in zip(places, totals, strict=True):
                    chunk.store(place, total.value)


def _join_parts(k: Command, p: Problem, partials: Pointer, most: Vec, *, heads: Heads) -> None:
    k.flush_subnormals()
    factors = k.stack(_MOST_PARTS)
    for group in k.items():
        batch, shared, token, _, _, parts = _locate(k, p, heads, group, most)

        def partial(part: Index, group: Vec = group) -> Partial:
            return Partial.at(partials, group * most + part, heads)

        for member in k.range(heads.group):
            head = shared * heads.group + member
            sink = p.sinks.at(k, head)[0] if p.sinks else k.constant(-math.inf)
            top = k.variable(sink)
            for part in k.range(parts):
                top.value = at_least(top.value, partial(part).tops[member])
            total = k.variable(exp_negative(sink - top.value))
            for part in k.range(parts):
                factors[part] = exp_negative(partial(part).tops[member] - top.value)
                total.value = fma(factors[part], partial(part).totals[member], total.value)
            scale = 1 / total.value
            for chunk in k.chunks(heads.value_width):
                mixed = k.variable(k.vector(0.0))
                for part in k.range(parts):
                    sums = chunk.load(partial(part).sums + member * heads.value_width)
                    mixed.value = fma(sums, factors[part], mixed.value)
                chunk.store(p.out.at(k, batch, head, token), mixed.value * scale)
