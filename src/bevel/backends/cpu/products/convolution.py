"""Conv of any rank. It reads any layout in place, and writes channels last."""

from collections.abc import Sequence

from bevel.backends.cpu.destinations import Margins
from bevel.backends.cpu.kernels.copying import laid_out, padded, reshaped
from bevel.backends.cpu.kernels.elementwise import compute
from bevel.backends.cpu.products import depthwise
from bevel.backends.cpu.products.blocking import SMALL_WEIGHTS
from bevel.backends.cpu.products.epilogue import Epilogue, followed_by
from bevel.backends.cpu.products.planar import convolution as planar
from bevel.backends.cpu.products.precision import in_pairs, takes_pairs
from bevel.backends.cpu.products.product import multiply
from bevel.backends.cpu.products.thin import multiply_vectors, transposed
from bevel.backends.cpu.products.winograd import kernel as winograd
from bevel.backends.cpu.products.winograd.choice import Method, method_for
from bevel.backends.cpu.registry import MARGINS, emitter
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor, channels_last, typical
from bevel.dims import Dim, product
from bevel.graph import Node, Shape
from bevel.jit.values import F32
from bevel.ops.fused import Formula, Step
from bevel.ops.window import Window, window

# With fewer channels than this, turning an image round costs more than reading it as it is.
_FEW_CHANNELS = 8
# The same goes for a group whose filters have no more weights than this.
_SHALLOW = 48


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
    if not alone and _has_narrow_groups(s, node) and _is_one_window(x, frame):
        return followed_by(
            s, node, _dot_products(s, x, w, bias, group, node.output.shape), epilogue
        )
    if _along_rows(s, node, x, w):
        result = s.allocate(F32, node.output.shape)
        planar.convolve(s, x, w, bias, frame, result, group)
        return followed_by(s, node, result, epilogue)
    # A product with large weights wants the rows of the whole image evenly spaced.
    gaps = alone or method is not None or x.rank == 3 or typical(w.size) <= SMALL_WEIGHTS
    after = Epilogue.of(s, node, epilogue, order, bias and per_channel(bias, x.rank), gaps=gaps)
    image = after.viewed(lambda tensor: tensor.permute(order))
    if alone or method:
        in_two_axes(s, x, w, frame, method, image)
    else:
        if paired := takes_pairs(s, w, 1):
            x, w = in_pairs(s, x, 1), in_pairs(s, w, 1)
        patches = windows(s, x, frame, node.output.shape[2:], group)
        patches, filters = as_factors(s, patches, w, group)
        grouped = image.viewed(lambda tensor: group_first(tensor, group))
        multiply(s, patches, for_each(filters, grouped.sums.shape[:-1]), grouped, paired=paired)
    return after.result


def as_factors(s: Schedule, patches: Tensor, w: Tensor, group: int) -> tuple[Tensor, Tensor]:
    """The `windows`, and the weights as [group, depth, outputs], with one order of the depth.

    That follows memory, so that a planar image's taps are runs of neighbours.
    """
    depth = (*range(3, w.rank + 1), 2)
    if not patches.is_unit(-1) and patches.is_unit(-2):
        first, last, depth = w.rank, patches.rank - 1, tuple(range(2, w.rank + 1))
        patches = patches.permute((*range(first), last, *range(first, last)))
    shape = (group, product(w.shape[1:]), w.shape[0] // group)
    return patches, reshaped(s, w.split(0, group).permute((0, *depth, 1)), shape)


def in_two_axes(
    s: Schedule, x: Tensor, w: Tensor, frame: Window, method: Method | None, image: Epilogue
) -> None:
    """By Winograd's method or else depthwise. Both take a signal for an image one row high."""
    if x.rank == 3:
        x, w, frame = x.repeated(2, 1), w.repeated(2, 1), frame.as_2d()
        image = image.viewed(lambda tensor: tensor.repeated(1, 1))
    if method and w.array is not None:
        winograd.convolve(s, x, w.array, frame, method, image)
    else:
        depthwise.convolve(s, x, w, frame, image)


def _has_narrow_groups(s: Schedule, node: Node) -> bool:
    group = node.attributes.get("group", 1)
    return bool(group > 1 and typical(node.output.shape[1]) < group * s.target.lanes)


def _is_one_window(x: Tensor, frame: Window) -> bool:
    is_padded = any(n != 0 for n in (*frame.pads_before, *frame.pads_after))
    return frame.kernel == x.shape[2:] and not is_padded


def _dot_products(
    s: Schedule, x: Tensor, w: Tensor, bias: Tensor | None, group: int, shape: Shape
) -> Tensor:
    """Each group's one window is a vector, and its filters are the rows of a matrix."""
    depth, result = product(w.shape[1:]), s.allocate(F32, shape)
    filters = transposed(reshaped(s, w, (group, shape[1] // group, depth)))
    out = reshaped(s, result, (shape[0], group, 1, shape[1] // group))
    multiply_vectors(s, reshaped(s, x, (shape[0], group, 1, depth)), filters, out)
    return with_bias(s, result, bias)


def with_bias(s: Schedule, image: Tensor, bias: Tensor | None) -> Tensor:
    """Adds it in place."""
    if bias is not None:
        total = Formula((Step("Add", (0, 1), F32),))
        compute(s, total, [image, per_channel(bias, image.rank)], image)
    return image


def _along_rows(s: Schedule, node: Node, x: Tensor, w: Tensor) -> bool:
    """Whether vectors along the rows do better than vectors across the channels."""
    lanes, positions = s.target.lanes, node.output.shape[2:]
    if not planar.fills_vectors(s, w, positions):
        return False
    if node.attributes.get("group", 1) == 1:
        is_long = x.is_unit(-1) and typical(positions[-1]) >= 2 * lanes
        return is_long and typical(w.shape[0]) <= lanes // 2 and window(node).strides[-1] <= 2
    if depthwise.suits(s, node) and typical(x.shape[1]) >= lanes:
        # Across the channels is quicker, but not by the cost of turning the image round twice.
        is_long = typical(positions[-1]) >= 2 * lanes and window(node).strides[-1] == 1
        return is_long and not x.is_unit(1)
    is_shallow = typical(w.shape[1]) < lanes or typical(product(w.shape[1:])) <= _SHALLOW
    is_planar = not x.is_unit(1) and not takes_pairs(s, w, 1)
    return _has_narrow_groups(s, node) or (is_planar and is_shallow)


def _margins(node: Node, s: Schedule) -> Margins | None:
    frame = window(node)
    if node.output.dtype != F32 or not any(n != 0 for n in (*frame.pads_before, *frame.pads_after)):
        return None
    if _has_narrow_groups(s, node) or method_for(s, node):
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
    """As `windows_of`, of the image once it is padded and laid out for a product."""
    order = channels_last(x.rank)
    keep = x.is_unit(1) or typical(x.shape[1]) < _FEW_CHANNELS
    margins = (0, 0, *frame.pads_before), (0, 0, *frame.pads_after)
    x = padded(s, x, *margins, order=x.order if keep and not x.is_unit(1) else order)
    return windows_of(x if keep else laid_out(s, x, order), frame, positions, group)


def windows_of(x: Tensor, frame: Window, positions: Sequence[Dim], group: int) -> Tensor:
    """A view [group, batch, *positions, *kernel, channels of a group] of a padded image."""
    x = x.split(1, group)
    batch, groups, channel, *steps = x.strides
    moves = [step * n for step, n in zip(steps, frame.strides, strict=True)]
    taps = [step * n for step, n in zip(steps, frame.dilations, strict=True)]
    return x.view(
        (group, x.shape[0], *positions, *frame.kernel, x.shape[2]),
        (groups, batch, *moves, *taps, channel),
    )
