"""Conv of any rank. It reads any layout in place, and writes channels last."""

from collections.abc import Sequence

from bevel.backends.cpu.destinations import Margins
from bevel.backends.cpu.kernels.copying import laid_out, padded, reshaped
from bevel.backends.cpu.products import depthwise
from bevel.backends.cpu.products.blocking import SMALL_WEIGHTS
from bevel.backends.cpu.products.epilogue import Epilogue
from bevel.backends.cpu.products.precision import in_pairs, takes_pairs
from bevel.backends.cpu.products.product import multiply
from bevel.backends.cpu.products.winograd import kernel as winograd
from bevel.backends.cpu.products.winograd.choice import method_for
from bevel.backends.cpu.registry import MARGINS, emitter
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor, channels_last, typical
from bevel.dims import Dim, product
from bevel.graph import Node
from bevel.jit.values import F32
from bevel.ops.window import Window, window

# With fewer channels than this, turning an image round costs more than reading it as it is.
_FEW_CHANNELS = 8


@emitter("Conv", dtypes=(F32,))
def conv(
    s: Schedule,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    node: Node,
    epilogue: Node | None,
    group: int = 1,
) -> Tensor:
    frame, order = window(node), channels_last(x.rank)
    method, alone = method_for(s, node), depthwise.suits(s, node)
    # A product with large weights wants the rows of the whole image evenly spaced.
    gaps = alone or method is not None or x.rank == 3 or typical(w.size) <= SMALL_WEIGHTS
    after = Epilogue.of(s, node, epilogue, order, bias and per_channel(bias, x.rank), gaps=gaps)
    image = after.viewed(lambda tensor: tensor.permute(order))
    if alone or method:
        if x.rank == 3:
            x, w, frame = x.repeated(2, 1), w.repeated(2, 1), frame.as_2d()
            image = image.viewed(lambda tensor: tensor.repeated(1, 1))
        if method and w.array is not None:
            winograd.convolve(s, x, w.array, frame, method, image)
        else:
            depthwise.convolve(s, x, w, frame, image)
    else:
        if paired := takes_pairs(s, w, 1):
            x, w = in_pairs(s, x, 1), in_pairs(s, w, 1)
        patches = windows(s, x, frame, node.output.shape[2:], group)
        filters = w.split(0, group).permute((0, *range(3, w.rank + 1), 2, 1))
        filters = reshaped(s, filters, (group, product(w.shape[1:]), w.shape[0] // group))
        grouped = image.viewed(lambda tensor: group_first(tensor, group))
        multiply(s, patches, for_each(filters, grouped.sums.shape[:-1]), grouped, paired=paired)
    return after.result


def _margins(node: Node, s: Schedule) -> Margins | None:
    frame = window(node)
    if node.output.dtype != F32 or not any(n != 0 for n in (*frame.pads_before, *frame.pads_after)):
        return None
    if depthwise.suits(s, node) or method_for(s, node):
        return None
    return (0, 0, *frame.pads_before), (0, 0, *frame.pads_after)


MARGINS["Conv"] = _margins


def per_channel(vector: Tensor, rank: int) -> Tensor:
    return vector.view((*vector.shape, *[1] * (rank - 2)), (*vector.strides, *[0] * (rank - 2)))


def group_first(x: Tensor, group: int) -> Tensor:
    """[..., channels] as [group, ..., channels of a group]."""
    return x.split(-1, group).permute((x.rank - 1, *range(x.rank - 1), x.rank))


def for_each(filters: Tensor, lead: Sequence[Dim]) -> Tensor:
    """Repeats [group, depth, columns] along all leading axes but the first."""
    strides = (filters.strides[0], *[0] * (len(lead) - 1), *filters.strides[1:])
    return filters.view((*lead, *filters.shape[1:]), strides)


def windows(s: Schedule, x: Tensor, frame: Window, positions: Sequence[Dim], group: int) -> Tensor:
    """A view [group, batch, *positions, *kernel, channels of a group] of the padded image."""
    order = channels_last(x.rank)
    keep = x.is_unit(1) or typical(x.shape[1]) < _FEW_CHANNELS
    margins = (0, 0, *frame.pads_before), (0, 0, *frame.pads_after)
    x = padded(s, x, *margins, order=x.order if keep and not x.is_unit(1) else order)
    x = (x if keep else laid_out(s, x, order)).split(1, group)
    batch, groups, channel, *steps = x.strides
    moves = [step * n for step, n in zip(steps, frame.strides, strict=True)]
    taps = [step * n for step, n in zip(steps, frame.dilations, strict=True)]
    return x.view(
        (group, x.shape[0], *positions, *frame.kernel, x.shape[2]),
        (groups, batch, *moves, *taps, channel),
    )
