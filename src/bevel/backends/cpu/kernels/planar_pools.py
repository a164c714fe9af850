"""Pools of an image that keeps each channel apart, with vectors along its rows.

Each window's rows are first combined into a padded line, and then the taps along that. Several
lines take one step before any takes the next, so that no load meets a store still under way.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from bevel.backends.cpu.kernels.reductions import neutral, strips
from bevel.backends.cpu.kernels.walk import Plane
from bevel.backends.cpu.kernels.window_axes import Axis, axes_of, real_taps
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor, typical
from bevel.dims import ceil_div, maximum, product
from bevel.graph import Node
from bevel.jit.commands import Command
from bevel.jit.memory import Index, Pointer
from bevel.jit.values import F32, Vec, at_least, at_most
from bevel.ops.window import window

_WIDEST_STRIDE, _UNROLLED, _LINES = 4, 8, 8


class _Room(NamedTuple):
    """`lines` are `pitch` apart. `counts` has the taps that each column's mean counts."""

    lines: Any
    pitch: Any
    counts: Any


def lies_in_planes(s: Schedule, x: Tensor, node: Node) -> bool:
    """Whether that is quicker than turning the image round, to have vectors of channels."""
    lanes, width = s.target.lanes, typical(node.output.shape[-1])
    fits = x.is_unit(-1) and x.dtype == F32 and window(node).strides[-1] <= _WIDEST_STRIDE
    return fits and (typical(x.shape[1]) < lanes or (not x.is_unit(1) and width >= 2 * lanes))


def pool_planes(s: Schedule, x: Tensor, node: Node, mean: bool, with_pads: bool = False) -> Tensor:
    out, axes, frame = s.allocate(F32, node.output.shape), axes_of(x, node), window(node)
    last, lanes = axes[-1], s.target.lanes
    reach = (last.count + lanes) * last.stride + frame.extents[-1]
    pitch = ceil_div(maximum(reach, last.before + last.size + lanes), lanes) * lanes
    counts = s.scratch(last.count + lanes) if mean else None
    rows = product(out.shape[:-1])
    s.launch(
        _pool_planes,
        (x, x.strides[:-1], out, x.shape[1], rows),
        axes,
        _Room(s.scratch(_LINES * pitch), pitch, counts),
        items=ceil_div(rows, _LINES),
        cost=_LINES * (x.shape[-1] * sum(frame.kernel) // lanes + 30),
        stride=frame.strides[-1],
        taps=frame.kernel[-1],
        mean=mean,
        with_pads=with_pads,
    )
    return out


def _pool_planes(
    k: Command,
    tensors: tuple[Pointer, Sequence[Vec], Pointer, Vec, Vec],
    axes: Sequence[Axis],
    room: _Room,
    *,
    stride: int,
    taps: int,
    mean: bool,
    with_pads: bool,
) -> None:
    (x, strides, out, channels, total), (*outer, last) = tensors, axes
    combine: Callable[[Vec, Vec], Vec] = Vec.__add__ if mean else at_least
    start = k.vector(0.0 if mean else neutral("ReduceMax", F32))
    lines, heights = Plane(room.lines, room.pitch), k.stack(_LINES)
    for chunk in k.chunks(_LINES * room.pitch, whole=True):
        chunk.store(lines.first, start)
    for column in k.range(last.count) if mean else ():
        room.counts[column] = last.counted(column, with_pads).to(F32)
    sizes: list[Index] = [0, channels, *(axis.count for axis in outer)]
    digits = [k.variable(digit) for digit in k.unravel(k.begin * _LINES, sizes)]
    for item in k.items():
        rows = at_most(total - item * _LINES, _LINES)
        for row in k.range(rows):
            image, channel, *position = k.count_on(digits, sizes)
            spans = [axis.span(i, 0, axis.size) for axis, i in zip(outer, position, strict=True)]
            if mean:
                counts = (a.counted(i, with_pads) for a, i in zip(outer, position, strict=True))
                heights[row] = math.prod(counts, start=k.constant(1)).to(F32)
            for chunks in strips(k, last.size):
                totals = [k.variable(start) for _ in chunks]
                for tap in real_taps(k, outer, spans):
                    source = x + k.dot([image, channel, *tap], strides)
                    for chunk, each in zip(chunks, totals, strict=True):
                        each.value = combine(each.value, chunk.load(source, start))
                for chunk, each in zip(chunks, totals, strict=True):
                    (lines.row(row) + last.before + chunk.start).store(each.value)
        for row in k.range(rows):
            for chunk in k.chunks(last.count):
                result = k.variable(start)
                for step in range(taps) if taps <= _UNROLLED else k.range(taps):
                    place = lines.row(row) + chunk.start * stride + step * last.spacing
                    span = place.load(k.lanes * stride)
                    result.value = combine(result.value, span.shuffle(range(0, span.lanes, stride)))
                if mean:
                    result.value /= at_least(chunk.load(room.counts) * heights[row], 1.0)
                chunk.store(out + (item * _LINES + row) * last.count, result.value)
