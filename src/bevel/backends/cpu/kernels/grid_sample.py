"""GridSample: a pixel's taps are worked out once, and then applied to vectors of channels."""

import itertools
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

from bevel.backends.cpu.kernels.copying import with_unit_axis
from bevel.backends.cpu.kernels.lines import Lines
from bevel.backends.cpu.kernels.resize import tap_weight
from bevel.backends.cpu.registry import FLOATS, emitter
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor, channels_last
from bevel.graph import Node, present
from bevel.jit.commands import Command
from bevel.jit.values import I64, Vec, at_least, at_most, clamp, fma, intrinsic, select
from bevel.ops.resampling import FARTHEST, GRID_CUBIC, GRID_PADDINGS, GRID_TAPS

_MOST_TAPS = 16


class _Tap(NamedTuple):
    offset: Vec
    weight: Vec
    inside: Vec

    def crossed(self, other: "_Tap") -> "_Tap":
        offset, weight = self.offset + other.offset, self.weight * other.weight
        return _Tap(offset, weight, self.inside & other.inside)


class _Sampler(NamedTuple):
    taps: int
    padding: str
    aligned: bool

    def along(self, k: Command, coordinate: Vec, size: Vec, stride: Vec) -> list[_Tap]:
        """`coordinate` runs from -1 to 1 over the axis."""
        length = size.to(coordinate.dtype)
        x = (
            (coordinate + 1) / 2 * (length - 1)
            if self.aligned
            else ((coordinate + 1) * length - 1) / 2
        )
        x = clamp(x, -FARTHEST, FARTHEST)
        first = intrinsic("roundeven" if self.taps == 1 else "floor", x) - (self.taps == 4)
        cubic = k.constant(GRID_CUBIC, x.dtype) if self.taps == 4 else None
        found = []
        for tap in range(self.taps):
            index = first.to(I64) + tap
            weight = x.like(1) if self.taps == 1 else tap_weight(abs(first + tap - x), cubic)
            source = self._reflected(index, size) if self.padding == "reflection" else index
            source = clamp(source, 0, size - 1)
            found.append(_Tap(source * stride, weight, source == index))
        return found

    def _reflected(self, index: Vec, size: Vec) -> Vec:
        """The mirrors are at the outermost pixels' centres if aligned, and else at their edges."""
        period = at_least(2 * (size - self.aligned), 1)
        phase = (index % period + period) % period
        return at_most(phase, period - phase - (not self.aligned))


def _declines(node: Node) -> str | None:
    x, grid = present(node.inputs)
    taps = GRID_TAPS.get(node.attributes.get("mode", "linear"))
    if taps is None or node.attributes.get("padding_mode", "zeros") not in GRID_PADDINGS:
        return "it has a mode that ONNX does not define"
    if x.rank < 3 or grid.rank != x.rank or grid.dtype not in FLOATS:
        return f"its kernel does not take a grid of type {grid.type}"
    return "its kernel is cubic in at most two axes" if taps ** (x.rank - 2) > _MOST_TAPS else None


@emitter("GridSample", dtypes=FLOATS, check=_declines)
def grid_sample(
    s: Schedule,
    x: Tensor,
    grid: Tensor,
    *,
    node: Node,
    mode: str = "linear",
    padding_mode: str = "zeros",
    align_corners: int = 0,
) -> Tensor:
    order = channels_last(x.rank)
    x, out = with_unit_axis(s, x, 1), s.result(node.output, order)
    pixels = out.permute(order)
    images = x.view(pixels.shape, (x.strides[0], *[0] * (x.rank - 1)))
    lines = Lines.along(-1, pixels, images, grid)
    s.launch(
        _sample,
        lines,
        (x.shape[1], x.shape[0], grid.shape[0], grid.shape[-1], grid.strides[-1]),
        list(zip(x.shape[2:], x.strides[2:], strict=True)),
        items=lines.items,
        cost=100 + x.shape[1],
        complaint="its image is empty, or its grid's shape does not suit it",
        sampler=_Sampler(GRID_TAPS[mode], padding_mode, bool(align_corners)),
    )
    return out


def _sample(
    k: Command, lines: Lines, sizes: Any, axes: Sequence[Any], *, sampler: _Sampler
) -> None:
    channels, images, grids, coordinates, step = sizes
    k.check((images == grids) & (coordinates == len(axes)))
    k.check(reduce(Vec.__and__, (size > 0 for size, _ in axes)))
    for out, image, point in lines.each(k):
        # A point lists its coordinates from the last axis.
        lists = [sampler.along(k, point[i * step], *axis) for i, axis in enumerate(axes[::-1])]
        taps = [reduce(_Tap.crossed, corner) for corner in itertools.product(*lists)]
        for chunk in k.chunks(channels):
            total = k.vector(0, out.dtype)
            for offset, weight, inside in taps:
                value = chunk.load(image + offset)
                value = select(inside, value, 0) if sampler.padding == "zeros" else value
                total = fma(value, weight.to(out.dtype), total)
            chunk.store(out, total)
