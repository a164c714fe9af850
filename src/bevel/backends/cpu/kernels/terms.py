"""What a reduction combines: a tensor's elements, or a formula's results, which are not stored."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from bevel.backends.cpu.kernels.copying import laid_out
from bevel.backends.cpu.kernels.elementwise import Recipe, compute, evaluate, leading_order
from bevel.backends.cpu.kernels.walk import Plane
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor
from bevel.graph import DType, Shape
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Chunk, Index
from bevel.jit.values import Vec
from bevel.ops.fused import Formula


class Terms(NamedTuple):
    """The operands have one shape. Without a formula there is one of them."""

    operands: Sequence[Tensor]
    formula: Formula | None = None

    @property
    def shape(self) -> Shape:
        return self.operands[0].shape

    @property
    def dtype(self) -> DType:
        return self.formula.steps[-1].dtype if self.formula else self.operands[0].dtype

    @property
    def order(self) -> tuple[int, ...]:
        return leading_order(self.operands) or ()

    @property
    def recipe(self) -> Recipe:
        return Recipe.of(self.formula or Formula(()))

    def viewed(self, view: Callable[[Tensor], Tensor]) -> "Terms":
        return self._replace(operands=list(map(view, self.operands)))

    def is_unit(self, axis: int) -> bool:
        """Whether whole vectors can be read along an axis."""
        strides = {x.strides[axis] for x in self.operands}
        return self.shape[axis] == 1 or strides - {0} == {1}

    def stored(self, s: Schedule, order: Sequence[int] | None = None) -> Tensor:
        if self.formula is None:
            return laid_out(s, self.operands[0], order)
        result = s.allocate(self.dtype, self.shape, order)
        compute(s, self.formula, self.operands, result)
        return result


class Reader(NamedTuple):
    """`Terms` in a kernel. `strides` lead from each operand's first plane to another."""

    planes: Sequence[Plane]
    strides: Sequence[Sequence[Any]]
    numbers: Sequence[Any]

    def at(self, k: Kernel, position: Sequence[Vec]) -> "Reader":
        pairs = zip(self.planes, self.strides, strict=True)
        return self._replace(
            planes=[x._replace(first=x.first + k.dot(position, steps)) for x, steps in pairs]
        )

    def load(self, k: Kernel, formula: Formula, row: Index, chunk: Chunk) -> Vec:
        values = [plane.load(row, chunk) for plane in self.planes]
        return evaluate(k, formula, values, [n.splat(k.lanes) for n in self.numbers], chunk.mask)
