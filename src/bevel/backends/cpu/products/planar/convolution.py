"""Laying out an image so that a row of outputs reads a row of inputs through each tap."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from bevel.backends.cpu.kernels.copying import copy, laid_out, padded, reshaped
from bevel.backends.cpu.products.planar.kernel import launch, offsets_of, positions_in
from bevel.backends.cpu.products.planar.tile import MOST_OUTPUTS
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor, typical
from bevel.dims import Dim, Expr, ceil_div, maximum, minimum, product
from bevel.jit.values import F32
from bevel.ops.window import Window

# With more reads than this, sorting a row's elements once is quicker than a shuffle for each.
_MOST_SHUFFLED = 64
_LONG_SIGNAL = 1024


def fills_vectors(s: Schedule, w: Tensor, positions: Sequence[Dim]) -> bool:
    """Whether the weights have fixed sizes, and the rows are long enough."""
    width = next((n for n in reversed(positions) if n != 1), 1)
    is_fixed = all(isinstance(n, int) and n > 0 for n in w.shape)
    return is_fixed and 3 * typical(width) > s.target.lanes


def convolve(
    s: Schedule, x: Tensor, w: Tensor, bias: Tensor | None, frame: Window, out: Tensor, group: int
) -> None:
    """All are [batch or outputs, channels, *image]."""
    for part, own, result in _parts(s, x, frame, out):
        margins = (0, 0, *own.pads_before), (0, 0, *own.pads_after)
        _convolve(s, padded(s, part, *margins, order=range(x.rank)), w, bias, own, result, group)


def _parts(
    s: Schedule, x: Tensor, frame: Window, out: Tensor
) -> Iterator[tuple[Tensor, Window, Tensor]]:
    """If only the first axis is padded, and long, its ends come apart, to spare a copy."""
    size, count, (before, *others) = x.shape[2], out.shape[2], frame.pads_before
    stride, extent = frame.strides[0], frame.extents[0]
    unit = max(s.target.lanes // max(typical(product(out.shape[3:])), 1), 1)
    is_fixed = not any(isinstance(n, Expr) for n in (size, count, before))
    is_long = is_fixed and typical(product(out.shape[2:])) >= _LONG_SIGNAL
    cuts = [0, count]
    if is_long and x.is_unit(-1) and all(n == 0 for n in (*others, *frame.pads_after[1:])):
        ends = ceil_div(before, stride), count - 1 - (size + before - extent) // stride
        head, tail = (typical(ceil_div(n, unit)) * unit for n in ends)
        cuts = [0, head, count - tail, count] if 0 < 2 * (head + tail) < typical(count) else cuts
    if len(cuts) == 2:
        yield x, frame, out
        return
    for first, end in pairwise(dict.fromkeys(cuts)):
        low, high = first * stride - before, (end - 1) * stride - before + extent
        start, stop = (minimum(maximum(n, 0), size) for n in (low, high))
        front = minimum(maximum(-low, 0), high - low)
        back = high - low - front - (stop - start)
        own = frame._replace(pads_before=(front, *others), pads_after=(back, *others))
        yield x.slice(2, start, stop - start), own, out.slice(2, first, end - first)


def _convolve(
    s: Schedule, x: Tensor, w: Tensor, bias: Tensor | None, frame: Window, out: Tensor, group: int
) -> None:
    """The image is padded already."""
    member, *taps = positions_in((w.shape[1], *frame.kernel))
    reaches = [tap * dilation for tap, dilation in zip(taps, frame.dilations, strict=True)]
    # Vectors lie along the last axis that has more than one output.
    axis = max((a for a, n in enumerate(out.shape[2:]) if n != 1), default=0)
    stride = frame.strides[axis]
    reads = len(member) * -(-typical(w.shape[0]) // (group * MOST_OUTPUTS))
    apart = 1 if stride == 2 and reads <= _MOST_SHUFFLED else stride
    x = _by_phases(s, x, 2 + axis, apart)
    batch, channel, *steps, phase = x.strides
    reaches[axis], phases = np.divmod(reaches[axis], apart)
    offsets = offsets_of(s, np.array([member, *reaches, phases]), (channel, *steps, phase))
    moves = [step * n for step, n in zip(steps, frame.strides, strict=True)]
    moves[axis] //= apart
    image = x.view((group, x.shape[0], *out.shape[2:]), (channel * w.shape[1], batch, *moves))
    filters = reshaped(s, w, (group, w.shape[0] // group, len(member)))
    out = out.split(1, group).permute((1, 0, *range(3, out.rank + 1), 2))
    launch(s, image, offsets, filters, bias and bias.split(0, group), out)


def multiply(
    s: Schedule, patches: Tensor, filters: Tensor, bias: Tensor | None, out: Tensor, rank: int
) -> None:
    """[*lead, *depth] times [group, *outputs, depth], plus [group, *outputs].

    `out` is [*lead, *outputs], and the `rank` leading axes are the group's and the positions'.
    """
    offsets = offsets_of(s, positions_in(patches.shape[rank:]), patches.strides[rank:])
    shape = (out.shape[0], product(out.shape[rank:]))
    image = patches.view(patches.shape[:rank], patches.strides[:rank])
    filters = reshaped(s, filters, (*shape, filters.shape[-1]))
    launch(s, image, offsets, filters, bias and reshaped(s, bias, shape), out)


def _by_phases(s: Schedule, x: Tensor, axis: int, stride: int) -> Tensor:
    """Splits an axis into every `stride`th element, as neighbours, and a last axis of phases."""
    if stride == 1:
        return (x if x.is_unit(axis) else laid_out(s, x)).repeated(x.rank, 1)
    size, before, after = x.shape[axis], range(axis), range(axis + 1, x.rank)
    shape = (*x.shape[:axis], ceil_div(size, stride), *x.shape[axis + 1 :], stride)
    result = s.allocate(F32, shape, (*before, *after, x.rank, axis))
    whole, source = size // stride, (*before, axis, *(a + 1 for a in after), axis + 1)
    copy(s, x.split(axis, whole, stride).permute(source), result.slice(axis, 0, whole))
    rest = x.slice(axis, whole * stride, size % stride).permute((*before, *after, axis))
    copy(s, rest, result.pick(axis, whole).slice(-1, 0, size % stride))
    return result
