"""What becomes of a product's sums: the element-wise chain after it, and then memory."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from bevel.backends.cpu.kernels.copying import laid_out, reshaped
from bevel.backends.cpu.kernels.elementwise import Recipe, evaluate
from bevel.backends.cpu.kernels.walk import Plane
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor
from bevel.dims import product
from bevel.graph import Array, Node, Shape, Value, present
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Chunk, Index, first_lanes
from bevel.jit.values import I32, Vec
from bevel.ops.fused import Formula, Step


class Results(NamedTuple):
    """Dense rows of channels to write, and the formula's operands in that shape.

    The rows are the pixels of `image`, which is [batch, ..., height, width]. The operand None
    stands for the sums, which start from `bias`.
    """

    tensor: Tensor
    image: Shape
    operands: tuple[Tensor | None, ...]
    recipe: Recipe
    bias: Array

    @staticmethod
    def of(
        s: Schedule, node: Node, epilogue: Node | None, order: Sequence[int], channels: int
    ) -> "Results":
        """`order` arranges the node's axes with channels last."""
        image = tuple(node.output.shape[axis] for axis in order[:-1])
        if epilogue is None:
            return Results.plain(s, image, channels)

        def in_rows(value: Value) -> Tensor:
            x = s.tensor(value).broadcast_to(node.output.shape).permute(order)
            width = 1 if x.strides[-1] == 0 else channels
            x = reshaped(s, x.slice(-1, 0, width), (product(image), width))
            return (x if x.is_unit(1) else laid_out(s, x)).broadcast_to((product(image), channels))

        operands = tuple(None if v is node.output else in_rows(v) for v in present(epilogue.inputs))
        formula, bias = _without_bias(epilogue.attributes["formula"], operands)
        tensor = s.allocate(epilogue.output.dtype, (*image, channels))
        return Results(tensor, image, operands, Recipe.of(formula), np.broadcast_to(bias, channels))

    @staticmethod
    def plain(s: Schedule, image: Shape, channels: int) -> "Results":
        tensor = s.allocate(I32, (*image, channels))
        return Results(tensor, image, (None,), Recipe.of(Formula(())), np.zeros(channels, I32))

    @property
    def channels(self) -> int:
        return len(self.bias)

    def foldable(self, lanes: int) -> int:
        """How many of a line's pixels to take as one, where channels would leave lanes idle."""
        pixels = self.image[-1]
        fixed = all(
            x is None or x.is_dense() or x.strides == (0, 0) or _constant_row(x) is not None
            for x in self.operands
        )
        if not fixed or not isinstance(pixels, int):
            return 1
        return max((n for n in range(1, lanes // self.channels + 1) if pixels % n == 0), default=1)

    def folded(self, count: int) -> "Results":
        """The same memory with `count` rows to a row."""

        def fold(x: Tensor) -> Tensor:
            shape = (x.shape[0] // count, count * self.channels)
            if (row := _constant_row(x)) is not None:
                return Tensor.of(np.tile(row, count)).broadcast_to(shape)
            return x.view(shape, (shape[1], 1) if x.is_dense() else (0, 0))

        if count == 1:
            return self
        operands = tuple(x and fold(x) for x in self.operands)
        image = (*self.image[:-1], self.image[-1] // count)
        return self._replace(image=image, operands=operands, bias=np.tile(self.bias, count))

    @property
    def sink(self) -> "Sink":
        planes = tuple(None if x is None else _plane(x) for x in self.operands)
        return Sink(self.tensor, planes, self.recipe.numbers)


def _plane(x: Tensor) -> Plane:
    plane = Plane.of(x, *x.strides)
    return plane._replace(stride=None) if plane.stride == 0 else plane


def _constant_row(x: Tensor) -> Array | None:
    return x.pick(0, 0).array if x.strides[0] == 0 else None


def _without_bias(formula: Formula, operands: Sequence[Tensor | None]) -> tuple[Formula, Array]:
    """Takes out the addition of a constant for each channel, if nothing else reads the sums."""
    sums, none = operands.index(None), np.zeros((), I32)
    readers = [step for step in formula.steps if sums in step.args]
    if len(readers) != 1 or readers[0].op != "Add":
        return formula, none
    other = sum(readers[0].args) - sums
    bias = operands[other] if other < len(operands) else None
    if bias is None or (row := _constant_row(bias)) is None:
        return formula, none
    unchanged = Step("Cast", (sums,), I32)
    return Formula(tuple(unchanged if x is readers[0] else x for x in formula.steps)), row


class Sink(NamedTuple):
    """`Results` as a kernel's argument. A plane without a stride has one row for all."""

    result: Any
    planes: tuple[Plane | None, ...]
    numbers: tuple[Any, ...]

    def writer(
        self, k: Kernel, formula: Formula, channels: Index, first: Index, count: int
    ) -> Callable[[Vec, Vec], None]:
        """A function `(row, sums)` that finishes `count` channels, from `first`, of a row."""
        chunk = Chunk(k.constant(first), count)
        live = None if count == k.lanes else first_lanes(k.constant(count), k.lanes)
        numbers = [number.splat(k.lanes) for number in self.numbers]

        def read(plane: Plane, row: Vec | None = None) -> Vec:
            start = plane.first if row is None else plane.row(row)
            return _resized(chunk.load(start, stride=plane.column_step), k.lanes)

        shared = [read(p) if p and p.stride is None else None for p in self.planes]

        def write(row: Vec, sums: Vec) -> None:
            values = [
                sums if plane is None else read(plane, row) if known is None else known
                for plane, known in zip(self.planes, shared, strict=True)
            ]
            result = evaluate(k, formula, values, numbers, live)
            chunk.store(self.result + row * channels, _resized(result, count))

        return write


def _resized(x: Vec, lanes: int) -> Vec:
    if x.lanes in (1, lanes):
        return x.splat(lanes)
    return x.lane(0) if lanes == 1 else x.shuffle([i % x.lanes for i in range(lanes)])
