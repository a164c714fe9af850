"""The axes of a pool, and the real elements of its windows."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from bevel.backends.tensor import Tensor
from bevel.graph import Node
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Index
from bevel.jit.values import Vec, at_least, at_most
from bevel.ops.window import window


class Axis(NamedTuple):
    """`dilation` is None for 1."""

    size: Any
    count: Any
    taps: Any
    stride: Any
    dilation: Any
    before: Any
    after: Any

    def span(self, position: Vec, low: Index, high: Vec) -> tuple[Vec, Vec]:
        """Where a window's first tap at or after `low` is, and how many lie before `high`."""
        start = position * self.stride - self.before
        first, end = at_least(low - start, 0), high - start
        if self.dilation is not None:
            first, end = ((n + self.dilation - 1) // self.dilation for n in (first, end))
        return start + first * self.spacing, at_least(at_most(end, self.taps) - first, 0)

    def counted(self, position: Vec, with_pads: bool) -> Vec:
        """The taps that a mean counts."""
        ends = (-self.before, self.size + self.after) if with_pads else (0, self.size)
        return self.span(position, *ends)[1]

    @property
    def spacing(self) -> Any:
        return 1 if self.dilation is None else self.dilation


def axes_of(x: Tensor, node: Node) -> tuple[Axis, ...]:
    frame = window(node)
    dilations = [None if dilation == 1 else dilation for dilation in frame.dilations]
    fields = (x.shape[2:], node.output.shape[2:], *frame[:2], dilations, *frame[3:])
    return tuple(Axis(*axis) for axis in zip(*fields, strict=True))


def real_taps(
    k: Kernel, axes: Sequence[Axis], spans: Sequence[tuple[Vec, Vec]]
) -> Iterator[list[Vec]]:
    """The position of each real element of a window."""
    if not axes:
        yield []
        return
    first, count = spans[-1]
    for outer in real_taps(k, axes[:-1], spans[:-1]):
        for tap in k.range(count):
            yield [*outer, first + tap * axes[-1].spacing]
