"""ConvTranspose, as an ordinary convolution for each phase of the stride.

Along an axis, output `q * stride + phase` takes input `q - j` through the weight at
`j * stride + phase`. So no product with an inserted zero is ever computed. The phases of the last
axis lie side by side in a channels-last result, and are further columns of one product.

Phases that have different taps get products of their own: a weight of zero in the place of a
missing tap would carry a NaN or an infinity outside its window.
"""

from itertools import groupby, pairwise
from itertools import product as combinations
from math import gcd
from typing import NamedTuple

from bevel.backends.cpu.kernels.copying import laid_out, reshaped
from bevel.backends.cpu.products.convolution import windows
from bevel.backends.cpu.products.epilogue import Epilogue, absorb, followed_by
from bevel.backends.cpu.products.product import multiply
from bevel.backends.cpu.registry import emitter
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor, channels_last
from bevel.dims import ceil_div, maximum, product
from bevel.graph import Node
from bevel.jit.values import F32
from bevel.ops.window import Window, window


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
    frame, (batch, channels, *image) = window(node), node.output.shape
    rank, strides = len(image), frame.strides
    taps = tuple(-(-extent // n) for extent, n in zip(frame.extents, strides, strict=True))
    axes = zip(image, frame.pads_before, strides, strict=True)
    counts = [ceil_div(size + before, stride) for size, before, stride in axes]
    after = tuple(maximum(count - n, 0) for count, n in zip(counts, x.shape[2:], strict=True))
    plain = Window(taps, (1,) * rank, (1,) * rank, tuple(n - 1 for n in taps), after)
    whole = [count * stride for count, stride in zip(counts, strides, strict=True)]
    result = s.allocate(F32, (batch, channels, *whole), channels_last(x.rank))

    chain = epilogue if epilogue and len(epilogue.inputs) == 1 else None
    chain = chain if chain and chain.output.dtype == F32 else None
    sums = result.permute(channels_last(x.rank)).split(-1, group)
    sums = sums.permute((rank + 1, *range(rank + 1), rank + 2))
    patches = windows(s, x, plain, counts, group)
    for box in combinations(*map(_phases, frame.kernel, strides, frame.dilations)):
        _multiply_phases(s, box, sums, patches, w, bias, chain)
    cropped = result.box((0, 0, *frame.pads_before), node.output.shape)
    return followed_by(s, node, cropped, None if chain else epilogue)


def _multiply_phases(
    s: Schedule,
    box: tuple[_Phases, ...],
    sums: Tensor,
    patches: Tensor,
    w: Tensor,
    bias: Tensor | None,
    chain: Node | None,
) -> None:
    """`sums` is [group, batch, *image, outputs of a group], and `patches` as `windows` gives it."""
    rank, (group, batch), counts = len(box), sums.shape[:2], patches.shape[2 : 2 + len(box)]
    for axis, phases in enumerate(box, 2 + rank):
        first = patches.shape[axis] - 1 - phases.reach
        patches = patches.slice(axis, first, phases.taps, phases.spacing)
    filters = _phase_filters(s, w.split(0, group), box).repeated(1, batch)
    # Both sides become [group, batch, count, phase, count, phase, ...].
    for axis, count, phases in zip(range(2, 2 + 2 * rank, 2), counts, box, strict=True):
        sums = sums.split(axis, count, phases.stride).slice(axis + 1, phases.first, phases.number)
        patches = patches.repeated(axis + 1, phases.number)
        filters = filters.repeated(axis, count)
    bias = bias and bias.split(0, group)
    if group == 1:
        columns = box[-1].number * sums.shape[-1]
        sums = sums.view((*sums.shape[:-2], columns), (*sums.strides[:-2], 1))
        patches = patches.pick(2 * rank + 1, 0)
        filters = _side_by_side(s, filters)
        bias = bias and reshaped(s, bias.repeated(1, box[-1].number), (1, columns))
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
