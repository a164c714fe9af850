"""Computing a value where its reader wants it: inside a Concat's result, or between margins."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import TypeAlias

from bevel.backends.tensor import Tensor, coalesce, typical
from bevel.dims import Dim, less_equal, maximum
from bevel.graph import DType, Node, Shape, Value, present

Margins: TypeAlias = tuple[Shape, Shape]
Allocator: TypeAlias = Callable[[DType, Sequence[Dim], Sequence[int] | None], Tensor]

_MOST_NESTING = 64
# Writing shorter runs than this, with gaps between, is slower than a copy later.
_SHORTEST_RUN = 8


class Destinations:
    def __init__(self, allocate: Allocator, wish: Callable[[Node], Margins | None]) -> None:
        """`wish` tells the zeros that a node wants round its first input."""
        self._allocate, self._wish = allocate, wish
        self._joined: dict[Value, Tensor] = {}
        self._starts: dict[Node, dict[Value, Dim]] = {}
        self._margins: dict[Tensor, Margins] = {}

    def choose(self, value: Value, order: Sequence[int], gaps: bool, depth: int = 0) -> Tensor:
        """Without `gaps`, all axes but the last in `order` can be walked as one."""
        if value in self._joined:
            return self._joined[value]
        concat = next((node for node in value.readers if node.op == "Concat"), None)
        if concat is not None and depth < _MOST_NESTING and concat.output.known is None:
            whole = self.choose(concat.output, order, gaps, depth + 1)
            axis = concat.attributes["axis"]
            part = whole.slice(axis, self._start(value, concat), value.shape[axis])
            if _is_usable(part, order, gaps):
                self._joined[concat.output] = whole
                return part
        wishes = [m for node, port in value.uses if port == 0 and (m := self._wish(node))]
        if wishes:
            before, after = (_largest([wish[side] for wish in wishes]) for side in (0, 1))
            shape = [sum(sizes) for sizes in zip(before, value.shape, after, strict=True)]
            inner = self._allocate(value.dtype, shape, order).box(before, value.shape)
            if _is_usable(inner, order, gaps):
                self._margins[inner] = before, after
                return inner
        return self._allocate(value.dtype, value.shape, order)

    def _start(self, value: Value, concat: Node) -> Dim:
        """Where a piece first occurs in a Concat's result."""
        if concat not in self._starts:
            axis, pieces = concat.attributes["axis"], present(concat.inputs)
            starts = accumulate((piece.shape[axis] for piece in pieces), initial=0)
            self._starts[concat] = dict(reversed(list(zip(pieces, starts, strict=False))))
        return self._starts[concat][value]

    def has_room(self, x: Tensor, before: Sequence[Dim], after: Sequence[Dim]) -> bool:
        if x not in self._margins:
            return False
        pairs = zip((*before, *after), sum(self._margins[x], ()), strict=True)
        return all(need == room or less_equal(need, room) == 1 for need, room in pairs)


def _largest(shapes: Sequence[Shape]) -> Shape:
    result = shapes[0]
    for shape in shapes[1:]:
        result = tuple(map(maximum, result, shape))
    return result


def _is_usable(x: Tensor, order: Sequence[int], gaps: bool) -> bool:
    x = x.permute(order)
    sizes, (strides,) = coalesce(x.shape, [x.strides])
    if not sizes or strides[-1] != 1 or typical(sizes[-1]) < _SHORTEST_RUN:
        return False
    return x.is_unit(-1) and (gaps or len(coalesce(x.shape[:-1], [x.strides[:-1]])[0]) <= 1)
