"""MaxPool and AveragePool, on vectors of channels, or of columns where the channels are few."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from bevel.backends.cpu.kernels.copying import with_unit_axis
from bevel.backends.cpu.kernels.narrow_pools import is_narrow, narrow_maxima, narrow_means
from bevel.backends.cpu.kernels.reductions import neutral, strips
from bevel.backends.cpu.registry import FLOATS, NUMBERS, emitter
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor, channels_last, dense_strides, typical
from bevel.dims import ceil_div, maximum, minimum, product
from bevel.graph import Node, present
from bevel.jit.commands import Command
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Index, Pointer
from bevel.jit.values import F32, I64, Vec, at_least, at_most, select
from bevel.ops.window import window

_RUN = 64
_WIDEST_STRIDE, _UNROLLED = 4, 8


class _Axis(NamedTuple):
    """`dilation` is None for 1."""

    size: Any
    count: Any
    taps: Any
    stride: Any
    dilation: Any
    before: Any
    after: Any

    def span(self, position: Vec, low: Index, high: Vec) -> tuple[Vec, Vec]:
        """Where a window's first tap at or after `low` is, and how many lie before `high`."""
        start = position * self.stride - self.before
        first, end = at_least(low - start, 0), high - start
        if self.dilation is not None:
            first, end = ((n + self.dilation - 1) // self.dilation for n in (first, end))
        return start + first * self.spacing, at_least(at_most(end, self.taps) - first, 0)

    @property
    def spacing(self) -> Any:
        return 1 if self.dilation is None else self.dilation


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
    axes: tuple[_Axis, ...]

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


def _taps(
    k: Kernel, axes: Sequence[_Axis], spans: Sequence[tuple[Vec, Vec]]
) -> Iterator[list[Vec]]:
    """The position of each real element of a window."""
    first, count = spans[-1]
    for outer in _taps(k, axes[:-1], spans[:-1]) if len(axes) > 1 else [[]]:
        for tap in k.range(count):
            yield [*outer, first + tap * axes[-1].spacing]


def _axes_of(x: Tensor, node: Node) -> tuple[_Axis, ...]:
    frame = window(node)
    dilations = [None if dilation == 1 else dilation for dilation in frame.dilations]
    fields = (x.shape[2:], node.output.shape[2:], *frame[:2], dilations, *frame[3:])
    return tuple(_Axis(*axis) for axis in zip(*fields, strict=True))


def _launch(
    s: Schedule, kernel: Any, x: Tensor, node: Node, *arguments: Any, **static: Any
) -> None:
    shape, frame, axes = node.output.shape, window(node), _axes_of(x, node)
    pooling = _Pooling(_Images.of(with_unit_axis(s, x, 1)), shape[0], shape[1], axes)
    vectors = minimum(shape[-1], _RUN) * ceil_div(shape[1], s.target.lanes)
    cost = vectors * (2 * product(frame.kernel) + 8)
    s.launch(kernel, pooling, *arguments, items=product(pooling.runs), cost=cost, **static)


@emitter("AveragePool", dtypes=FLOATS)
def average_pool(s: Schedule, x: Tensor, *, node: Node, count_include_pad: int = 0) -> Tensor:
    if is_narrow(s, x, node):
        return narrow_means(s, x, node, bool(count_include_pad))
    out = s.result(node.output, channels_last(x.rank))
    _launch(s, _pool, x, node, _Images.of(out), mean=True, with_pads=bool(count_include_pad))
    return out


@emitter("MaxPool", dtypes=NUMBERS)
def max_pool(s: Schedule, x: Tensor, *, node: Node, storage_order: int = 0) -> list[Tensor]:
    wants_places = bool(present(node.outputs[1:]))
    if is_narrow(s, x, node) and not wants_places:
        return [narrow_maxima(s, x, node)]
    if _lies_in_planes(s, x, node) and not wants_places:
        return [_maxima_by_rows(s, x, node)]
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
        counted = k.constant(1)
        for axis, index, span in zip(axes, position, spans, strict=True):
            span = axis.span(index, -axis.before, axis.size + axis.after) if with_pads else span
            counted *= span[1]
        share = 1 / at_least(counted, 1).to(dtype) if mean else 1
        for chunks in strips(k, pooling.channels):
            totals = [k.variable(start) for _ in chunks]
            for tap in _taps(k, axes, spans):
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
            for tap in _taps(k, pooling.axes, spans):
                wanted = (chunk.load(pooling.x.pixel(k, image, tap)) == top) & (found.value < 0)
                found.value = select(wanted, first + k.dot(tap, numbering[2:]), found.value)
            chunk.store(places.pixel(k, image, position), found.value)


def _lies_in_planes(s: Schedule, x: Tensor, node: Node) -> bool:
    is_few = typical(x.shape[1]) < s.target.lanes
    return (
        is_few and x.is_unit(-1) and x.dtype == F32 and window(node).strides[-1] <= _WIDEST_STRIDE
    )


def _maxima_by_rows(s: Schedule, x: Tensor, node: Node) -> Tensor:
    out, axes, frame = s.allocate(F32, node.output.shape), _axes_of(x, node), window(node)
    stride = frame.strides[-1]
    reach = (axes[-1].count + s.target.lanes) * stride + frame.extents[-1]
    length = maximum(reach, axes[-1].before + axes[-1].size + s.target.lanes)
    s.launch(
        _row_maxima,
        (x, x.strides[:-1], out, x.shape[:2]),
        axes,
        s.scratch(length),
        length,
        items=product(out.shape[:-1]),
        cost=x.shape[-1] * sum(frame.kernel) // 4 + 40,
        stride=stride,
        taps=frame.kernel[-1],
    )
    return out


def _row_maxima(
    k: Command,
    tensors: tuple[Pointer, Sequence[Vec], Pointer, Sequence[Vec]],
    axes: Sequence[_Axis],
    line: Pointer,
    length: Vec,
    *,
    stride: int,
    taps: int,
) -> None:
    """Combines a window's rows into one padded line, and then the taps along that."""
    (x, strides, out, planes), (*outer, last) = tensors, axes
    lowest = k.vector(neutral("ReduceMax", F32))
    for chunk in k.chunks(length):
        chunk.store(line, lowest)
    for item in k.items():
        image, channel, *position = k.unravel(item, [*planes, *(axis.count for axis in outer)])
        spans = [axis.span(i, 0, axis.size) for axis, i in zip(outer, position, strict=True)]
        for chunk in k.chunks(last.size):
            best = k.variable(lowest)
            for tap in _taps(k, outer, spans) if outer else [[]]:
                row = x + k.dot([image, channel, *tap], strides)
                best.value = at_least(best.value, chunk.load(row, lowest))
            (line + last.before + chunk.start).store(best.value)
        for chunk in k.chunks(last.count):
            best = k.variable(lowest)
            for step in range(taps) if taps <= _UNROLLED else k.range(taps):
                span = (line + chunk.start * stride + step * last.spacing).load(k.lanes * stride)
                best.value = at_least(best.value, span.shuffle(range(0, span.lanes, stride)))
            chunk.store(out + item * last.count, best.value)
