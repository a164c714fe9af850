"""Copying between views, and getting a tensor into the layout that a kernel needs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bevel.backends.cpu.kernels.shuffling import copy_one_by_one, shuffled_copy
from bevel.backends.cpu.kernels.walk import Walk
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor, coalesce, typical
from bevel.dims import Dim, Expr, exact_quotient
from bevel.jit.commands import Command
from bevel.jit.runs import copy_run
from bevel.jit.values import Vec


def copy(s: Schedule, source: Tensor, target: Tensor) -> None:
    """`source` broadcasts to `target`. They must not overlap, unless they are the same."""
    if source == target:
        return
    tensors = _in_wide_elements([target.as_bits(), source.broadcast_to(target.shape).as_bits()])
    if shuffled_copy(s, tensors[1], tensors[0]):
        return
    walk = Walk.over(tensors, tensors[0].order)
    s.launch(_copy, walk, items=walk.items, cost=walk.block_size // 2)


def _in_wide_elements(tensors: list[Tensor]) -> list[Tensor]:
    """If both have short rows of 2, 4 or 8 bytes, each of those is taken as one element."""
    ordered = [x.permute(tensors[0].order) for x in tensors]
    sizes, strides = coalesce(ordered[0].shape, [x.strides for x in ordered])
    count, wide = sizes[-1] if len(sizes) > 1 else 0, []
    if (width := count * tensors[0].dtype.itemsize) not in (2, 4, 8):
        return tensors
    for x, (*steps, last) in zip(ordered, strides, strict=True):
        places = [
            n for step in (*steps, x.offset) if (n := exact_quotient(step, count)) is not None
        ]
        if last != 1 or len(places) < len(sizes):
            return tensors
        bits = replace(x, dtype=np.dtype(f"u{width}"), offset=places.pop())
        wide.append(bits.view(sizes[:-1], places))
    return wide


def fill(s: Schedule, target: Tensor, number: float = 0) -> None:
    copy(s, Tensor.of(np.array(number, target.dtype)), target)


def laid_out(s: Schedule, x: Tensor, order: Sequence[int] | None = None) -> Tensor:
    """The tensor, dense with its axes in `order`. A constant is rearranged now."""
    if x.is_dense(order):
        return x
    order = range(x.rank) if order is None else order
    if (array := x.permute(order).array) is not None and x.unrepeated(x.rank) == x:
        return Tensor.of(np.ascontiguousarray(array)).unpermute(order)
    result = s.allocate(x.dtype, x.shape, order)
    copy(s, x, result)
    return result


def with_unit_axis(s: Schedule, x: Tensor, axis: int) -> Tensor:
    """The tensor with neighbours along `axis` next to each other in memory."""
    axis %= x.rank
    return x if x.is_unit(axis) else laid_out(s, x, [*(a for a in x.order if a != axis), axis])


def reshaped(s: Schedule, x: Tensor, shape: Sequence[Dim]) -> Tensor:
    """A view if the strides allow it, and else a copy."""
    result = x.reshape(shape) or laid_out(s, x).reshape(shape)
    assert result is not None
    return result


def padded(
    s: Schedule,
    x: Tensor,
    before: Sequence[Dim],
    after: Sequence[Dim],
    number: float = 0,
    order: Sequence[int] | None = None,
) -> Tensor:
    """The tensor with margins of `number` round it, in `order` or else in its own."""
    if all(amount == 0 for amount in (*before, *after)):
        return x
    margins = list(zip(before, after, strict=True))
    if x.array is not None and not any(isinstance(n, Expr) for n in (*before, *after)):
        widths = [(typical(low), typical(high)) for low, high in margins]
        return Tensor.of(np.pad(x.array, widths, constant_values=number))
    order = x.order if order is None else order
    shape = [low + size + high for size, (low, high) in zip(x.shape, margins, strict=True)]
    in_place = number == 0 and x.is_unit(order[-1]) and s.destinations.has_room(x, before, after)
    result = x.box([-n for n in before], shape) if in_place else s.allocate(x.dtype, shape, order)
    inner = result
    for axis in order:
        low, high = margins[axis]
        fill(s, inner.slice(axis, 0, low), number)
        fill(s, inner.slice(axis, low + x.shape[axis], high), number)
        inner = inner.slice(axis, low, x.shape[axis])
    copy(s, x, inner)
    return result


def deliver(s: Schedule, x: Tensor, port: Tensor) -> None:
    if not x.move_into(port):
        copy(s, x.view(port.shape, x.strides), port)


def _copy(k: Command, walk: Walk) -> None:
    for (target, source), rows, columns in walk.blocks(k):
        if target.step is not None or isinstance(source.step, Vec):
            copy_one_by_one(k, source, target, rows, columns)
            continue
        for row in k.range(rows):
            copy_run(k, target.row(row), source.row(row), columns, repeats=source.step == ())
