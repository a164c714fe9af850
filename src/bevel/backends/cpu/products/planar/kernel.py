"""Cutting each group's rows into vectors and items. A row's last vector overlaps the one before."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bevel.backends.cpu.kernels.copying import laid_out
from bevel.backends.cpu.kernels.walk import Plane
from bevel.backends.cpu.products.planar.tile import MOST_VECTORS, Filters, Tile, multiply_piece
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor, coalesce, typical
from bevel.dims import Dim, Expr, ceil_div, maximum, minimum, product
from bevel.graph import Array
from bevel.jit.commands import Command
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Index, Pointer
from bevel.jit.values import F32, I64, Vec, at_least, at_most

# In vectors. The widths of all tiles divide it.
_LONGEST_PIECE = 168
_PIECE_UNIT = 24
_ITEM_CYCLES = 200_000


class Rows(NamedTuple):
    """The rows of one group, and the strides that lead to them in the image and the result."""

    sizes: Sequence[Any]
    image_strides: Sequence[Any]
    out_strides: Sequence[Any]
    width: Any


def positions_in(sizes: Sequence[Dim]) -> Array:
    """[axis, position]."""
    numbers = [typical(size) for size in sizes]
    return np.indices(numbers).reshape(len(numbers), np.prod(numbers))


def offsets_of(s: Schedule, positions: Array, strides: Sequence[Dim]) -> Tensor:
    if not any(isinstance(stride, Expr) for stride in strides):
        return s.shared(np.array(strides, np.int64) @ positions)
    with s.once_per_shape():
        offsets = s.allocate(I64, positions.shape[1:])
        table = s.shared(np.ascontiguousarray(positions.T))
        s.launch(_list_offsets, offsets, table, list(strides), items=offsets.size, cost=10)
    return offsets


def _list_offsets(k: Command, offsets: Pointer, table: Pointer, strides: Sequence[Vec]) -> None:
    for item in k.items():
        offsets[item] = k.dot(
            [table[item * len(strides) + i] for i in range(len(strides))], strides
        )


def launch(
    s: Schedule, image: Tensor, offsets: Tensor, filters: Tensor, bias: Tensor | None, out: Tensor
) -> None:
    (group, outputs, depth), lanes, rank = filters.shape, s.target.lanes, image.rank
    sizes, (steps, out_steps) = coalesce(image.shape[1:], [image.strides[1:], out.strides[1:rank]])
    if not sizes or steps[-1] not in (1, 2):
        sizes, steps, out_steps = [*sizes, 1], [*steps, 1], [*out_steps, 1]
    width, step = sizes.pop(), out_steps.pop()
    vectors = product(sizes) * ceil_div(width, lanes)
    cycles = typical(outputs * (depth // 2 + 2))
    piece = min(max(_ITEM_CYCLES // (cycles * _PIECE_UNIT), 1) * _PIECE_UNIT, _LONGEST_PIECE)
    is_woven = step in (2, 3, 4) and (out.shape[-1], out.strides[-1]) == (step, 1)
    tile = Tile.of(s.target, typical(outputs), typical(steps[-1]), typical(step) if is_woven else 1)
    masked = (True, False) if isinstance(width, Expr) else (width < lanes,)
    s.launch(
        _planar,
        (image, image.strides[0]),
        Plane.of(out, out.strides[0], step),
        Rows(sizes or [1], steps[:-1] or [0], out_steps or [0], width),
        Filters(
            laid_out(s, filters),
            laid_out(s, bias) if bias else s.shared(np.zeros(typical(group * outputs), F32)),
            outputs,
            depth,
            offsets,
            offsets_of(s, positions_in(out.shape[rank:]), out.strides[rank:]),
        ),
        (group, vectors, piece),
        items=group * ceil_div(vectors, piece),
        cost=minimum(maximum(vectors, tile.vectors), piece) * cycles,
        tiles=tuple(tile._replace(masked=each) for each in masked),
    )


def _planar(
    k: Command,
    source: tuple[Pointer, Vec],
    out: Plane,
    rows: Rows,
    filters: Filters,
    counts: Sequence[Vec],
    *,
    tiles: tuple[Tile, ...],
) -> None:
    """An item is a piece of one group. Neighbouring items share the list of its vectors."""
    (image, group_stride), (groups, vectors, longest) = source, counts
    starts, listed = k.stack(2 * (_LONGEST_PIECE + MOST_VECTORS), I64), k.variable(-1)
    steps = tiles[0].step, out.column_step
    k.flush_subnormals()
    for item in k.items():
        piece, group = k.unravel(item, [0, groups])
        count = at_most(vectors - piece * longest, longest)
        with k.when(piece != listed.value):
            _list_vectors(k, starts, rows, steps, piece * longest, count)
            listed.value = piece
        own = filters._replace(
            weights=filters.weights + group * filters.outputs * filters.depth,
            bias=filters.bias + group * filters.outputs,
        )
        arguments = (image + group * group_stride, out.at(group), own, starts, count, rows.width)
        for option in k.cases((rows.width >= k.lanes).to(I64), range(len(tiles))):
            k.call(multiply_piece, *arguments, tile=tiles[option])


def _list_vectors(
    k: Kernel, starts: Pointer, rows: Rows, steps: Sequence[Index], first: Vec, count: Vec
) -> None:
    """Where each vector lies in the image and in the result. The last also fills its tile."""
    per_row, last = (rows.width + (k.lanes - 1)) // k.lanes, at_least(rows.width - k.lanes, 0)
    for row in k.range(first // per_row, (first + count - 1) // per_row + 1):
        position, base = k.unravel(row, rows.sizes), row * per_row - first
        source, target = k.dot(position, rows.image_strides), k.dot(position, rows.out_strides)
        for index in k.range(at_least(base, 0), at_most(base + per_row, count)):
            column = at_most((index - base) * k.lanes, last)
            starts[2 * index] = source + column * steps[0]
            starts[2 * index + 1] = target + column * steps[1]
    for index in k.range(count, count + MOST_VECTORS):
        (starts + 2 * index).store((starts + 2 * (count - 1)).load(2))
