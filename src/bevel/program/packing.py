"""Giving buffers offsets, so that those alive at once never overlap and the whole is small.

Searching for a good placement is slow beside a small model's run. What a search decides is which
buffer lies on which, and that stacking is valid at any sizes and usually still tight. So a few are
found ahead, and a new shape searches only if none of them comes close to the lower bound.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple, TypeAlias

from bevel.program.picking import Pick, picker

Placed: TypeAlias = tuple[Sequence[int], int]
"""Each buffer's offset, and the size of the whole."""

# A placement is good enough if it is within one part in this many of the lower bound.
_SLACK = 25
_MOST_RETRIES = 12


class Stacking(NamedTuple):
    """Buffers of one kind that lie on the same levels share a level, as a model's layers do.

    `levels` has, from the bottom up, one of a level's buffers and the levels right under it.
    """

    levels: list[tuple[int, tuple[int, ...]]]
    by_buffer: Pick

    def place(self, sizes: Sequence[int]) -> Placed:
        starts: list[int] = []
        ends: list[int] = []
        for buffer, under in self.levels:
            start = 0
            for level in under:
                if ends[level] > start:
                    start = ends[level]
            starts.append(start)
            ends.append(start + sizes[buffer])
        return self.by_buffer(starts), max(ends) if ends else 0


class Packer:
    """`lives` are first and last ticks. Buffers of the same kind always have the same size."""

    def __init__(self, lives: Sequence[tuple[int, int]], kinds: Sequence[int]) -> None:
        self._lives, self._kinds = lives, kinds
        self._by_start = sorted(range(len(lives)), key=lives.__getitem__)
        self._conflicts: list[list[int]] = [[] for _ in lives]
        self.stackings: list[Stacking] = []
        crowds: dict[tuple[int, ...], list[int]] = {}
        alive: list[int] = []
        for index in self._by_start:
            staying = [other for other in alive if lives[other][1] >= lives[index][0]]
            if len(staying) < len(alive):
                crowds[tuple(sorted(kinds[other] for other in alive))] = alive
            for other in staying:
                self._conflicts[index].append(other)
                self._conflicts[other].append(index)
            alive = [*staying, index]
        self._crowds = list(map(picker, (alive, *crowds.values())))

    def lower_bound(self, sizes: Sequence[int]) -> int:
        """The most bytes that are alive at once, which is just before some buffer's end."""
        return max([sum(crowd(sizes)) for crowd in self._crowds])

    def rehearse(self, sizes: Sequence[int]) -> None:
        """Keeps a stacking that suits these sizes, none of which is zero."""
        enough = self._enough(sizes)
        if all(stacking.place(sizes)[1] > enough for stacking in self.stackings):
            self.stackings.append(self._stacking(self._search(sizes, enough)[0]))

    def place(self, sizes: Sequence[int]) -> Placed:
        enough, tried = self._enough(sizes), []
        for stacking in self.stackings:
            tried.append(stacking.place(sizes))
            if tried[-1][1] <= enough:
                return tried[-1]
        return min([*tried, self._search(sizes, enough)], key=lambda placed: placed[1])

    def _enough(self, sizes: Sequence[int]) -> int:
        bound = self.lower_bound(sizes)
        return bound + bound // _SLACK

    def _search(self, sizes: Sequence[int], enough: int) -> Placed:
        """First fit in several orders, and then again with the topmost buffer placed first."""
        tried = []
        for order in self._orders(sizes):
            tried.append((self._first_fit(sizes, order), order))
            if tried[-1][0][1] <= enough:
                break
        best, order = min(tried, key=lambda pair: pair[0][1])
        offsets, total = best
        for _ in range(_MOST_RETRIES):
            if best[1] <= enough:
                break
            top = next(index for index in order if offsets[index] + sizes[index] == total)
            order = [top, *(index for index in order if index != top)]
            offsets, total = self._first_fit(sizes, order)
            if total < best[1]:
                best = offsets, total
        return best

    def _orders(self, sizes: Sequence[int]) -> Iterator[list[int]]:
        """Largest first; then those of the fullest moments first; then longest lived first."""
        lives = self._lives
        by_size = sorted(self._by_start, key=sizes.__getitem__, reverse=True)
        yield by_size
        changes = [0] * (max(last for _, last in lives) + 2)
        for (first, last), size in zip(lives, sizes, strict=True):
            changes[first] += size
            changes[last + 1] -= size
        loads = list(accumulate(changes))
        peaks = [max(loads[first : last + 1]) for first, last in lives]
        yield sorted(by_size, key=peaks.__getitem__, reverse=True)
        yield sorted(by_size, key=lambda index: lives[index][0] - lives[index][1])

    def _first_fit(self, sizes: Sequence[int], order: list[int]) -> Placed:
        offsets, total = [0] * len(sizes), 0
        taken: list[list[tuple[int, int]]] = [[] for _ in sizes]
        for index in order:
            size, offset, spans = sizes[index], 0, taken[index]
            spans.sort()
            for start, end in spans:
                if start - offset >= size:
                    break
                if end > offset:
                    offset = end
            offsets[index], span = offset, (offset, offset + size)
            if span[1] > total:
                total = span[1]
            for other in self._conflicts[index]:
                taken[other].append(span)
        return offsets, total

    def _stacking(self, offsets: Sequence[int]) -> Stacking:
        levels: list[tuple[int, tuple[int, ...]]] = []
        level_of = [0] * len(offsets)
        numbers: dict[tuple[int, tuple[int, ...]], int] = {}
        beneath: list[set[int]] = []
        for index in sorted(range(len(offsets)), key=offsets.__getitem__):
            lower = (other for other in self._conflicts[index] if offsets[other] < offsets[index])
            direct: list[int] = []
            covered: set[int] = set()
            for level in sorted({level_of[other] for other in lower}, reverse=True):
                if level not in covered:
                    direct.append(level)
                    covered |= {level, *beneath[level]}
            key = self._kinds[index], tuple(direct)
            if key not in numbers:
                numbers[key] = len(levels)
                levels.append((index, key[1]))
                beneath.append(covered)
            level_of[index] = numbers[key]
        return Stacking(levels, picker(level_of))
