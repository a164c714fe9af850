"""The element-wise work that follows a product, done while its result is still in cache.

A bias, one addend and a clamp are applied in registers, by code that all layers share. What is
left of the formula then passes over each finished block.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from bevel.backends.cpu.kernels.copying import with_unit_axis
from bevel.backends.cpu.kernels.elementwise import Recipe, map_plane
from bevel.backends.cpu.kernels.walk import Plane
from bevel.backends.cpu.products.tile import Finish
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor
from bevel.dims import Dim
from bevel.graph import Node, present
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Index, Pointer
from bevel.jit.values import F32, Vec, select
from bevel.ops.fused import Formula, Step


@dataclass(frozen=True)
class Epilogue:
    """All tensors have one shape. The formula reads `sums` and then `operands`, into `result`."""

    sums: Tensor
    result: Tensor
    bias: Tensor | None = None
    addend: Tensor | None = None
    limits: tuple[float, float] = (-math.inf, math.inf)
    formula: Formula | None = None
    operands: tuple[Tensor, ...] = ()

    @staticmethod
    def of(
        s: Schedule,
        node: Node,
        chain: Node | None,
        order: Sequence[int],
        bias: Tensor | None = None,
        *,
        gaps: bool = False,
    ) -> Epilogue:
        """Places a node's result in `order`, whose last axis is the product's columns."""
        shape, axis = node.output.shape, order[-1]
        result = s.result((chain or node).output, order, gaps=gaps)
        sums = result if result.dtype == F32 else s.allocate(F32, shape, order)

        def spread(x: Tensor) -> Tensor:
            x = x.broadcast_to((1,) * (len(shape) - x.rank) + x.shape)
            return (x if x.strides[axis] == 0 else with_unit_axis(s, x, axis)).broadcast_to(shape)

        epilogue = Epilogue(
            sums, result, bias and spread(with_unit_axis(s, bias, axis - len(shape)))
        )
        if chain is None:
            return epilogue
        inputs = present(chain.inputs)
        operands = [None if value is node.output else spread(s.tensor(value)) for value in inputs]
        return absorb(epilogue, chain.attributes["formula"], operands, axis)

    @property
    def tensors(self) -> list[Tensor]:
        extra = (self.bias, self.addend, *self.operands)
        return [self.sums, self.result, *(x for x in extra if x is not None)]

    @property
    def cycles(self) -> int:
        """For one vector."""
        return 2 + (Recipe(self.formula, ()).cycles if self.formula else 0)

    def viewed(self, view: Callable[[Tensor], Tensor]) -> Epilogue:
        return replace(
            self,
            sums=view(self.sums),
            result=view(self.result),
            bias=self.bias and view(self.bias),
            addend=self.addend and view(self.addend),
            operands=tuple(map(view, self.operands)),
        )

    def argument(self) -> tuple[Outputs, Formula | None]:
        """For tensors viewed as [..., rows, columns]: a kernel's argument, and its static part."""
        recipe = self.formula and Recipe.of(self.formula)
        outputs = Outputs(
            Stack.of(self.sums),
            Stack.of(self.bias) if self.bias else None,
            Stack.of(self.addend) if self.addend else None,
            self.limits,
            tuple(map(Stack.of, (self.result, *self.operands))) if recipe else (),
            recipe.numbers if recipe else (),
        )
        return outputs, recipe.formula if recipe else None


class Stack(NamedTuple):
    """Planes, and the strides of the axes that lead to one of them."""

    plane: Plane
    strides: tuple[Any, ...]

    @staticmethod
    def of(x: Tensor) -> Stack:
        step: Dim = 1 if x.is_unit(-1) else x.strides[-1]
        return Stack(Plane.of(x, x.strides[-2], step), x.strides[:-2])

    def at(self, k: Kernel, position: Sequence[Index], row: Index, column: Index) -> Plane:
        first: Pointer = self.plane.first + k.dot(position, self.strides)
        return self.plane._replace(first=first).at(row, column)


class Outputs(NamedTuple):
    """An epilogue inside a kernel. `place` is the outer position, the row and the column."""

    sums: Stack
    bias: Stack | None
    addend: Stack | None
    limits: tuple[Any, Any]
    others: tuple[Stack, ...]
    numbers: tuple[Any, ...]

    def finish(self, k: Kernel, *place: Any) -> Finish:
        plain = Finish.plain(k)
        bias = self.bias.at(k, *place).first if self.bias else plain.bias
        return Finish(
            bias, self.addend.at(k, *place) if self.addend else plain.addend, *self.limits
        )

    def complete(
        self,
        k: Kernel,
        formula: Formula | None,
        rows: Vec,
        columns: Vec,
        *place: Any,
        step: Index = 1,
    ) -> None:
        """Applies the formula to a block of sums, whose rows are `step` apart."""
        if formula is None:
            return
        planes = [stack.at(k, *place) for stack in (self.others[0], self.sums, *self.others[1:])]
        result, *operands = (plane._replace(stride=plane.stride * step) for plane in planes)
        block = (result, operands, self.numbers, rows, columns)
        # Kernels share one copy of a formula, unless it can fail: only a command can say so.
        if any(each.dtype.kind in "iu" and each.op in ("Div", "Mod") for each in formula.steps):
            _apply(k, *block, formula=formula)
        else:
            k.call(_apply, *block, formula=formula)


def _apply(
    k: Kernel,
    result: Plane,
    operands: Sequence[Plane],
    numbers: Sequence[Vec],
    rows: Vec,
    columns: Vec,
    *,
    formula: Formula,
) -> None:
    # Rows that follow each other without a gap are one long row, which has one tail.
    joined = result.stride == columns
    for plane in operands:
        joined &= plane.stride == columns * plane.column_step
    height, width = select(joined, 1, rows), select(joined, rows * columns, columns)
    map_plane(k, result, operands, numbers, height, width, formula=formula)


def followed_by(s: Schedule, node: Node, result: Tensor, chain: Node | None) -> Tensor:
    """Computes an epilogue in a pass of its own."""
    s.bind(node.output, result)
    return result if chain is None else s.emit(chain)[0]


def absorb(
    epilogue: Epilogue, formula: Formula, operands: list[Tensor | None], axis: int
) -> Epilogue:
    """Moves a formula's first steps into the registers. None stands for the product."""
    steps = dict(enumerate(formula.steps, len(operands)))
    current, last = operands.index(None), max(steps)
    while current != last:
        readers = [index for index, step in steps.items() for arg in step.args if arg == current]
        step = steps[readers[0]]
        grown = _with_step(epilogue, step, current, operands, steps, axis)
        if len(readers) > 1 or grown is None:
            break
        epilogue, current = grown, readers[0]
        del steps[current]
    if current == last:
        return epilogue
    needed = {last}
    for index in reversed(steps):
        needed.update(steps[index].args if index in needed else ())
    kept = [index for index in sorted(needed) if index != current]
    places = {old: new for new, old in enumerate([current, *kept])}
    rest = [steps[index] for index in kept if index in steps]
    return replace(
        epilogue,
        formula=Formula(
            tuple(s._replace(args=tuple(map(places.__getitem__, s.args))) for s in rest)
        ),
        operands=tuple(x for index in kept if index < len(operands) and (x := operands[index])),
    )


def _with_step(
    epilogue: Epilogue,
    step: Step,
    current: int,
    operands: list[Tensor | None],
    steps: dict[int, Step],
    axis: int,
) -> Epilogue | None:
    if epilogue.limits != Epilogue.limits:
        return None
    others = [arg for arg in step.args if arg != current]
    if step.op == "Relu":
        return replace(epilogue, limits=(0.0, math.inf))
    if step.op == "Clip" and step.args[0] == current:
        bounds = [steps.get(arg) for arg in others]
        numbers = [float(dict(b.attributes)["value"]) for b in bounds if b and b.op == "Constant"]
        return replace(epilogue, limits=(numbers[0], numbers[1])) if len(numbers) == 2 else None
    x = operands[others[0]] if step.op == "Add" and others and others[0] < len(operands) else None
    if x is None or not x.is_unit(axis):
        return None
    per_column = all(stride == 0 for a, stride in enumerate(x.strides) if a != axis)
    if per_column and epilogue.bias is None:
        return replace(epilogue, bias=x)
    return replace(epilogue, addend=x) if epilogue.addend is None else None
