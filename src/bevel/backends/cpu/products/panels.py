"""The right matrix of a product, packed into panels that the tile reads from first to last.

A panel is a few vectors of columns, row after row. The last may be narrower, and ends in zeros.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from bevel.backends.cpu.kernels.copying import with_unit_axis
from bevel.backends.cpu.kernels.walk import Plane
from bevel.backends.cpu.products.tile import Finish, Left, Tile, Upcoming, strip, widest_tile
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor
from bevel.dims import Dim, Expr, ceil_div, product
from bevel.graph import Array
from bevel.jit.across import transpose
from bevel.jit.commands import Command
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Chunk, Index, Pointer, first_lanes
from bevel.jit.target import Target
from bevel.jit.values import F32, U8, Vec, at_most


class Panels(NamedTuple):
    """A full panel has `width` columns. `vectors` lists the widths that occur, in vectors.

    The rest is as in `Tile`. A folded panel is the only one.
    """

    width: int
    vectors: tuple[int, ...]
    run: int
    fold: int = 1
    paired: bool = False

    @staticmethod
    def of(target: Target, columns: Dim, run: int) -> "Panels":
        widest = widest_tile(target)
        if isinstance(columns, Expr):
            return Panels(widest * target.lanes, tuple(range(widest, 0, -1)), run)
        total = max(-(-columns // target.lanes), 1)
        vectors = -(-total // -(-total // widest))
        both = dict.fromkeys((vectors, total % vectors or vectors))
        return Panels(vectors * target.lanes, tuple(both), run)

    def folded(self, target: Target, depth: int, columns: int) -> "Panels":
        """With the fold that takes the fewest instructions, counting those that undo it."""

        def vectors(fold: int) -> int:
            return -(-columns * fold // target.lanes)

        def instructions(fold: int) -> float:
            # A tile of one vector waits for its loads.
            return max(vectors(fold), 1.25) * depth / fold + 4 * vectors(fold) * (1 - 1 / fold)

        folds = [
            n for n in (1, 2, 4) if self.run % n == 0 and 0 < vectors(n) <= widest_tile(target)
        ]
        fold = min(folds, key=instructions, default=1)
        if fold == 1:
            return self
        width = -(-columns // target.lanes) * target.lanes
        return self._replace(width=width, vectors=(vectors(fold),), fold=fold)

    def across(self, k: Kernel, start: Index, stop: Index) -> Iterator[tuple[Vec, Vec]]:
        """Each panel's first column, and how many it has."""
        for column in k.range(start, stop, self.width):
            yield column, at_most(stop - column, self.width)

    def pitch(self, k: Kernel, columns: Vec) -> Vec:
        """The columns of a panel, with the zeros that fill its vectors."""
        if self.fold > 1:
            return k.constant(self.vectors[0] * k.lanes // self.fold)
        return (columns + (k.lanes - 1)) & -k.lanes

    def multiply(
        self,
        k: Kernel,
        out: Plane,
        left: Left,
        panel: Pointer,
        columns: Vec,
        finish: Finish,
        upcoming: Upcoming | None = None,
    ) -> None:
        upcoming = upcoming or Upcoming(panel.cast(U8), k.constant(0))
        for vectors in k.cases((columns + (k.lanes - 1)) // k.lanes, self.vectors):
            tile = Tile(vectors, self.run, self.fold, self.paired)
            k.call(strip, out, left, panel, columns, finish, upcoming, tile=tile)


def packed(s: Schedule, matrices: Tensor, panels: Panels) -> Tensor:
    """[..., depth, columns] as [..., elements]. Matrices that are only repeated are packed once."""
    *lead, depth, columns = matrices.shape
    matrices = matrices.unrepeated(len(lead))
    size = depth * (ceil_div(columns, s.target.lanes) * s.target.lanes)
    if (array := matrices.array) is not None:
        result = Tensor.of(packed_array(array, panels, s.target.lanes))
        return result.broadcast_to((*lead, result.shape[-1]))
    transposed = not matrices.is_unit(-1) and matrices.is_unit(-2)
    matrices = matrices if transposed else with_unit_axis(s, matrices, -1)
    result = s.allocate(F32, (*matrices.shape[:-2], size))
    s.launch(
        _pack,
        result,
        Plane(matrices, matrices.strides[-1 if transposed else -2]),
        (matrices.shape[:-2], matrices.strides[:-2]),
        (depth, columns, size),
        items=product(matrices.shape[:-2]) * ceil_div(columns, panels.width),
        cost=depth * panels.width // 4,
        panels=panels,
        transposed=transposed,
    )
    return result.broadcast_to((*lead, size))


def packed_array(matrices: Array, panels: Panels, lanes: int) -> Array:
    *lead, depth, columns = matrices.shape
    if panels.fold > 1:
        steps = matrices.reshape(*lead, depth // panels.fold, panels.fold, columns).mT
        matrices = steps.reshape(*lead, depth // panels.fold, columns * panels.fold)
        return packed_array(matrices, Panels(panels.vectors[0] * lanes, (), 1), lanes)
    result = np.zeros((*lead, depth * (columns + -columns % lanes)), matrices.dtype)
    for start in range(0, columns, panels.width):
        part = matrices[..., start : start + panels.width]
        pitch = part.shape[-1] + -part.shape[-1] % lanes
        panel = result[..., start * depth : (start + pitch) * depth].reshape(*lead, depth, pitch)
        panel[..., : part.shape[-1]] = part
    return result


def _pack(
    k: Command,
    result: Pointer,
    source: Plane,
    outer: tuple[Sequence[Vec], Sequence[Vec]],
    sizes: Any,
    *,
    panels: Panels,
    transposed: bool,
) -> None:
    depth, columns, size = sizes
    for item in k.items():
        matrix, panel = k.unravel(item, [0, (columns + panels.width - 1) // panels.width])
        column = panel * panels.width
        first = source.first + k.dot(k.unravel(matrix, outer[0]), outer[1])
        first += column * source.stride if transposed else column
        k.call(
            _pack_transposed if transposed else _pack_rows,
            result + matrix * size + column * depth,
            Plane(first, source.stride),
            depth,
            at_most(columns - column, panels.width),
        )


def _pack_rows(k: Kernel, panel: Pointer, source: Plane, depth: Vec, count: Vec) -> None:
    """Makes one panel of `count` columns."""
    pitch = (count + (k.lanes - 1)) & -k.lanes
    for row in k.range(depth):
        for chunk in k.chunks(count):
            (panel + row * pitch + chunk.start).store(source.load(row, chunk))


def _pack_transposed(k: Kernel, panel: Pointer, source: Plane, depth: Vec, count: Vec) -> None:
    """The same from a source whose rows are the panel's columns."""
    pitch = (count + (k.lanes - 1)) & -k.lanes
    for column in k.range(0, count, k.lanes):
        lines = [source.row(at_most(column + i, count - 1)) for i in range(k.lanes)]
        real = Chunk(column, k.lanes, first_lanes(count - column, k.lanes))
        for chunk in k.chunks(depth):
            for i, vector in enumerate(transpose([chunk.load(line) for line in lines])):
                place = panel + (chunk.start + i) * pitch + column
                if chunk.mask is None:
                    place.store(real.keep(vector, 0))
                    continue
                with k.when(chunk.start + i < depth):
                    place.store(real.keep(vector, 0))
