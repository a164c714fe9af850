"""RoiAlign: a sample's four pixels are worked out once for a tile of channels."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from bevel.backends.cpu.kernels.channel_tiles import ChannelTile
from bevel.backends.cpu.kernels.copying import laid_out, with_unit_axis
from bevel.backends.cpu.kernels.walk import Plane
from bevel.backends.cpu.registry import FLOATS, emitter
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor, channels_last, typical
from bevel.dims import ceil_div
from bevel.graph import Node
from bevel.jit.commands import Command
from bevel.jit.kernel import Kernel
from bevel.jit.values import I64, Vec, at_least, at_most, fma, intrinsic, select
from bevel.ops.detection import takes_half_pixel

_MOST_SAMPLES = 2.0**26
_MOST_VECTORS = 8


class Axis(NamedTuple):
    size: Any
    stride: Any
    bins: Any
    out_stride: Any


class Span(NamedTuple):
    """A region along one axis: where it starts, a bin's length, and the samples of a bin."""

    axis: Axis
    start: Vec
    length: Vec
    samples: Vec

    def taps(self, k: Kernel, index: Vec) -> Iterator[tuple[Vec, list[tuple[Vec, Vec]]]]:
        """Whether each sample of a bin is in the image, and its pixels' offsets and weights."""
        (size, stride, *_), dtype = self.axis, self.start.dtype
        first, last = self.start + index.to(dtype) * self.length, (size - 1).to(dtype)
        for sample in k.range(self.samples.to(I64)):
            place = first + (sample.to(dtype) + 0.5) * self.length / self.samples
            inside = (place >= -1) & (place <= size.to(dtype))
            place = at_most(select(place > 0, place, 0), last)
            below = at_most(place.to(I64), size - 1)
            share, above = place - below.to(dtype), at_most(below + 1, size - 1)
            yield inside, [(below * stride, 1 - share), (above * stride, share)]


@emitter("RoiAlign", dtypes=FLOATS)
def roi_align(
    s: Schedule,
    x: Tensor,
    regions: Tensor,
    images: Tensor,
    *,
    node: Node,
    mode: str = "avg",
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    count, channels, *bins = node.output.shape
    samples = math.prod(map(typical, bins)) * (sampling_ratio or 2) ** 2
    is_wide = typical(channels) >= s.target.lanes
    # Turning a large image round would cost more than reading a few regions lane by lane.
    if is_wide and 2 * typical(count) * samples > typical(x.size) // typical(channels):
        x = with_unit_axis(s, x, 1)
    tile = ChannelTile.of(s.target, channels, _MOST_VECTORS if x.is_unit(1) else 1)
    out = s.allocate(x.dtype, node.output.shape, channels_last(4) if tile.lanes > 1 else None)
    s.launch(
        _roi_align,
        Plane.of(x, x.strides[0], x.strides[1]),
        Plane.of(out, out.strides[0], out.strides[1]),
        (laid_out(s, regions), laid_out(s, images), count),
        list(map(Axis, x.shape[2:], x.strides[2:], bins, out.strides[2:])),
        (x.shape[0], channels, float(spatial_scale), float(sampling_ratio)),
        items=count * ceil_div(channels, tile.width),
        cost=samples * (10 + tile.width // 2),
        complaint="region {} has a batch index that is out of range, or too many samples",
        tile=tile,
        shifted=takes_half_pixel(node),
        largest=mode == "max",
    )
    return out


def _roi_align(
    k: Command,
    x: Plane,
    out: Plane,
    boxes: Any,
    axes: list[Axis],
    settings: Any,
    *,
    tile: ChannelTile,
    shifted: bool,
    largest: bool,
) -> None:
    """Neighbouring items take the same channels, which then stay in the cache."""
    (regions, images, count), dtype = boxes, x.first.dtype
    batch, channels, scale, ratio = (n.to(dtype) if n.is_float else n for n in settings)

    def span(corners: Any, axis: Axis) -> Span:
        start, end = (corners[i] * scale - shifted / 2 for i in (0, 2))
        length = (end - start if shifted else at_least(end - start, 1)) / axis.bins.to(dtype)
        samples = select(ratio > 0, ratio, intrinsic("ceil", length))
        return Span(axis, start, length, select(samples > 0, samples, 0))

    for item in k.items():
        block, region = k.unravel(item, [0, count])
        down, across = span(regions + 4 * region + 1, axes[0]), span(regions + 4 * region, axes[1])
        sides = [at_least(each.samples, 1) * each.axis.bins.to(dtype) for each in (down, across)]
        image, first = images[region].to(I64), tile.start(block, channels)
        k.check((image >= 0) & (image < batch) & (sides[0] * sides[1] < _MOST_SAMPLES), region)
        for i in k.range(down.axis.bins):
            for j in k.range(across.axis.bins):
                results = _bin(k, x.at(image, first), (down, i), (across, j), tile, largest)
                place = (
                    out.at(region, first).first + i * axes[0].out_stride + j * axes[1].out_stride
                )
                for chunk, result in zip(tile.chunks(k), results, strict=True):
                    (place + chunk.start * out.column_step).store(result)


def _bin(k: Kernel, x: Plane, row: Any, column: Any, tile: ChannelTile, largest: bool) -> list[Vec]:
    """As in ONNX Runtime, the largest is that of the weighted pixels, and not of their sums."""
    (down, i), (across, j), chunks = row, column, tile.chunks(k)
    count = down.samples * across.samples
    start = select(count > 0, count.like(-math.inf), 0) if largest else count.like(0)
    totals = [k.variable(start.splat(tile.lanes)) for _ in chunks]
    for has_row, rows in down.taps(k, i):
        for has_column, columns in across.taps(k, j):
            with k.when(has_row & has_column):
                for offset, weight in [(a + b, u * v) for a, u in rows for b, v in columns]:
                    for chunk, total in zip(chunks, totals, strict=True):
                        value = chunk.load(x.first + offset, stride=x.column_step)
                        if largest:
                            total.value = at_least(total.value, value * weight)
                        else:
                            total.value = fma(value, weight, total.value)
            if largest:
                with k.when(~(has_row & has_column)):
                    for total in totals:
                        total.value = at_least(total.value, 0)
    factor = 1 / at_least(count, 1)
    return [total.value if largest else total.value * factor for total in totals]
