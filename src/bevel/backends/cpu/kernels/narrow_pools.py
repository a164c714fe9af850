"""Pools of too few channels to fill a vector: an axis at a time, over shifted views."""

import numpy as np

from bevel.backends.cpu.kernels.copying import padded
from bevel.backends.cpu.kernels.elementwise import compute
from bevel.backends.cpu.kernels.reductions import neutral
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor
from bevel.dims import maximum
from bevel.graph import Node
from bevel.ops.fused import Formula, Step
from bevel.ops.window import window

_MOST_OPERANDS = 9
_MOST_TAPS = 64


def is_narrow(s: Schedule, x: Tensor, node: Node) -> bool:
    few = isinstance(x.shape[1], int) and x.shape[1] <= s.target.lanes // 4
    return few and max(window(node).kernel) <= _MOST_TAPS


def narrow_maxima(s: Schedule, x: Tensor, node: Node) -> Tensor:
    return _slid(s, x, node, "Max", neutral("ReduceMax", x.dtype))


def narrow_means(s: Schedule, x: Tensor, node: Node, with_pads: bool) -> Tensor:
    """What each window counts is its sum over an image of ones."""
    sums = _slid(s, x, node, "Add", 0)
    with s.once_per_shape():
        ones = Tensor.of(np.ones((), x.dtype)).broadcast_to((1, 1, *x.shape[2:]))
        counts = _slid(s, ones, node, "Add", 0, int(with_pads))
    return _combined(s, "Div", [sums, counts])


def _slid(
    s: Schedule, x: Tensor, node: Node, op: str, beyond: float, pads: float | None = None
) -> Tensor:
    """The padding holds `pads` if that is given. All else outside the image holds `beyond`."""
    frame, shape = window(node), node.output.shape
    before, after = (0, 0, *frame.pads_before), (0, 0, *frame.pads_after)
    x = padded(s, x, before, after, beyond if pads is None else pads)
    axes = zip(shape[2:], frame.strides, frame.extents, x.shape[2:], strict=True)
    overhang = [
        maximum((count - 1) * step + extent - size, 0) for count, step, extent, size in axes
    ]
    x = padded(s, x, [0] * x.rank, (0, 0, *overhang), beyond)
    for axis, (taps, step, dilation) in enumerate(zip(*frame[:3], strict=True), 2):
        views = [x.slice(axis, tap * dilation, shape[axis], step) for tap in range(taps)]
        while len(views) > 1:
            views[:_MOST_OPERANDS] = [_combined(s, op, views[:_MOST_OPERANDS])]
        x = views[0]
    return x


def _combined(s: Schedule, op: str, operands: list[Tensor]) -> Tensor:
    first, count = operands[0], len(operands)
    steps = (Step(op, (count + i - 2 if i > 1 else 0, i), first.dtype) for i in range(1, count))
    result = s.allocate(first.dtype, first.shape, first.order)
    compute(s, Formula(tuple(steps)), operands, result)
    return result
