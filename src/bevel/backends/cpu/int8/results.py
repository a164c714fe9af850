"""What becomes of a product's sums: the element-wise chain after it, and then memory."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bevel.backends.cpu.int8.formulas import has_polynomial, without_addend
from bevel.backends.cpu.kernels.copying import reshaped, with_unit_axis
from bevel.backends.cpu.kernels.elementwise import Recipe, evaluate
from bevel.backends.cpu.kernels.rounding import Rounding, without_rounding
from bevel.backends.cpu.kernels.walk import Plane
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor, typical
from bevel.dims import Dim, exact_quotient, product
from bevel.graph import Array, Node, Shape, Value, present
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Chunk, Index, Pointer, first_lanes
from bevel.jit.rearranging import join
from bevel.jit.rounding import byte_rounder
from bevel.jit.runs import cover
from bevel.jit.values import I32, Vec
from bevel.ops.fused import Formula

# This many vectors are finished at once, since their bytes fill one.
MOST_VECTORS = 4


class Ending(NamedTuple):
    """The static part of `Results`. Columns go in strips of the first of `widths` that fits."""

    formula: Formula
    widths: tuple[int, ...]


class Results(NamedTuple):
    """Dense rows of channels to write, and the formula's operands as [matrix, row, channel].

    A matrix's rows are the pixels of `image`, which is [batch, ..., height, width]. Only a stack
    has more than one. The operand None stands for the sums.
    """

    tensor: Tensor
    image: Shape
    channels: Dim
    operands: tuple[Tensor | None, ...] = (None,)
    formula: Formula = Formula(())
    rounding: Rounding | None = None
    is_stack: bool = False

    @staticmethod
    def of(
        s: Schedule, node: Node, chain: Node | None, order: Sequence[int], is_stack: bool = False
    ) -> "Results":
        """`order` arranges the node's axes with channels last."""
        shape = tuple(node.output.shape[axis] for axis in order)
        lead = len(shape) - 2 if is_stack else 0
        tensor = s.allocate((chain or node).output.dtype, shape)
        plain = Results(tensor, shape[lead:-1], shape[-1], is_stack=is_stack)
        if chain is None:
            return plain
        merged = range(lead), range(lead, len(shape) - 1), [len(shape) - 1]

        def in_rows(value: Value) -> Tensor:
            x = s.tensor(value).broadcast_to(node.output.shape).permute(order)
            for axes in merged:
                if all(x.strides[axis] == 0 for axis in axes):
                    x = x.view((1 if a in axes else n for a, n in enumerate(x.shape)), x.strides)
            x = reshaped(s, x, [product(x.shape[a] for a in axes) for axes in merged])
            sizes = [product(shape[a] for a in axes) for axes in merged]
            return with_unit_axis(s, x, 2).broadcast_to(sizes)

        operands = tuple(None if v is node.output else in_rows(v) for v in present(chain.inputs))
        formula, rounding = without_rounding(chain.attributes["formula"], len(operands))
        return plain._replace(operands=operands, formula=formula, rounding=rounding)

    def without_bias(self) -> tuple["Results", Array]:
        """Takes out the addition of a constant for each channel, for the sums to start from."""
        count, sums = typical(self.channels), self.operands.index(None)
        if found := without_addend(self.formula, sums, len(self.operands)):
            bias = self.operands[found[1]]
            if bias is not None and (row := _constant_row(bias)) is not None:
                return self._replace(formula=found[0]), np.broadcast_to(row, count)
        return self, np.zeros(count, I32)

    def foldable(self, lanes: int) -> int:
        """How many of a line's pixels to take as one, where channels would leave lanes idle."""
        pixels, channels = self.image[-1], self.channels
        fixed = all(
            x is None or x.is_dense() or x.strides == (0, 0, 0) or _constant_row(x) is not None
            for x in self.operands
        )
        if not (fixed and isinstance(channels, int)):
            return 1
        counts = range(1, lanes // channels + 1)
        return max((n for n in counts if exact_quotient(pixels, n) is not None), default=1)

    def folded(self, count: int) -> "Results":
        """The same memory with `count` rows to a row."""

        def fold(x: Tensor) -> Tensor:
            shape = (x.shape[0], x.shape[1] // count, count * self.channels)
            if (row := _constant_row(x)) is not None:
                return Tensor.of(np.tile(row, count)).broadcast_to(shape)
            return x.view(shape, (x.strides[0], shape[2], 1) if x.is_dense() else (0, 0, 0))

        if count == 1:
            return self
        operands = tuple(x and fold(x) for x in self.operands)
        image = (*self.image[:-1], self.image[-1] // count)
        return self._replace(image=image, channels=count * self.channels, operands=operands)

    @property
    def cycles(self) -> int:
        """For one vector."""
        return Recipe(self.formula, ()).cycles + (4 if self.rounding else 0)

    @property
    def sink(self) -> "Sink":
        planes = tuple(None if x is None else _plane(x) for x in self.operands)
        tensors = (self.tensor, *self.operands)
        steps = (product(self.image) * self.channels, *(x and x.strides[0] for x in tensors[1:]))
        numbers = Recipe.of(self.formula).numbers
        result = Plane(self.tensor, self.channels)
        return Sink((result, *planes), steps if self.is_stack else None, numbers, self.rounding)

    def ending(self, columns: Dim, lanes: int) -> Ending:
        """For blocks whose columns come to `columns`."""
        formula, widths = Recipe.of(self.formula).formula, (MOST_VECTORS * lanes, 2 * lanes, lanes)
        if not isinstance(columns, int):
            return Ending(formula, (widths[0], lanes, 1))
        fitting = [width for width in widths if width <= columns] or [max(columns, 1)]
        return Ending(formula, (min(fitting, key=lambda n: -(-columns // n) * (n + lanes)),))


def _plane(x: Tensor) -> Plane:
    plane = Plane.of(x, *x.strides[1:])
    return plane._replace(stride=None) if plane.stride == 0 else plane


def _constant_row(x: Tensor) -> Array | None:
    return x.pick(0, 0).pick(0, 0).array if x.strides[:2] == (0, 0) else None


class Sink(NamedTuple):
    """`Results` as a kernel's argument: the result's plane, and then the operands'.

    A plane without a stride has one row for all. In a stack, `steps` lead to the next matrix.
    """

    planes: tuple[Any, ...]
    steps: tuple[Any, ...] | None
    numbers: tuple[Any, ...]
    rounding: Rounding | None

    def of_matrix(self, index: Vec) -> "Sink":
        if self.steps is None:
            return self
        pairs = zip(self.planes, self.steps, strict=True)
        moved = (p and p._replace(first=p.first + index * step) for p, step in pairs)
        return self._replace(planes=tuple(moved))

    def finish(
        self,
        k: Kernel,
        ending: Ending,
        sums: Pointer,
        pitch: Vec,
        corner: tuple[Vec, Vec],
        sizes: tuple[Vec, Vec],
    ) -> None:
        """Writes a block of results, whose first row and column are `corner`."""
        result, *operands = self.planes
        rounded = byte_rounder(*self.rounding, result.first.dtype) if self.rounding else None
        for column, width in cover(k, sizes[1], ending.widths):
            # A polynomial's steps wait for each other, so a strip's vectors take turns at them.
            lanes = max(width, k.lanes) if has_polynomial(ending.formula) else k.lanes
            count, starts = min(width, lanes), range(0, width, lanes)
            live = None if count == lanes else first_lanes(k.constant(count), lanes)
            numbers = [number.splat(lanes) for number in self.numbers]
            chunks = [Chunk(corner[1] + column + start, count) for start in starts]
            shared = [
                [_read(p, 0, chunk, lanes) if p and p.stride is None else None for p in operands]
                for chunk in chunks
            ]
            for row in k.range(sizes[0]):
                finished, place = [], corner[0] + row
                for start, chunk, known in zip(starts, chunks, shared, strict=True):
                    total = (sums + row * pitch + column + start).load(lanes)
                    values = [
                        total if p is None else _read(p, place, chunk, lanes) if x is None else x
                        for p, x in zip(operands, known, strict=True)
                    ]
                    finished.append(evaluate(k, ending.formula, values, numbers, live))
                whole = rounded(join(finished)) if rounded else join(finished)
                (result.row(place) + chunks[0].start).store(_resized(whole, width))


def _read(plane: Plane, row: Index, chunk: Chunk, lanes: int) -> Vec:
    start = plane.first if plane.stride is None else plane.row(row)
    return _resized(chunk.load(start, stride=plane.column_step), lanes)


def _resized(x: Vec, lanes: int) -> Vec:
    if x.lanes in (1, lanes):
        return x.splat(lanes)
    return x.lane(0) if lanes == 1 else x.shuffle([i % x.lanes for i in range(lanes)])
