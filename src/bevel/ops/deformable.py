"""DeformConv: a convolution whose taps each read a little way off, between pixels."""

import itertools
import math
from typing import Any

import numpy as np

from bevel.graph import Array, Node
from bevel.ops.checks import check
from bevel.ops.registry import meaning


@meaning("DeformConv")
def _deform_conv(
    x: Array,
    w: Array,
    offsets: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    *,
    node: Node,
    group: int = 1,
    offset_group: int = 1,
) -> Any:
    rank, kernel, counts, batch = x.ndim - 2, w.shape[2:], offsets.shape[2:], len(x)
    strides, dilations, pads = (
        np.array(node.attributes.get(name, default))
        for name, default in (
            ("strides", [1] * rank),
            ("dilations", [1] * rank),
            ("pads", [0] * 2 * rank),
        )
    )
    room = x.shape[2:] + pads[:rank] + pads[rank:] - (np.array(kernel) - 1) * dilations - 1
    complaint = f"offsets of shape {offsets.shape} do not suit an image of shape {x.shape}"
    check(np.array_equal(room // strides + 1, counts), complaint)
    taps, pixels = math.prod(kernel), math.prod(counts)
    starts = np.indices(counts).reshape(rank, pixels).T * strides - pads[:rank]
    steps = np.indices(kernel).reshape(rank, taps).T * dilations
    shifts = offsets.reshape(batch, offset_group, taps, rank, pixels).swapaxes(3, 4)
    images = x.reshape(batch, offset_group, x.shape[1] // offset_group, *x.shape[2:])
    samples = _sampled(np.moveaxis(images, 2, -1), starts + steps[:, None] + shifts)
    if mask is not None:
        samples *= mask.reshape(batch, offset_group, taps, pixels, 1)
    columns = np.moveaxis(samples, -1, 2).reshape(batch, group, w[0].size, pixels)
    y = (w.reshape(group, -1, w[0].size) @ columns).reshape(batch, len(w), *counts)
    return y if bias is None else y + bias.reshape(-1, *[1] * rank)


def _sampled(images: Array, points: Array) -> Any:
    """Interpolates [batch, group, ..., channel] at [batch, group, tap, pixel, axis], with zeros."""
    sizes, below = np.array(images.shape[2:-1]), np.floor(points)
    batch, groups = np.indices(points.shape[:-1], sparse=True)[:2]
    total = np.zeros((*points.shape[:-1], images.shape[-1]), images.dtype)
    for corner in itertools.product((0, 1), repeat=len(sizes)):
        at = below + corner
        inside = ((at >= 0) & (at < sizes)).all(-1, keepdims=True)
        places = np.moveaxis(np.where(inside, at, 0).astype(np.int64), -1, 0)
        weights = (1 - np.abs(points - at)).prod(-1, keepdims=True)
        total += np.where(inside, images[batch, groups, *places] * weights, 0)
    return total
