"""ConvTranspose of an image that is small beside its filters.

Each tap's product with the whole image is added to the result, at that tap's shift.
"""

from bevel.backends.cpu.kernels.col2im import add_columns
from bevel.backends.cpu.kernels.copying import laid_out, reshaped
from bevel.backends.cpu.kernels.elementwise import compute
from bevel.backends.cpu.products.convolution import with_bias
from bevel.backends.cpu.products.matmul import matmul
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor, channels_last, typical
from bevel.dims import product
from bevel.graph import Shape
from bevel.jit.values import F32
from bevel.ops.fused import Formula, Step
from bevel.ops.window import Window


def suits_channels(s: Schedule, x: Tensor, w: Tensor, group: int) -> bool:
    """Whether vectors across the result's channels are fuller than along the image's rows."""
    outputs, width = typical(w.shape[1]) * group, typical(x.shape[-1])
    return outputs >= max(width, s.target.lanes) and (group == 1 or w.shape[:2] == (group, 1))


def by_taps(
    s: Schedule, x: Tensor, w: Tensor, bias: Tensor | None, frame: Window, shape: Shape, group: int
) -> Tensor:
    if suits_channels(s, x, w, group):
        return with_bias(s, _across_channels(s, x, w, frame, shape, group), bias)
    (batch, _, *image), members = x.shape, w.shape[0] // group
    pixels = reshaped(s, x, (batch, group, members, product(image)))
    filters = reshaped(s, w, (group, members, product(w.shape[1:]))).permute((0, 2, 1))
    columns = matmul(s, laid_out(s, filters).repeated(0, batch), pixels)
    columns = reshaped(s, columns, (batch, group * filters.shape[1], product(image)))
    return add_columns(s, columns, bias, frame, image, shape)


def _across_channels(
    s: Schedule, x: Tensor, w: Tensor, frame: Window, shape: Shape, group: int
) -> Tensor:
    """The channels are one more axis of an image of one channel."""
    (batch, inputs, *image), outputs, order = x.shape, shape[1], channels_last(x.rank)
    taps, count = product(frame.kernel), product(image)
    pixels = reshaped(s, laid_out(s, x, order).permute(order), (batch, count, inputs))
    filters = reshaped(s, w, (*w.shape[:2], taps))
    if group == 1:
        columns = matmul(s, pixels.repeated(1, taps), filters.permute((2, 0, 1)))
    else:
        columns = s.allocate(F32, (batch, taps, count, outputs))
        operands = [pixels.repeated(1, taps), laid_out(s, filters.permute((2, 1, 0)))]
        compute(s, Formula((Step("Mul", (0, 1), F32),)), operands, columns)
    columns = reshaped(s, columns, (batch, taps, count * outputs))
    extras = zip(frame, (1, 1, 1, 0, 0), strict=True)
    longer = Window._make((*sizes, n) for sizes, n in extras)
    whole = (batch, 1, *shape[2:], outputs)
    result = add_columns(s, columns, None, longer, (*image, outputs), whole)
    return result.pick(1, 0).unpermute(order)
