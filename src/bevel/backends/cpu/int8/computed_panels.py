"""Packs a right factor that is known only at run time, as `panels` packs a constant one."""

from collections.abc import Sequence
from functools import reduce

from bevel.backends.cpu.int8.matrices import Matrices, Strip
from bevel.backends.cpu.int8.panels import Panels
from bevel.backends.cpu.int8.tile import Tile
from bevel.backends.cpu.int8.weights import HEADER_WORDS
from bevel.backends.cpu.schedule import Schedule
from bevel.dims import ceil_div, product
from bevel.jit.across import any_lane
from bevel.jit.commands import Command
from bevel.jit.dot import LARGEST_NARROW_SUM, NARROW, byte_pairs, dot
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Pointer
from bevel.jit.values import I8, I32, I64, Vec, at_least, at_most, select

# An item is so many columns, and takes so many words of each panel in turn.
_COLUMNS, _WORDS = 128, 16
# A panel of NARROW words has room for all to be paired, and for all to be cut.
_ROOM = 3
_ONES = 0x01010101


def computed_panels(s: Schedule, b: Matrices, tile: Tile) -> Panels:
    width = tile.vectors * s.target.lanes
    count, together = ceil_div(b.strip.columns, width), max(_COLUMNS // width, 1)
    total = product(b.sizes) * count
    room = _ROOM * (b.length + 1) if tile.factors == NARROW else b.length
    panels = Panels(s.allocate(I32, (total * room * width,)), b.length)
    if b.strip.zeros is None:
        panels = panels._replace(headers=s.allocate(I32, (total * HEADER_WORDS * width,)))
    if tile.factors == NARROW:
        offsets, ends = s.allocate(I32, (total * room,)), s.allocate(I64, (total * 3,))
        panels = panels._replace(offsets=offsets, ends=ends)
    items = product(b.sizes) * ceil_div(count, together)
    cost = b.length * together * tile.vectors * 4 + 40
    s.launch(_pack, b, panels, together, items=items, cost=cost, tile=tile)
    return panels


def _pack(k: Command, b: Matrices, panels: Panels, together: Vec, *, tile: Tile) -> None:
    width = tile.vectors * k.lanes
    count = (b.strip.columns + width - 1) // width
    for item in k.items():
        matrix, part = k.unravel(item, [0, (count + together - 1) // together])
        own = part * together, at_most((part + 1) * together, count)
        for panel in k.range(*own):
            _begin(k, panels, matrix * count + panel, width)
        for start in k.range(0, b.length, _WORDS):
            for panel in k.range(*own):
                strip = b.at(k, matrix, panel * width, tile)
                _pack_words(k, strip, panels, matrix * count + panel, start, tile)


def _pack_words(
    k: Kernel, strip: Strip, panels: Panels, index: Vec, start: Vec, tile: Tile
) -> None:
    width, step = tile.vectors * k.lanes, 2 if tile.factors == NARROW else 1
    for is_whole in k.either(strip.columns >= width):
        for word in k.range(start, at_most(start + _WORDS, panels.length), step):
            words = [strip.word(k, word + i, tile, is_whole) for i in range(step)]
            if tile.factors == NARROW:
                _place(k, panels, index, word, words)
            else:
                _store(k, panels.words + (index * panels.length + word) * width, words[0])
            if panels.headers is not None:
                _add_up(k, panels.headers + (index * HEADER_WORDS + 1) * width, words, tile)


def _begin(k: Kernel, panels: Panels, index: Vec, width: int) -> None:
    """Pairs go downwards and single words upwards, from one place in a panel's room."""
    if panels.headers is not None:
        zeros = [k.vector(0, I32)] * (HEADER_WORDS * width // k.lanes)
        _store(k, panels.headers + index * HEADER_WORDS * width, zeros)
    if panels.ends is not None:
        for end in range(3):
            panels.ends[3 * index + end] = (_ROOM * index + 1) * (panels.length + 1)


def _store(k: Kernel, place: Pointer, vectors: Sequence[Vec]) -> None:
    for v, vector in enumerate(vectors):
        (place + v * k.lanes).store(vector)


def _add_up(k: Kernel, sums: Pointer, words: Sequence[Sequence[Vec]], tile: Tile) -> None:
    for v, vectors in enumerate(zip(*words, strict=True)):
        total = (sums + v * k.lanes).load(k.lanes)
        for vector in vectors:
            total = dot(total, vector.like(_ONES), vector, tile.factors)
        (sums + v * k.lanes).store(total)


def _place(
    k: Kernel, panels: Panels, index: Vec, word: Vec, words: Sequence[Sequence[Vec]]
) -> None:
    """Two words as a pair if no input can overflow them, or else singly, or cut in halves."""
    ends, width = panels.ends + 3 * index, len(words[0]) * k.lanes
    offsets = [(4 * at_most(word + i, panels.length - 1)).to(I32) for i in range(2)]
    reaches = [[side for vector in vectors for side in _reach(vector)] for vectors in words]

    def write(place: Vec, vectors: Sequence[Vec], offset: Vec) -> None:
        _store(k, panels.words + place * width, vectors)
        panels.offsets[place] = offset

    for is_apart in k.either(_overflows(list(map(Vec.__add__, *reaches)))):
        if not is_apart:
            ends[0] = first = ends[0] - 2
            for i, pair in enumerate(zip(words, offsets, strict=True)):
                write(first + i, *pair)
            continue
        for vectors, reach, offset in zip(words, reaches, offsets, strict=True):
            # The second half is always written, and kept if the word is cut.
            is_cut, end = _overflows(reach), ends[2]
            halves = [select(is_cut, x.bitcast(I8) >> 1, 0) for x in vectors]
            rests = [x.bitcast(I8) - half for x, half in zip(vectors, halves, strict=True)]
            for i, parts in enumerate((rests, halves)):
                write(end + i, [x.bitcast(I32) for x in parts], offset)
            ends[2] = end + 1 + is_cut.to(I64)


def _reach(word: Vec) -> list[Vec]:
    """For each 16-bit sum, the total of its positive weights and that of its negative ones."""
    weights, ones = word.bitcast(I8), word.like(_ONES)
    return [byte_pairs(ones, at_least(weights, 0)), -byte_pairs(ones, at_most(weights, 0))]


def _overflows(reaches: Sequence[Vec]) -> Vec:
    return any_lane(reduce(at_least, reaches) > LARGEST_NARROW_SUM)
