"""MaxPool and AveragePool, on vectors of channels unless another kernel suits the image better."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from bevel.backends.cpu.kernels.copying import with_unit_axis
from bevel.backends.cpu.kernels.narrow_pools import is_narrow, narrow_maxima, narrow_means
from bevel.backends.cpu.kernels.planar_pools import lies_in_planes, pool_planes
from bevel.backends.cpu.kernels.reductions import neutral, strips
from bevel.backends.cpu.kernels.window_axes import Axis, axes_of, real_taps
from bevel.backends.cpu.registry import FLOATS, NUMBERS, emitter
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor, channels_last, dense_strides
from bevel.dims import ceil_div, minimum, product
from bevel.graph import Node, present
from bevel.jit.commands import Command
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Pointer
from bevel.jit.values import I64, Vec, at_least, at_most, select
from bevel.ops.window import window

_RUN = 64


class _Images(NamedTuple):
    """A tensor whose channels are neighbours. `strides` are those of all its other axes."""

    first: Any
    strides: Sequence[Any]

    @staticmethod
    def of(x: Tensor) -> "_Images":
        return _Images(x, (x.strides[0], *x.strides[2:]))

    def pixel(self, k: Kernel, image: Vec, position: Sequence[Vec]) -> Pointer:
        pointer: Pointer = self.first + k.dot([image, *position], self.strides)
        return pointer


class _Pooling(NamedTuple):
    x: _Images
    batch: Any
    channels: Any
    axes: tuple[Axis, ...]

    @property
    def runs(self) -> list[Any]:
        """An item is a run of pixels along the last axis."""
        *rows, columns = (axis.count for axis in self.axes)
        return [self.batch, *rows, (columns + _RUN - 1) // _RUN]

    def pixels(self, k: Command) -> Iterator[tuple[Vec, list[Vec]]]:
        """The image and position of each pixel of the result."""
        for item in k.items():
            image, *rows, run = k.unravel(item, self.runs)
            for column in k.range(run * _RUN, at_most((run + 1) * _RUN, self.axes[-1].count)):
                yield image, [*rows, column]

    def spans(self, position: Sequence[Vec]) -> list[tuple[Vec, Vec]]:
        return [a.span(i, 0, a.size) for a, i in zip(self.axes, position, strict=True)]


def _launch(
    s: Schedule, kernel: Any, x: Tensor, node: Node, *arguments: Any, **static: Any
) -> None:
    shape, frame, axes = node.output.shape, window(node), axes_of(x, node)
    pooling = _Pooling(_Images.of(with_unit_axis(s, x, 1)), shape[0], shape[1], axes)
    vectors = minimum(shape[-1], _RUN) * ceil_div(shape[1], s.target.lanes)
    cost = vectors * (2 * product(frame.kernel) + 8)
    s.launch(kernel, pooling, *arguments, items=product(pooling.runs), cost=cost, **static)


@emitter("AveragePool", dtypes=FLOATS)
def average_pool(s: Schedule, x: Tensor, *, node: Node, count_include_pad: int = 0) -> Tensor:
    if is_narrow(s, x, node):
        return narrow_means(s, x, node, bool(count_include_pad))
    if lies_in_planes(s, x, node):
        return pool_planes(s, x, node, mean=True, with_pads=bool(count_include_pad))
    out = s.result(node.output, channels_last(x.rank))
    _launch(s, _pool, x, node, _Images.of(out), mean=True, with_pads=bool(count_include_pad))
    return out


@emitter("MaxPool", dtypes=NUMBERS)
def max_pool(s: Schedule, x: Tensor, *, node: Node, storage_order: int = 0) -> list[Tensor]:
    wants_places = bool(present(node.outputs[1:]))
    if is_narrow(s, x, node) and not wants_places:
        return [narrow_maxima(s, x, node)]
    if lies_in_planes(s, x, node) and not wants_places:
        return [pool_planes(s, x, node, mean=False)]
    x, out = with_unit_axis(s, x, 1), s.result(node.output, channels_last(x.rank))
    _launch(s, _pool, x, node, _Images.of(out), mean=False, with_pads=False)
    if not wants_places:
        return [out]
    places = s.allocate(I64, out.shape, channels_last(x.rank))
    numbering = dense_strides(x.shape, (0, 1, *range(x.rank - 1, 1, -1)) if storage_order else None)
    _launch(s, _find_maxima, x, node, _Images.of(out), _Images.of(places), numbering)
    return [out, places]


def _pool(k: Command, pooling: _Pooling, out: _Images, *, mean: bool, with_pads: bool) -> None:
    axes, dtype = pooling.axes, out.first.dtype
    combine = Vec.__add__ if mean else at_least
    start = k.vector(0 if mean else neutral("ReduceMax", dtype), dtype)
    for image, position in pooling.pixels(k):
        spans, result = pooling.spans(position), out.pixel(k, image, position)
        counts = (a.counted(i, with_pads) for a, i in zip(axes, position, strict=True))
        share = 1 / at_least(math.prod(counts), 1).to(dtype) if mean else 1
        for chunks in strips(k, pooling.channels):
            totals = [k.variable(start) for _ in chunks]
            for tap in real_taps(k, axes, spans):
                pixel = pooling.x.pixel(k, image, tap)
                for chunk, total in zip(chunks, totals, strict=True):
                    total.value = combine(total.value, chunk.load(pixel))
            for chunk, total in zip(chunks, totals, strict=True):
                chunk.store(result, total.value * share if mean else total.value)


def _find_maxima(
    k: Command, pooling: _Pooling, maxima: _Images, places: _Images, numbering: Sequence[Vec]
) -> None:
    """Numbers the first element of each window that equals its maximum."""
    for image, position in pooling.pixels(k):
        spans = pooling.spans(position)
        for chunk in k.chunks(pooling.channels):
            found, top = k.variable(k.vector(-1, I64)), chunk.load(maxima.pixel(k, image, position))
            first = chunk.positions * numbering[1] + image * numbering[0]
            for tap in real_taps(k, pooling.axes, spans):
                wanted = (chunk.load(pooling.x.pixel(k, image, tap)) == top) & (found.value < 0)
                found.value = select(wanted, first + k.dot(tap, numbering[2:]), found.value)
            chunk.store(places.pixel(k, image, position), found.value)
