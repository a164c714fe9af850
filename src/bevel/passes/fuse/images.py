"""Cheaper ways to do what image models often spell with a pool or a Resize."""

import math

from bevel.dims import Expr
from bevel.graph import Node, Value, present
from bevel.ops.resize import resize_scales
from bevel.ops.window import window
from bevel.passes.rewrite import Constant, Match, Op, Pattern, rewrite

X, W = Pattern(), Constant()
RESIZED = Op("Resize", X)


@rewrite(Op("AveragePool", X))
def pool_of_whole_image(match: Match) -> Value | str:
    x, frame = match[X], window(match.node)
    has_margins = any(amount != 0 for amount in (*frame.pads_before, *frame.pads_after))
    if has_margins or not frame.kernel == tuple(frame.extents) == x.shape[2:]:
        return "its window is not the image"
    return match.add("ReduceMean", x, list(range(2, x.rank)))


@rewrite(Op("Conv", RESIZED, W))
def pointwise_conv_before_resize(match: Match) -> Value | str:
    """Each new pixel is a weighted mean of old ones, so the two commute."""
    conv, resize = match.node, match.producer(RESIZED)
    frame, (filters, depth, *_) = window(conv), match.array(W).shape
    is_pointwise = {*frame.kernel, *frame.strides} == {1}
    if not is_pointwise or conv.output.shape[2:] != resize.output.shape[2:] or filters > 2 * depth:
        return "the convolution is not pointwise, or widens much"
    if not _only_enlarges(resize):
        return "the resize does not only enlarge"
    small = match.copy(conv, match[X], *conv.inputs[1:]).output
    if resize.input(2) is not None and present(resize.inputs[2:])[0].size != 0:
        return match.copy(resize, small, *resize.inputs[1:]).output
    return match.copy(resize, small, None, None, conv.output.shape, axes=None).output


def _only_enlarges(resize: Node) -> bool:
    """Whether it makes the image larger, and takes nothing from outside it."""
    mapping = resize.attributes.get("coordinate_transformation_mode")
    policy = resize.attributes.get("keep_aspect_ratio_policy", "stretch")
    if resize.version < 11 or mapping == "tf_crop_and_resize" or policy != "stretch":
        return False
    scales = resize_scales(resize)
    numbers = [scale for scale in scales if not isinstance(scale, Expr)]
    return numbers == scales and numbers[:2] == [1, 1] and math.prod(numbers) > 1
