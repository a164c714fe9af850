"""Stable sorting, and finding the best few of many. Any number is sorted by an integer key."""

from typing import Any, NamedTuple

import numpy as np

from bevel.backends.cpu.schedule import Schedule
from bevel.dims import Dim
from bevel.graph import DType
from bevel.jit.across import any_lane, fold_lanes
from bevel.jit.kernel import Kernel, Variable
from bevel.jit.memory import Chunk, Pointer
from bevel.jit.values import I32, I64, U8, Vec, at_least, at_most, select

# Up to this many bytes of keys, comparing all pairs is quicker than passes over digits.
_FEW_BYTES = 768
_DIGITS = 256
# Whole vectors are read and written past the last entry.
_SLACK = 16


class Entries(NamedTuple):
    """Keys, and where each came from."""

    keys: Any
    indices: Any

    def move(self, place: Vec, source: "Entries", index: Vec) -> None:
        self.keys[place], self.indices[place] = source.keys[index], source.indices[index]


class Room(NamedTuple):
    """The entries to sort, and as much again to sort them in."""

    entries: Entries
    spare: Entries

    @staticmethod
    def of(s: Schedule, count: Dim, dtype: DType) -> "Room":
        kinds = (key_type(dtype), I64)
        return Room(*(Entries(*(s.scratch(count + _SLACK, t) for t in kinds)) for _ in range(2)))


def key_type(dtype: DType) -> DType:
    return I64 if dtype.itemsize == 8 else I32


def last_key(dtype: DType) -> int:
    return int(np.iinfo(key_type(dtype)).max)


def key_of(x: Vec, *, descending: bool = False, nan_last: bool = False) -> Vec:
    """Both zeros have one key, as do all NaNs. Unless `nan_last`, NaN is the largest number."""
    kind, last = key_type(x.dtype), last_key(x.dtype)
    if not x.is_float:
        key = x.to(kind) if x.is_signed or x.dtype.itemsize < 4 else x.to(kind) ^ ~last
        return ~key if descending else key
    bits = (x + 0.0).bitcast(kind)
    key = select(bits < 0, bits ^ last, bits)
    return select(
        x != x, ~last if descending and not nan_last else last, ~key if descending else key
    )


def sort(k: Kernel, room: Room, count: Vec) -> None:
    """Puts the entries in the order of their keys. Equal ones keep their order."""
    for few in k.either(count <= _FEW_BYTES // room.entries.keys.dtype.itemsize):
        (_sort_by_counting if few else _sort_by_digits)(k, room, count)


def _sort_by_counting(k: Kernel, room: Room, count: Vec) -> None:
    """An entry goes after all those with smaller keys, and after its equals so far."""
    entries, spare = room
    kind = entries.keys.dtype
    below, equals = (k.stack(_FEW_BYTES // kind.itemsize + _SLACK, kind) for _ in range(2))
    for start in k.range(0, count, k.lanes):
        keys, smaller = (entries.keys + start).load(k.lanes), k.variable(k.vector(0, kind))
        for other in k.range(count):
            smaller.value = smaller.value + (keys > entries.keys[other]).to(kind)
        (below + start).store(smaller.value)
        (equals + start).store(k.vector(0, kind))
        for source, target in zip(entries, spare, strict=True):
            (target + start).store((source + start).load(k.lanes))
    for index in k.range(count):
        first = below[index]
        earlier = equals[first]
        entries.move(first + earlier, spare, index)
        equals[first] = earlier + 1


def _sort_by_digits(k: Kernel, room: Room, count: Vec) -> None:
    """By each byte from the lowest, but for those in which no keys differ."""
    keys, places = room.entries.keys, k.stack(_DIGITS, I64)
    first = keys[0]
    low, differing = k.variable(first.splat(k.lanes)), k.variable(k.vector(0, keys.dtype))
    for chunk in k.chunks(count):
        low.value = at_most(low.value, chunk.load(keys, first))
    least = fold_lanes(low.value, at_most)
    for chunk in k.chunks(count):
        differing.value = differing.value | chunk.load(keys, least) - least
    bits, is_moved = fold_lanes(differing.value, Vec.__or__), k.variable(first != first)
    for shift in k.range(0, 8 * keys.dtype.itemsize, 8):
        with k.when((bits >> shift.to(keys.dtype)).to(U8) != 0):
            source, target = (
                Entries(*(b.where(is_moved.value, a) for a, b in zip(*pair, strict=True)))
                for pair in (room, room[::-1])
            )
            _distribute(k, source, target, count, places, least, shift.to(keys.dtype))
            is_moved.value = ~is_moved.value
    with k.when(is_moved.value):
        for target_column, source_column in zip(*room, strict=True):
            k.copy(target_column, source_column, count)


def _distribute(
    k: Kernel, source: Entries, target: Entries, count: Vec, places: Pointer, least: Vec, shift: Vec
) -> None:
    def place_of(index: Vec) -> Pointer:
        key: Vec = source.keys[index]
        return places + (key - least >> shift).to(U8)

    for chunk in k.chunks(_DIGITS):
        chunk.store(places, k.vector(0, I64))
    for index in k.range(count):
        slot = place_of(index)
        slot[0] = slot[0] + 1
    total = k.variable(0)
    for digit in k.range(_DIGITS):
        places[digit], total.value = total.value, total.value + places[digit]
    for index in k.range(count):
        slot = place_of(index)
        place = slot[0]
        target.move(place, source, index)
        slot[0] = place + 1


def sort_best(
    k: Kernel,
    room: Room,
    found: Pointer,
    row: Pointer,
    count: Vec,
    wanted: Vec,
    limit: Vec,
    **order: bool,
) -> None:
    """Sorts the first `wanted` (one or more) elements by key, of those with keys up to `limit`.

    `found` gets their number. To spare sorting most of the row, it is dealt into twice as many
    groups as are wanted. Of the groups' best keys, the one in the last wanted place is a bound
    that enough elements meet, and usually not many more.
    """
    entries, bound, size = room.entries, k.variable(limit), k.variable(0)
    groups = (2 * wanted + k.lanes - 1) & -k.lanes
    with k.when(2 * groups <= count):
        bests = room.spare.keys
        for chunk in k.chunks(groups, whole=True):
            chunk.store(bests, key_of(chunk.load(row), **order))
        for start in k.range(groups, count - groups + 1, groups):
            for chunk in k.chunks(groups, whole=True):
                keys = key_of(chunk.load(row + start), **order)
                chunk.store(bests, at_most(chunk.load(bests), keys))
        for chunk in k.chunks(groups, whole=True):
            keys = chunk.load(bests)
            _append(entries, size, chunk, keys, keys <= limit)
        with k.when(size.value >= wanted):
            k.call(sort, room, size.value)
            bound.value = entries.keys[wanted - 1]
    size.value = 0
    # Once there are enough, a later element that only ties with the bound cannot be wanted.
    stricter = at_least(bound.value, -last_key(row.dtype)) - 1
    for chunk in k.chunks(count):
        keys = key_of(chunk.load(row), **order)
        with k.when(any_lane(chosen := chunk.keep(keys <= bound.value, False))):
            _append(entries, size, chunk, keys, chosen)
            bound.value = select(size.value < wanted, bound.value, stricter)
    k.call(sort, room, size.value)
    found[0] = at_most(size.value, wanted)


def _append(entries: Entries, size: Variable, chunk: Chunk, keys: Vec, chosen: Vec) -> None:
    """Writes every lane, and steps past those chosen, so that no branch has to be foreseen."""
    place, steps = size.value, chosen.to(I32)
    for lane in range(chunk.lanes):
        entries.keys[place], entries.indices[place] = keys.lane(lane), chunk.start + lane
        place = place + steps.lane(lane).to(I64)
    size.value = place
