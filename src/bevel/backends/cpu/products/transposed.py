"""ConvTranspose, as an ordinary convolution for each phase of the stride.

Along an axis, output `q * stride + phase` takes input `q - j` through the weight at
`j * stride + phase`. So no product with an inserted zero is ever computed. The phases of the last
axis lie side by side in a channels-last result, and are further columns of one product.
"""

import numpy as np

from bevel.backends.cpu.kernels.copying import copy, fill, laid_out, reshaped
from bevel.backends.cpu.products.convolution import windows
from bevel.backends.cpu.products.epilogue import Epilogue, absorb, followed_by
from bevel.backends.cpu.products.product import multiply
from bevel.backends.cpu.registry import emitter
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor, channels_last, typical
from bevel.dims import Dim, ceil_div, maximum, product
from bevel.graph import Node
from bevel.jit.values import F32
from bevel.ops.window import Window, window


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

    # Both sides become [group, batch, count, phase, count, phase, ...].
    sums = result.permute(channels_last(x.rank)).split(-1, group)
    sums = sums.permute((rank + 1, *range(rank + 1), rank + 2))
    patches = windows(s, x, plain, counts, group)
    filters = _phase_filters(s, w, frame, taps, group)
    filters = filters.repeated(1, batch)
    for axis, (count, stride) in enumerate(zip(counts, strides, strict=True)):
        sums = sums.split(2 + 2 * axis, count, stride)
        patches = patches.repeated(3 + 2 * axis, stride)
        filters = filters.repeated(2 + 2 * axis, count)
    bias = bias and bias.split(0, group)
    if group == 1:
        columns = strides[-1] * channels
        sums = sums.view((*sums.shape[:-2], columns), (*sums.strides[:-2], 1))
        patches = patches.pick(2 * rank + 1, 0)
        filters = _side_by_side(s, filters)
        bias = bias and reshaped(s, bias.repeated(1, strides[-1]), (1, columns))
    if bias is not None:
        bias = laid_out(s, bias)
        bias = bias.view(sums.shape, (bias.strides[0], *[0] * (sums.rank - 2), 1))
    finish = Epilogue(sums, sums, bias)
    if epilogue is not None and len(epilogue.inputs) == 1 and epilogue.output.dtype == F32:
        finish, epilogue = absorb(finish, epilogue.attributes["formula"], [None], -1), None
    multiply(s, patches, filters, finish)
    cropped = result.box((0, 0, *frame.pads_before), node.output.shape)
    return followed_by(s, node, cropped, epilogue)


def _phase_filters(
    s: Schedule, w: Tensor, frame: Window, taps: tuple[int, ...], group: int
) -> Tensor:
    """[group, *phases, depth, outputs of a group], where depth is the taps and then the inputs."""
    rank = len(taps)
    shape: list[Dim] = [*w.shape[:2], *(n * m for n, m in zip(taps, frame.strides, strict=True))]
    if w.array is not None:
        array = np.zeros([typical(n) for n in shape], np.float32)
        places = (slice(0, e, d) for e, d in zip(frame.extents, frame.dilations, strict=True))
        array[:, :, *places] = w.array
        spread = Tensor.of(array)
    else:
        inner = spread = s.allocate(F32, shape)
        for axis, (size, step) in enumerate(zip(frame.kernel, frame.dilations, strict=True)):
            inner = inner.slice(2 + axis, 0, size, step)
        fill(s, spread)
        copy(s, w, inner)
    spread = spread.split(0, group)
    for axis, count in enumerate(taps):
        spread = spread.split(3 + 2 * axis, count).slice(3 + 2 * axis, count - 1, count, -1)
    order = (0, *range(4, 3 + 2 * rank, 2), *range(3, 3 + 2 * rank, 2), 1, 2)
    depth = product(taps) * (w.shape[0] // group)
    return reshaped(s, spread.permute(order), (group, *frame.strides, depth, w.shape[1]))


def _side_by_side(s: Schedule, filters: Tensor) -> Tensor:
    """[..., phase, depth, columns] as [..., depth, phase * columns]."""
    *lead, phases, depth, columns = filters.shape
    filters = filters.unrepeated(len(lead))
    turned = filters.permute((*range(len(lead)), -2, -3, -1))
    joined = reshaped(s, turned, (*filters.shape[:-3], depth, phases * columns))
    return joined.broadcast_to((*lead, depth, phases * columns))
