"""Walking tensors of one shape together, a block of rows and columns at a time."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from bevel.backends.tensor import Tensor, coalesce
from bevel.dims import Dim, Expr, ceil_div, maximum, minimum, product
from bevel.jit.commands import Command
from bevel.jit.memory import Chunk, Index, Pointer
from bevel.jit.values import Vec, at_most

_BLOCK_ELEMENTS = 4096


class Plane(NamedTuple):
    """Rows of elements. `step`, between columns, is None for neighbours and () for all the same.

    So kernels are specialized on those two cases, and on no other stride.
    """

    first: Any
    stride: Any
    step: Any = None

    @staticmethod
    def of(tensor: Tensor, stride: Dim, step: Dim) -> "Plane":
        return Plane(tensor, stride, None if step == 1 else () if step == 0 else step)

    @property
    def column_step(self) -> Index:
        return 1 if self.step is None else self.step if isinstance(self.step, Vec) else 0

    def row(self, index: Index) -> Pointer:
        pointer: Pointer = self.first + index * self.stride
        return pointer

    def at(self, row: Index, column: Index = 0) -> "Plane":
        return self._replace(first=self.row(row) + column * self.column_step)

    def load(self, row: Index, chunk: Chunk) -> Vec:
        return chunk.load(self.row(row), stride=self.column_step)


class Walk(NamedTuple):
    """A kernel's argument: the planes of some tensors, and how to step from one to the next."""

    planes: tuple[Plane, ...]
    outer_sizes: tuple[Any, ...]
    outer_strides: tuple[tuple[Any, ...], ...]
    rows: Any
    columns: Any
    block_rows: Any
    block_columns: Any

    @staticmethod
    def over(tensors: Sequence[Tensor], order: Sequence[int]) -> "Walk":
        """Takes the axes in `order`, merged as far as all the tensors allow."""
        tensors = [tensor.permute(order) for tensor in tensors]
        sizes, strides = coalesce(tensors[0].shape, [tensor.strides for tensor in tensors])
        if not sizes:
            sizes, strides = [1], [[1] for _ in tensors]
        if len(sizes) == 1:
            sizes, strides = [1, *sizes], [[0, *steps] for steps in strides]
        width = maximum(minimum(sizes[-1], _BLOCK_ELEMENTS), 1)
        return Walk.of(tensors, sizes, strides, _BLOCK_ELEMENTS // width, width)

    @staticmethod
    def of(
        tensors: Sequence[Tensor],
        sizes: Sequence[Dim],
        strides: Sequence[Sequence[Dim]],
        *block: Dim,
    ) -> "Walk":
        planes = tuple(Plane.of(t, *steps[-2:]) for t, steps in zip(tensors, strides, strict=True))
        outer = tuple(tuple(steps[:-2]) for steps in strides)
        return Walk(planes, tuple(sizes[:-2]), outer, *sizes[-2:], *block)

    @property
    def items(self) -> Dim:
        down, across = (
            ceil_div(self.rows, self.block_rows),
            ceil_div(self.columns, self.block_columns),
        )
        return product(self.outer_sizes) * down * across

    @property
    def block_size(self) -> Dim:
        size: int | Expr = minimum(self.rows, self.block_rows) * minimum(
            self.columns, self.block_columns
        )
        return size

    def blocks(self, k: Command) -> Iterator[tuple[list[Plane], Vec, Vec]]:
        """For each item, the planes at its block, and that block's rows and columns."""
        down = (self.rows + self.block_rows - 1) // self.block_rows
        across = (self.columns + self.block_columns - 1) // self.block_columns
        for *outer, row, column in k.positions([*self.outer_sizes, down, across]):
            row, column = row * self.block_rows, column * self.block_columns
            planes = [
                plane._replace(first=plane.first + k.dot(outer, strides)).at(row, column)
                for plane, strides in zip(self.planes, self.outer_strides, strict=True)
            ]
            rows = at_most(self.rows - row, self.block_rows)
            yield planes, rows, at_most(self.columns - column, self.block_columns)
