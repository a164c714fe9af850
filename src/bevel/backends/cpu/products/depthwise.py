"""Convolution with vectors across channels: each on its own, or in groups that share a vector."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bevel.backends.cpu.kernels.copying import copy, padded, with_unit_axis
from bevel.backends.cpu.kernels.functions import COMPLAINT
from bevel.backends.cpu.products.depthwise_tile import (
    BLOCK_HEIGHT,
    TILE,
    Block,
    Down,
    Image,
    Line,
    convolve_block,
)
from bevel.backends.cpu.products.epilogue import Epilogue, Outputs
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor, typical
from bevel.dims import Dim, Expr, ceil_div, less, maximum, minimum, product
from bevel.graph import Node, present
from bevel.jit.commands import Command
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Index
from bevel.jit.values import Vec, select
from bevel.ops.fused import Formula
from bevel.ops.window import Window, window

_LONGEST_KERNEL = 64
_BLOCK_WIDTH = 512


class Layer(NamedTuple):
    """A kernel's argument. `fetches` tells whether the input and the result are out of cache."""

    image: Image
    window: Down
    image_stride: Any
    pads: Sequence[Any]
    fetches: Sequence[Any]

    @staticmethod
    def of(
        s: Schedule, x: Tensor, w: Tensor, frame: Window, out: Tensor, ring: Dim = -1
    ) -> "Layer":
        """The channels of `x` are neighbours. Those of `out` are its last axis."""
        filters = _packed(s, w)
        return Layer(
            Image(x, x.shape[2], x.shape[3], x.shape[1], x.strides[2], x.strides[3], ring, filters),
            Down(frame.kernel[0], frame.strides[0], frame.dilations[0]),
            x.strides[0],
            frame.pads_before,
            [_is_far(s, tensor, out.shape[-2]) for tensor in (x, out)],
        )

    def run(
        self,
        k: Kernel,
        outputs: Outputs,
        position: Sequence[Index],
        rows: Vec,
        columns: tuple[Index, Vec],
        channels: tuple[Index, Vec],
        line: Line,
    ) -> None:
        """`position` starts with the image and the row, and its last axis counts rows.

        `columns` and `channels` are each a start and a count.
        """
        (x, count), channel = columns, channels[0]
        strides = [side.strides[-1] if side else 0 for side in (outputs.sums, outputs.addend)]
        top, left = position[1] * self.window.stride - self.pads[0], x * line.stride - self.pads[1]
        block = Block(top, left, rows, count, strides[0], strides[1], self.fetches)
        out, finish = (
            outputs.sums.at(k, position, x, channel),
            outputs.finish(k, position, x, channel),
        )
        image = self.image._replace(
            first=self.image.first + position[0] * self.image_stride + channel,
            channels=channels[1],
            filters=self.image.filters + self.window.kernel * (line.kernel * line.group) * channel,
        )
        k.call(convolve_block, out, image, self.window, block, finish, line=line)


def _packed(s: Schedule, w: Tensor) -> Tensor:
    """As `Image` has them, so that they are read from first to last."""
    lanes = s.target.lanes
    w = padded(s, w, (0, 0, 0, 0), (maximum(lanes - w.shape[0], 0), 0, 0, 0))
    count = w.shape[0]
    whole, last = (
        w.slice(0, start, chunks * lanes).split(0, chunks, lanes).permute((0, 3, 2, 4, 1))
        for start, chunks in ((0, count // lanes), (count - lanes, less(0, count % lanes)))
    )
    if whole.array is not None and last.array is not None:
        return Tensor.of(np.concatenate([whole.array, last.array]))
    result = s.allocate(w.dtype, (ceil_div(count, lanes), *whole.shape[1:]))
    copy(s, whole, result.slice(0, 0, whole.shape[0]))
    copy(s, last, result.slice(0, whole.shape[0], last.shape[0]))
    return result


def _is_far(s: Schedule, x: Tensor, width: Dim) -> Dim:
    """Whether fetching a tile ahead pays. In a short row, little is ahead."""
    return 0 if x.storage.per_thread else less(s.target.l2, 4 * x.size) * less(4 * TILE, width)


def suits(s: Schedule, node: Node) -> bool:
    groups, shape = node.attributes.get("group", 1), present(node.inputs)[1].shape
    outputs, members = typical(shape[0]) // groups, shape[1]
    narrow = members == outputs and members in (1, 2, 4, 8) and outputs < s.target.lanes
    fits = len(shape) <= 4 and window(node).kernel[-1] * typical(members) <= _LONGEST_KERNEL
    return groups > 1 and narrow and fits


def convolve(s: Schedule, x: Tensor, w: Tensor, frame: Window, epilogue: Epilogue) -> None:
    """`x` is [batch, channels, height, width], and the epilogue's tensors have channels last."""
    batch, height, width, channels = epilogue.sums.shape
    outputs, formula = epilogue.argument()
    down = ceil_div(height, BLOCK_HEIGHT)
    if s.threads != 1:
        down = minimum(ceil_div(down, s.threads) * s.threads, height)
    across = ceil_div(width, _BLOCK_WIDTH)
    # With more threads than blocks, the channels are shared out too.
    parts = ceil_div(s.threads, maximum(batch * down * across, 1))
    parts = maximum(minimum(parts, channels // s.target.lanes), 1)
    work = ceil_div(channels, s.target.lanes) * (product(w.shape[1:]) + epilogue.cycles)
    s.launch(
        _depthwise,
        Layer.of(s, with_unit_axis(s, x, 1), w, frame, epilogue.sums),
        (height, width, down, across, parts),
        outputs,
        items=batch * down * across * parts,
        cost=(width // maximum(across, 1)) * (height // maximum(down, 1)) * work // parts,
        complaint=COMPLAINT,
        line=line_of(s, w, frame, width),
        formula=formula,
    )


def line_of(s: Schedule, w: Tensor, frame: Window, width: Dim) -> Line:
    before, after = (
        frame.extents[1] if isinstance(pad, Expr) else pad
        for pad in (frame.pads_before[1], frame.pads_after[1])
    )
    along = frame.kernel[1], frame.strides[1], frame.dilations[1]
    fills = less(w.shape[0], s.target.lanes) == 0
    return Line(*along, before, after, _tiles(width), fills, typical(w.shape[1]))


def _tiles(width: Dim) -> tuple[int, ...]:
    """The outputs that are computed at once. A row's last tile overlaps the one before."""
    if isinstance(width, Expr):
        return (TILE, TILE // 2, 1)
    return (-(-width // -(-width // TILE)),) if width < 4 * TILE else (TILE,)


def _depthwise(
    k: Command,
    layer: Layer,
    sizes: Sequence[Vec],
    outputs: Outputs,
    *,
    line: Line,
    formula: Formula | None,
) -> None:
    (height, width, down, across, parts), total = sizes, layer.image.channels
    k.flush_subnormals()
    for item in k.items():
        batch, i, j, part = k.unravel(item, [0, down, across, parts])
        (y, rows), (x, count) = k.share(height, down, i), k.share(width, across, j)
        first, channels = (n * k.lanes for n in k.share(total // k.lanes, parts, part))
        channels = select(part == parts - 1, total - first, channels)
        layer.run(k, outputs, [batch, y], rows, (x, count), (first, channels), line)
        for row in k.range(y, y + rows) if formula else ():
            outputs.complete(k, formula, count, channels, [batch, row], x, first)
