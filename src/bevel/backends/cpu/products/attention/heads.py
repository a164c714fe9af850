"""One head of attention, and the keys that its mask lets it skip."""

from typing import Any, NamedTuple

from bevel.backends.cpu.kernels.walk import Plane
from bevel.jit.across import sum_lanes
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Index, Pointer
from bevel.jit.values import Vec, at_least, fma, select

# A key whose mask is below this gets a weight of exactly zero, unless all of the row's are.
_MASKED = -1e30
# That holds while scores are far smaller than the gaps between such numbers.
_LARGEST_SCORE = 1e20


class Head(NamedTuple):
    """One head's matrices. `weights` takes the result of the softmax, if that is wanted."""

    out: Plane
    queries: Plane
    keys: Plane
    values: Plane
    mask: Plane | None
    keep: Plane | None
    weights: Plane | None

    def at(self, query: Index) -> "Head":
        """From a query on."""
        own = ("out", "queries", "mask", "keep", "weights")
        return self._replace(**{name: x.at(query) for name in own if (x := getattr(self, name))})


class Sizes(NamedTuple):
    queries: Any
    keys: Any
    width: Any
    value_width: Any
    scale: Any


def skipping_mask(k: Kernel, head: Head, sizes: Sizes) -> tuple[Plane, Vec] | None:
    """The mask, and whether skipping the last keys that it hides changes nothing.

    It would if a score were huge, or if a NaN or an infinity were to meet a weight of zero.
    """
    if head.mask is None:
        return None
    squares, allowed = k.stack(1), k.variable(head.mask.first[sizes.keys - 1] < _MASKED)
    with k.when(allowed.value):
        squares[0] = 0
        k.call(_add_squares, squares, head.queries, sizes.queries, sizes.width)
        k.call(_add_squares, squares, head.keys, sizes.keys, sizes.width)
        k.call(_add_squares, squares, head.values, sizes.keys, sizes.value_width)
        allowed.value = squares[0] * sizes.scale < _LARGEST_SCORE
    return head.mask, allowed.value


def _add_squares(k: Kernel, result: Pointer, matrix: Plane, rows: Vec, width: Vec) -> None:
    total = k.variable(k.vector(0.0))
    for row in k.range(rows):
        part = k.variable(k.vector(0.0))
        for chunk in k.chunks(width):
            x = matrix.load(row, chunk)
            part.value = fma(x, x, part.value)
        total.value += part.value
    result[0] += sum_lanes(total.value)


def keys_in_use(
    k: Kernel, hiding: tuple[Plane, Vec] | None, first: Index, rows: Vec, keys: Vec
) -> Vec:
    """All but the last keys that the mask of `skipping_mask` hides from each of these rows."""
    if hiding is None:
        return keys
    mask, allowed = hiding
    used, row = k.variable(select(allowed, 0, keys)), k.variable(select(mask.stride == 0, 1, rows))
    with k.repeat_while(lambda: (row.value > 0) & (used.value < keys)):
        row.value = row.value - 1
        line, end = mask.row(first + row.value), k.variable(keys)
        with k.repeat_while(lambda: (end.value > 0) & (line[at_least(end.value, 1) - 1] < _MASKED)):
            end.value = end.value - 1
        used.value = at_least(used.value, select(end.value == 0, keys, end.value))
    return used.value
