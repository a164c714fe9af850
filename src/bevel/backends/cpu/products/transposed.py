"""ConvTranspose, as an ordinary convolution for each phase of the stride.

Along an axis, output `q * stride + phase` takes input `q - j` through the weight at
`j * stride + phase`. So no product with an inserted zero is ever computed. The phases of the last
axis lie side by side in a channels-last result, and are further columns of one product.

Phases that have different taps get products of their own: a weight of zero in the place of a
missing tap would carry a NaN or an infinity outside its window.
"""

from collections.abc import Sequence
from itertools import groupby, pairwise
from itertools import product as combinations
from math import gcd
from typing import NamedTuple

import numpy as np

from bevel.backends.cpu.kernels.copying import copy, laid_out, padded, reshaped
from bevel.backends.cpu.products.convolution import (
    group_first,
    in_two_axes,
    per_channel,
    windows,
    windows_of,
)
from bevel.backends.cpu.products.epilogue import Epilogue, absorb, followed_by
from bevel.backends.cpu.products.planar import convolution as planar
from bevel.backends.cpu.products.product import multiply
from bevel.backends.cpu.products.taps import by_taps, suits_channels
from bevel.backends.cpu.products.winograd.choice import best_method
from bevel.backends.cpu.registry import emitter
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor, channels_last, typical
from bevel.dims import Dim, ceil_div, maximum, product
from bevel.graph import Node
from bevel.jit.values import F32
from bevel.ops.window import Window, window

# The phases' windows over the margins multiply zeros. This is the most for each pixel of the image.
_MOST_WASTE = 1.5


class _Phases(NamedTuple):
    """Neighbouring phases of one axis that read the same inputs.

    Their `taps` are `spacing` inputs apart, from `q - reach` on. The first phase's first tap has
    the weight at `weight`, and each further one the weight `step` before that.
    """

    first: int
    number: int
    taps: int
    reach: int
    spacing: int
    weight: int
    step: int
    stride: int


def _phases(kernel: int, stride: int, dilation: int) -> list[_Phases]:
    shared = gcd(stride, dilation)
    spacing, step = dilation // shared, stride // shared
    last = {weight * dilation % stride: weight for weight in range(kernel)}

    def taps_and_reach(phase: int) -> tuple[int, int]:
        if phase not in last:
            return 0, 0
        return last[phase] // step + 1, last[phase] * dilation // stride

    # Only at a phase with taps, or after one, can they change.
    starts = sorted({0, *last, *(phase + 1 for phase in last)} - {stride})
    firsts = [next(alike) for _, alike in groupby(starts, taps_and_reach)]
    return [
        _Phases(
            first, end - first, *taps_and_reach(first), spacing, last.get(first, 0), step, stride
        )
        for first, end in pairwise([*firsts, stride])
    ]


@emitter("ConvTranspose", dtypes=(F32,))
def conv_transpose(
    s: Schedule,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    node: Node,
    epilogue: Node | None,
    group: int = 1,
) -> Tensor:
    frame, shape = window(node), node.output.shape
    axes = list(zip(shape[2:], frame.pads_before, frame.strides, strict=True))
    ends = [ceil_div(size + before, stride) for size, before, stride in axes]
    skipped = [before // stride for _, before, stride in axes]
    counts = [end - first for end, first in zip(ends, skipped, strict=True)]
    along_rows = _is_narrow(s, x, w, frame, group) and planar.fills_vectors(s, w, counts)
    is_few = along_rows and x.is_unit(-1) and typical(w.shape[1]) <= s.target.lanes // 2
    result = _by_winograd(s, node, x, w, bias, epilogue) if group == 1 and not is_few else None
    if result is not None:
        return result
    is_wasteful = typical(product(counts)) > _MOST_WASTE * typical(product(x.shape[2:]))
    if not along_rows and (is_wasteful or (suits_channels(s, x, w, group) and group > 1)):
        return followed_by(s, node, by_taps(s, x, w, bias, frame, shape, group), epilogue)
    whole = [count * stride for count, stride in zip(counts, frame.strides, strict=True)]
    result = s.allocate(F32, (*shape[:2], *whole), None if along_rows else channels_last(x.rank))
    patches = _patches(s, x, frame, ends, group, along_rows)
    for axis, (first, count) in enumerate(zip(skipped, counts, strict=True), 2):
        patches = patches.slice(axis, first, count)
    boxes = list(combinations(*map(_phases, frame.kernel, frame.strides, frame.dilations)))
    is_covered = all(phases.taps for box in boxes for phases in box)
    fuses = epilogue and len(epilogue.inputs) == 1 and epilogue.output.dtype == F32
    chain = epilogue if fuses and is_covered and not along_rows else None
    if not is_covered:
        copy(s, per_channel(bias or Tensor.of(np.zeros(1, F32)), x.rank), result)
    sums = group_first(result.permute(channels_last(x.rank)), group)
    for box in boxes:
        if all(phases.taps for phases in box):
            own, filters = _taps_of(box, patches), _phase_filters(s, w.split(0, group), box)
            arguments = (_places_of(box, sums, counts), own, filters, bias and bias.split(0, group))
            if along_rows:
                _phases_along_rows(s, *arguments)
            else:
                _multiply_phases(s, *arguments, chain)
    cropped = result.box((0, 0, *(before % stride for _, before, stride in axes)), shape)
    return followed_by(s, node, cropped, None if chain else epilogue)


def _is_narrow(s: Schedule, x: Tensor, w: Tensor, frame: Window, group: int) -> bool:
    """Whether a product would leave most lanes idle. It can fold the depth of whole pixels."""
    outputs, stride = typical(w.shape[1]), frame.strides[-1]
    if group > 1:
        return outputs < s.target.lanes
    is_one_product = frame.kernel[-1] % stride == 0 and frame.dilations[-1] == 1
    return outputs * stride < s.target.lanes and not (is_one_product and x.is_unit(1))


def _by_winograd(
    s: Schedule, node: Node, x: Tensor, w: Tensor, bias: Tensor | None, epilogue: Node | None
) -> Tensor | None:
    """At a stride of one it is a Conv with the filters reversed."""
    frame, order = window(node), channels_last(x.rank)
    if w.array is None:
        return None
    weights = np.flip(w.array, tuple(range(2, w.rank))).swapaxes(0, 1)
    before = tuple(e - 1 - pad for e, pad in zip(frame.extents, frame.pads_before, strict=True))
    frame = frame._replace(pads_before=before)
    if (method := best_method(s, weights, frame, node.output.shape[2:])) is None:
        return None
    after = Epilogue.of(s, node, epilogue, order, bias and per_channel(bias, x.rank), gaps=True)
    image = after.viewed(lambda tensor: tensor.permute(order))
    in_two_axes(s, x, Tensor.of(weights), frame, method, image)
    return after.result


def _patches(
    s: Schedule, x: Tensor, frame: Window, counts: Sequence[Dim], group: int, along_rows: bool
) -> Tensor:
    """Windows that hold the taps of all phases."""
    taps, ones = tuple(map(ceil_div, frame.extents, frame.strides)), (1,) * len(counts)
    after = tuple(maximum(count - n, 0) for count, n in zip(counts, x.shape[2:], strict=True))
    plain = Window(tuple(map(typical, taps)), ones, ones, tuple(n - 1 for n in taps), after)
    if not along_rows:
        return windows(s, x, plain, counts, group)
    x = padded(s, x, (0, 0, *plain.pads_before), (0, 0, *after), order=range(x.rank))
    return windows_of(x if x.is_unit(-1) else laid_out(s, x), plain, counts, group)


def _taps_of(box: Sequence[_Phases], patches: Tensor) -> Tensor:
    for axis, phases in enumerate(box, 2 + len(box)):
        first = patches.shape[axis] - 1 - phases.reach
        patches = patches.slice(axis, first, phases.taps, phases.spacing)
    return patches


def _places_of(box: Sequence[_Phases], sums: Tensor, counts: Sequence[Dim]) -> Tensor:
    """[group, batch, *image, outputs] as [group, batch, count, phase, count, ..., outputs]."""
    for axis, count, phases in zip(range(2, 2 + 2 * len(box), 2), counts, box, strict=True):
        sums = sums.split(axis, count, phases.stride).slice(axis + 1, phases.first, phases.number)
    return sums


def _phases_along_rows(
    s: Schedule, sums: Tensor, patches: Tensor, filters: Tensor, bias: Tensor | None
) -> None:
    """The phases are further outputs of a group."""
    last, rank = sums.rank - 1, filters.rank - 3
    out = sums.permute((0, 1, *range(2, last, 2), last, *range(3, last, 2)))
    filters = filters.permute((0, rank + 2, *range(1, rank + 2)))
    for axis in range(2, rank + 2):
        bias = bias and bias.repeated(axis, filters.shape[axis])
    planar.multiply(s, patches, filters, bias, out, 2 + rank)


def _multiply_phases(
    s: Schedule,
    sums: Tensor,
    patches: Tensor,
    filters: Tensor,
    bias: Tensor | None,
    chain: Node | None,
) -> None:
    (group, batch), number = sums.shape[:2], sums.shape[-2]
    filters = filters.repeated(1, batch)
    for axis in range(2, sums.rank - 1, 2):
        patches = patches.repeated(axis + 1, sums.shape[axis + 1])
        filters = filters.repeated(axis, sums.shape[axis])
    if group == 1:
        patches, columns = patches.pick(sums.rank - 2, 0), number * sums.shape[-1]
        sums = sums.view((*sums.shape[:-2], columns), (*sums.strides[:-2], 1))
        filters = _side_by_side(s, filters)
        bias = bias and reshaped(s, bias.repeated(1, number), (1, columns))
    if bias is not None:
        bias = laid_out(s, bias)
        bias = bias.view(sums.shape, (bias.strides[0], *[0] * (sums.rank - 2), 1))
    finish = Epilogue(sums, sums, bias)
    if chain is not None:
        finish = absorb(finish, chain.attributes["formula"], [None], -1)
    multiply(s, patches, filters, finish)


def _phase_filters(s: Schedule, w: Tensor, box: tuple[_Phases, ...]) -> Tensor:
    """[group, *phases, depth, outputs of a group], where depth is the taps and then the inputs."""
    (group, inputs, outputs), outer, inner = w.shape[:3], w.strides[:3], w.strides[3:]
    numbers, taps = [phases.number for phases in box], [phases.taps for phases in box]
    backwards = (-phases.step * stride for phases, stride in zip(box, inner, strict=True))
    # Phases share taps only without dilation, and then their weights are neighbours too.
    w = w.box((0, 0, 0, *(phases.weight for phases in box)), w.shape).view(
        (group, *numbers, *taps, inputs, outputs), (outer[0], *inner, *backwards, *outer[1:])
    )
    return reshaped(s, w, (group, *numbers, product(taps) * inputs, outputs))


def _side_by_side(s: Schedule, filters: Tensor) -> Tensor:
    """[..., phase, depth, columns] as [..., depth, phase * columns]."""
    *lead, phases, depth, columns = filters.shape
    filters = filters.unrepeated(len(lead))
    turned = filters.permute((*range(len(lead)), -2, -3, -1))
    joined = reshaped(s, turned, (*filters.shape[:-3], depth, phases * columns))
    return joined.broadcast_to((*lead, depth, phases * columns))
