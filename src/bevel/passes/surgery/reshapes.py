"""Where a freed size belongs in the result of a reshape that was written for a fixed one.

A reshape keeps the order of the elements. So the freed size is found by what lies outside it: the
product of the axes before it, and of the part of its own axis that an earlier reshape put first.
"""

import math
from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import accumulate
from operator import mul

from bevel.dims import Dim, Expr, exact_quotient, substitute, symbol, symbols_of
from bevel.graph import Shape

# Stands for any size that was free already. It divides none that models have.
_PROBE = 1009

Doubt = tuple[Shape, Shape]


class Reshapes:
    """`sizes` has the number that each freed symbol was.

    `doubts` lists, in order, the pairs of shapes for which it had to guess. For those in
    `reversed_guesses` it takes the less likely answer.
    """

    def __init__(self, sizes: Mapping[str, int], reversed_guesses: Container[Doubt]) -> None:
        self.doubts: list[Doubt] = []
        self._sizes, self._reversed = sizes, reversed_guesses
        self._outside: dict[tuple[Dim, Dim], int] = {}

    def result(self, x: Shape, old: Shape) -> Shape | None:
        """`old` is the shape that the result had. None if a freed size would span several axes."""
        given, wanted, result = self._probed(x), self._probed(old), list(old)
        ends = list(accumulate(wanted, mul, initial=1))
        claimed: set[int] = set()
        for axis, dim in enumerate(x):
            for factor, size in self._factors(dim):
                outside = math.prod(given[:axis]) * self._outside.get((dim, factor), 1)
                fitting = [
                    n
                    for n in range(len(old))
                    if outside % ends[n] == 0 and ends[n + 1] % (outside * size) == 0
                ]
                places = _likeliest(fitting, wanted, given[axis + 1 :], claimed)
                if not places:
                    return None
                self.doubts += [(x, old)] * (len(places) > 1)
                place = places[-1 if (x, old) in self._reversed else 0]
                if (rest := exact_quotient(result[place], size)) is None:
                    return None
                result[place] = rest * factor
                claimed.add(place)
                self._outside[result[place], factor] = outside // ends[place]
        return tuple(result)

    def _factors(self, dim: Dim) -> Iterator[tuple[Dim, int]]:
        """The parts of a dim that grow with freed sizes, each with the number that it was."""
        names = sorted(symbols_of([dim]) & self._sizes.keys())
        rest: Dim | None = dim
        for name in names:
            rest = None if rest is None else exact_quotient(rest, symbol(name))
        if rest is not None and not symbols_of([rest]) & self._sizes.keys():
            yield from ((symbol(name), self._sizes[name]) for name in names)
        elif not isinstance(size := substitute(dim, self._sizes), Expr):
            yield dim, size

    def _probed(self, shape: Shape) -> list[int]:
        sizes = dict.fromkeys(symbols_of(shape), _PROBE) | dict(self._sizes)
        return [max(int(substitute(dim, sizes)), 1) for dim in shape]


def _likeliest(
    places: Sequence[int], result: Sequence[int], inner: Sequence[int], claimed: set[int]
) -> Sequence[int]:
    """A size of 1 that lay between two axes could have gone into either, or into an axis of 1."""
    if ones := [place for place in places if result[place] == 1 and place not in claimed]:
        return ones
    rest = result[places[-1] :] if places else ()
    return places if len(rest) == 1 or list(rest) == list(inner) else places[::-1]
