"""Col2Im: each tap's block of columns is added to the image, at that tap's shift."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

from bevel.backends.cpu.kernels.copying import copy, reshaped, with_unit_axis
from bevel.backends.cpu.registry import FLOATS, emitter
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor, dense_strides
from bevel.dims import Dim, product
from bevel.graph import Node, Shape
from bevel.jit.commands import Command
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Pointer
from bevel.jit.target import Target
from bevel.jit.values import Vec, at_least, at_most
from bevel.ops.sampling import blocks_of
from bevel.ops.window import Window

# Up to this step, elements are spread over a vector with zeros between them.
_SPARSEST = 4


class Run(NamedTuple):
    """`count` elements `stride` apart, which land `step` pixels apart."""

    count: Any
    stride: Any
    step: Any


class Axis(NamedTuple):
    """Taps and positions move along the image alike, so either may be the inner loop."""

    outer: Run
    inner: Run
    padding: Any
    size: Any
    stride: Any


@emitter("Col2Im", dtypes=FLOATS)
def col2im(s: Schedule, x: Tensor, *_: Tensor, node: Node) -> Tensor:
    (frame, positions), shape = blocks_of(node), node.output.shape
    covered = tuple(count * size for count, size in zip(positions, frame.kernel, strict=True))
    is_plain = {*frame.pads_before} == {0} and {*frame.dilations} == {1}
    if not is_plain or frame.strides != frame.kernel or covered != shape[2:]:
        return add_columns(s, x, None, frame, positions, shape)
    # Blocks that tile the image are only moved.
    out, rank = s.allocate(x.dtype, shape), len(positions)
    tiled = reshaped(s, out, (*shape[:2], *chain(*zip(positions, frame.kernel, strict=True))))
    order = (0, 1, *range(3, 2 + 2 * rank, 2), *range(2, 2 + 2 * rank, 2))
    copy(s, reshaped(s, x, (*shape[:2], *frame.kernel, *positions)), tiled.permute(order))
    return out


def add_columns(
    s: Schedule,
    x: Tensor,
    bias: Tensor | None,
    frame: Window,
    positions: Sequence[Dim],
    shape: Shape,
) -> Tensor:
    """[batch, channels * taps, positions] as [batch, channels, *image], on top of the bias."""
    # Zeros after a line's last element land in a gap, since masked stores would hold up the next.
    gap = _lanes(s.target, step := min(frame.strides[-1], _SPARSEST)) * step
    x, out = with_unit_axis(s, x, 2), s.allocate(x.dtype, (*shape[:-1], shape[-1] + gap))
    out = out.slice(out.rank - 1, 0, shape[-1])
    tap_strides = [n * x.strides[1] for n in dense_strides(frame.kernel)]
    taps = list(map(Run, frame.kernel, tap_strides, frame.dilations))
    moves = list(map(Run, positions, dense_strides(positions), frame.strides))
    axes = list(map(Axis, taps, moves, frame.pads_before, out.shape[2:], out.strides[2:]))
    by_taps = moves[-1].step > 1 and taps[-1].step == 1 and taps[-1].count >= s.target.lanes
    if by_taps:
        axes[-1] = axes[-1]._replace(outer=moves[-1], inner=taps[-1])
    s.launch(
        _add_columns,
        (x, (x.strides[0], x.strides[1] * product(frame.kernel))),
        (out, bias and with_unit_axis(s, bias, 0)),
        (shape[1], out.strides[1]),
        axes,
        items=product(out.shape[:2]),
        cost=product(frame.kernel) * (x.shape[2] + 20),
        step=min(axes[-1].inner.step, _SPARSEST + 1),
        dense_source=not by_taps,
    )
    return out


def _lanes(target: Target, step: int) -> int:
    return target.lanes if step == 1 else max(target.lanes // 2, 4)


def _within(run: Run, shift: Vec, size: Vec) -> tuple[Vec, Vec]:
    """The elements of a run that land in the image, if the first lands at `shift`."""
    first, end = ((at_least(n, 0) + run.step - 1) // run.step for n in (-shift, size - shift))
    return first, at_most(end, run.count)


def _add_columns(
    k: Command,
    columns: Any,
    result: Any,
    sizes: Sequence[Vec],
    axes: Sequence[Axis],
    *,
    step: int,
    dense_source: bool,
) -> None:
    (x, x_strides), (images, bias), (channels, pixels), run = columns, result, sizes, axes[-1].inner
    stride = 1 if dense_source else run.stride
    lanes = _lanes(k.target, step)
    spreading = [i // step if i % step == 0 else lanes for i in range(lanes * step)]
    for item in k.items():
        position, out = k.unravel(item, [0, channels]), images + item * pixels
        for chunk in k.chunks(pixels):
            chunk.store(out, bias[position[1]] if bias else k.constant(0, out.dtype))
        for source, offset, count in _lines(k, x + k.dot(position, x_strides), k.constant(0), axes):
            if step > _SPARSEST:
                for index in k.range(count):
                    out[offset + index * run.step] += source[index * stride]
                continue
            for chunk in k.chunks(count, lanes):
                elements, place = chunk.load(source, stride=stride), out + offset
                place += chunk.start * step
                spread = elements.shuffle(spreading, elements.like(0))
                place.store(place.load(lanes * step) + spread)


def _lines(
    k: Kernel, x: Pointer, out: Vec, axes: Sequence[Axis], spans: Sequence[tuple[Vec, Vec]] = ()
) -> Iterator[tuple[Pointer, Vec, Vec]]:
    """Each line's source, its offset in the image and its length. Outer runs come first, as
    finding what lands in the image takes divisions.
    """
    if len(spans) == len(axes):
        yield from _inner_lines(k, x, out, axes, [end - first for first, end in spans])
        return
    outer, inner, padding, size, stride = axes[len(spans)]
    for index in k.range(outer.count):
        shift = index * outer.step - padding
        first, end = _within(inner, shift, size)
        source = x + index * outer.stride + first * inner.stride
        with k.when(first < end):
            target = out + (shift + first * inner.step) * stride
            yield from _lines(k, source, target, axes, [*spans, (first, end)])


def _inner_lines(
    k: Kernel, x: Pointer, out: Vec, axes: Sequence[Axis], counts: Sequence[Vec]
) -> Iterator[tuple[Pointer, Vec, Vec]]:
    if len(axes) == 1:
        yield x, out, counts[0]
        return
    run = axes[0].inner
    for index in k.range(counts[0]):
        target = out + index * run.step * axes[0].stride
        yield from _inner_lines(k, x + index * run.stride, target, axes[1:], counts[1:])
