"""Softmax and the normalizations with a row in each lane.

That suits rows which lie across memory, such as a channel's pixels after a convolution, and rows
too short to fill a vector, such as a pixel's classes.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from bevel.backends.cpu.kernels.copying import laid_out
from bevel.backends.cpu.kernels.functions import log1p
from bevel.backends.cpu.kernels.walk import Walk
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor, coalesce, typical
from bevel.dims import product
from bevel.graph import Shape
from bevel.jit.across import any_lane
from bevel.jit.commands import Command
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Chunk, Pointer
from bevel.jit.values import F32, Vec, at_least, at_most, fma, intrinsic, select
from bevel.jit.vector_math import exp_negative

_SHORT_ROW, _SHORT_WHOLE_ROW, _MANY_ROWS = 24, 16, 256
_BLOCK_COLUMNS = 64
_SUMMED_PIECE = 256
# A variance below this share of the mean's square would feel the mean's rounding error.
_NARROW = 1e-4


def has_short_rows(s: Schedule, shape: Shape, axis: int) -> bool:
    """Whether the rows along `axis` are many, and too short to repay joining a vector's lanes."""
    count = shape[axis]
    if not isinstance(count, int) or not 1 < count <= _SHORT_ROW:
        return False
    is_whole = count >= _SHORT_WHOLE_ROW and count % s.target.lanes == 0
    return not is_whole and typical(product(shape)) >= count * _MANY_ROWS


def short_rows_turned(s: Schedule, x: Tensor, axis: int) -> Tensor:
    """With `axis` outermost in memory, if it has short rows, and no vector fits across them."""
    if not has_short_rows(s, x.shape, axis) or x.strides[axis] == 0 or lies_across(s, x, axis):
        return x
    return laid_out(s, x, [axis, *(a for a in x.order if a != axis)])


def lies_across(s: Schedule, x: Tensor, axis: int) -> bool:
    """Whether a vector's worth of rows along `axis` are neighbours in memory."""
    if x.is_unit(axis) or x.strides[axis] == 0:
        return False
    first = x.permute([a for a in x.order if a != axis])
    sizes, (strides,) = coalesce(first.shape, [first.strides])
    return strides[-1:] == [1] and typical(sizes[-1]) >= s.target.lanes


def by_columns(
    s: Schedule, kernel: Callable[..., None], x: Tensor, axis: int, *args: Any, **static: Any
) -> Tensor:
    out, count = s.allocate(F32, x.shape, x.order), x.shape[axis]
    walk = Walk.over([t.slice(axis, 0, 1) for t in (out, x)], x.order)
    walk = walk._replace(block_rows=1, block_columns=_BLOCK_COLUMNS)
    layout = (walk, count, out.strides[axis], x.strides[axis])
    s.launch(kernel, layout, *args, items=walk.items, cost=walk.block_size * count, **static)
    return out


class _Rows(NamedTuple):
    """A vector's worth of rows, and where their results go."""

    k: Kernel
    chunk: Chunk
    length: Vec
    x: Pointer
    x_step: Vec
    out: Pointer
    out_step: Vec

    def load(self, index: Vec) -> Vec:
        return self.chunk.load(self.x + index * self.x_step)

    def stored(self, index: Vec) -> Vec:
        return self.chunk.load(self.out + index * self.out_step)

    def store(self, index: Vec, value: Vec) -> Vec:
        self.chunk.store(self.out + index * self.out_step, value)
        return value

    def sum(self, term: Callable[[Vec], Vec]) -> Vec:
        """In pieces, so that a long row loses little."""
        k, total = self.k, self.k.variable(self.k.vector(0.0))
        for first in k.range(0, self.length, _SUMMED_PIECE):
            part = k.variable(k.vector(0.0))
            for index in k.range(first, at_most(first + _SUMMED_PIECE, self.length)):
                part.value += term(index)
            total.value += part.value
        return total.value


def _each(k: Command, layout: Any) -> Iterator[_Rows]:
    walk, length, out_step, x_step = layout
    for (out, x), _, columns in walk.blocks(k):
        for chunk in k.chunks(columns):
            yield _Rows(k, chunk, length, x.first, x_step, out.first, out_step)


def softmax_columns(k: Command, layout: Any, *, logarithm: bool) -> None:
    def softmax(rows: _Rows) -> None:
        highest = k.variable(k.vector(-math.inf))
        for index in k.range(rows.length):
            highest.value = at_least(highest.value, rows.load(index))
        top = highest.value
        if logarithm:  # The peak's 1 is left out of the sum, lest the small terms be lost.
            peaks = rows.sum(lambda i: select(rows.load(i) - top == 0, 1.0, 0.0))
            lesser = rows.sum(lambda i: _below_peak(rows.load(i) - top))
            last = log1p(peaks - 1 + lesser)
        else:
            last = 1 / rows.sum(lambda i: rows.store(i, exp_negative(rows.load(i) - top)))
        for index in k.range(rows.length):
            value = rows.load(index) - top - last if logarithm else rows.stored(index) * last
            rows.store(index, value)

    for rows in _each(k, layout):
        softmax(rows)


def _below_peak(shifted: Vec) -> Vec:
    return select(shifted == 0, 0, exp_negative(shifted))


def moments(
    k: Kernel, average: Callable[[Callable[[Vec], Vec]], Vec], lanes: int, centred: bool
) -> tuple[Vec | float, Vec]:
    """The mean and the variance, or 0 and the mean square. `average` takes a function of elements.

    The mean comes first, so that a large one costs no accuracy. That of a nearly constant row is
    then corrected by the mean of what is left, which takes a constant row exactly to zero.
    """
    if not centred:
        return 0.0, average(lambda x: x * x)
    mean, variance = (k.variable(k.constant(0.0, F32, lanes)) for _ in range(2))
    left = k.variable(2)
    with k.repeat_while(lambda: left.value > 0):
        guess = mean.value
        mean.value = centre = guess + average(lambda x: x - guess)
        variance.value = average(lambda x: (deviation := x - centre) * deviation)
        narrow = variance.value < centre * centre * _NARROW
        left.value = select(any_lane(narrow) if lanes > 1 else narrow, left.value - 1, 0)
    return mean.value, variance.value


def normalize_columns(
    k: Command,
    layout: Any,
    scale: Pointer | None,
    bias: Pointer | None,
    epsilon: Vec,
    *,
    centred: bool,
) -> None:
    def normalize(rows: _Rows) -> None:
        def average(term: Callable[[Vec], Vec]) -> Vec:
            return rows.sum(lambda index: term(rows.load(index))) / rows.length.to(F32)

        mean, variance = moments(k, average, k.lanes, centred)
        factor = 1 / intrinsic("sqrt", variance + epsilon)
        for index in k.range(rows.length):
            value = (rows.load(index) - mean) * factor
            weight = 1.0 if scale is None else scale[index]
            rows.store(index, value * weight if bias is None else fma(value, weight, bias[index]))

    for rows in _each(k, layout):
        normalize(rows)
