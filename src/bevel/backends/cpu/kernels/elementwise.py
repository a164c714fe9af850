"""Chains of element-wise operators, each as one pass over memory."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from bevel.backends.cpu.kernels.copying import copy, laid_out
from bevel.backends.cpu.kernels.functions import COMPLAINT, FUNCTIONS, apply_step, declines_step
from bevel.backends.cpu.kernels.rounding import Rounding, without_rounding
from bevel.backends.cpu.kernels.walk import Plane, Walk
from bevel.backends.cpu.registry import emitter
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor, typical
from bevel.dims import Expr, maximum, minimum, product
from bevel.graph import Node
from bevel.jit.commands import Command
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Chunk
from bevel.jit.rounding import byte_rounder
from bevel.jit.target import Target
from bevel.jit.values import F32, Vec, at_least, at_most
from bevel.ops.fused import Formula, Step
from bevel.ops.traits import having

_NUMBER = Step("Number", (), F32)
POLYNOMIALS = frozenset({"Gelu", "Sigmoid", "Tanh", "Exp", "Erf"})
# The copies of a longer formula would take too long to compile.
_MOST_INTERLEAVED_CYCLES = 24
_SHORT_ROW_VECTORS, _LONG_ROW = 8, 2048


class Recipe(NamedTuple):
    """A formula whose float constants are passed at run time, so that layers share its kernel."""

    formula: Formula
    numbers: tuple[float, ...]

    @staticmethod
    def of(formula: Formula) -> "Recipe":
        steps, numbers = [], []
        for step in formula.steps:
            if step.op == "Constant" and step.dtype == F32:
                numbers.append(float(dict(step.attributes)["value"]))
                step = _NUMBER
            steps.append(step)
        return Recipe(Formula(tuple(steps)), tuple(numbers))

    @property
    def cycles(self) -> int:
        """For one vector."""
        return 2 + sum(FUNCTIONS[s.op].cycles for s in self.formula.steps if s.op in FUNCTIONS)


@emitter(*having("elementwise"), check=declines_step)
def _unfused(s: Schedule, *_: Tensor | None, node: Node) -> Tensor:
    raise AssertionError(f"fusion has left {node} outside a chain")


@emitter("bevel.Elementwise")
def elementwise(s: Schedule, *operands: Tensor, formula: Formula, node: Node) -> Tensor:
    spread = [operand.broadcast_to(node.output.shape) for operand in operands]
    result = s.result(node.output, leading_order(spread))
    compute(s, formula, spread, result)
    return result


def leading_order(tensors: Sequence[Tensor]) -> tuple[int, ...] | None:
    """The order of the tensor with most to read. Among equals, one that a kernel has chosen."""

    def weight(x: Tensor) -> tuple[int, bool, bool]:
        read = product(n for n, stride in zip(x.shape, x.strides, strict=True) if stride != 0)
        return typical(read), not x.storage.steady, x.order != tuple(range(x.rank))

    return max(tensors, key=weight).order if tensors else None


def compute(s: Schedule, formula: Formula, operands: Sequence[Tensor], result: Tensor) -> None:
    """`result` may be one of the operands."""
    walk = Walk.over([result, *(x.broadcast_to(result.shape) for x in operands)], result.order)
    if walk.planes[0].step is not None:
        dense = s.allocate(result.dtype, result.shape)
        compute(s, formula, operands, dense)
        copy(s, dense, result)
        return
    recipe, long = Recipe.of(formula), _with_long_rows(s, walk)
    walk, unrounded, rounding = long or walk, formula, None
    is_strided = any(isinstance(x.step, int | Expr) for x in walk.planes)
    if recipe.cycles <= _MOST_INTERLEAVED_CYCLES and not is_strided:
        unrounded, rounding = without_rounding(formula, len(operands))
    s.launch(
        _elementwise,
        walk,
        recipe.numbers,
        rounding,
        items=walk.items,
        cost=walk.block_size * recipe.cycles // s.target.lanes,
        complaint=COMPLAINT,
        formula=recipe.formula,
        unrounded=Recipe.of(unrounded).formula,
        is_joined=long is not None,
    )


def _with_long_rows(s: Schedule, walk: Walk) -> Walk | None:
    """Many short rows as a few long ones, with each operand that has one row for all repeated."""
    rows, columns = walk.rows, walk.columns
    if not isinstance(columns, int) or not 0 < columns <= _SHORT_ROW_VECTORS * s.target.lanes:
        return None
    height = maximum(minimum(rows, _LONG_ROW // columns), 1)
    planes, outer, repeated = list(walk.planes), list(walk.outer_strides), {}
    for index, (plane, strides) in enumerate(zip(planes, outer, strict=True)):
        if plane[1:] in ((columns, None), (0, ())):
            continue
        sizes = [1 if step == 0 else n for n, step in zip(walk.outer_sizes, strides, strict=True)]
        is_small = 8 * typical(product(sizes) * height) <= typical(product(walk.outer_sizes) * rows)
        if plane[1:] != (0, None) or not is_small:
            return None
        repeated[index] = plane.first.view((*sizes, height, columns), (*strides, 0, 1))
    for index, view in repeated.items():
        x = laid_out(s, view).broadcast_to((*walk.outer_sizes, height, columns))
        planes[index], outer[index] = Plane(x, 0), x.strides[:-2]
    walk = walk._replace(planes=tuple(planes), outer_strides=tuple(outer), block_rows=height)
    return walk if repeated else None


def _elementwise(
    k: Command,
    walk: Walk,
    numbers: Sequence[Vec],
    rounding: Rounding | None,
    *,
    formula: Formula,
    unrounded: Formula,
    is_joined: bool,
) -> None:
    """With `is_joined`, a block is one long row."""
    for (result, *operands), rows, columns in walk.blocks(k):
        if is_joined:
            rows, columns = k.constant(1), rows * columns
        if rounding is not None:
            lanes, rounded = 4 * k.lanes, byte_rounder(*rounding, result.first.dtype)
            for row in k.range(rows):
                for chunk in k.chunks(columns & -lanes, lanes, whole=True):
                    values = [operand.load(row, chunk) for operand in operands]
                    floats = evaluate(k, unrounded, values, [n.splat(lanes) for n in numbers], None)
                    chunk.store(result.row(row), rounded(floats))
            result, *operands = (x.at(0, columns & -lanes) for x in (result, *operands))
            columns &= lanes - 1
        map_plane(k, result, operands, numbers, rows, columns, formula=formula)


def map_plane(
    k: Kernel,
    result: Plane,
    operands: Sequence[Plane],
    numbers: Sequence[Vec],
    rows: Vec,
    columns: Vec,
    *,
    formula: Formula,
) -> None:
    is_plain = all(x.first.dtype == F32 and not isinstance(x.step, Vec) for x in operands)
    together = vectors_together(k.target) if is_plain and _is_long_chain(formula) else 1
    if _is_of_bytes(formula, operands):
        together = 4
    for row in k.range(rows):
        for chunk in _chunks(k, columns, together):
            values = [operand.load(row, chunk) for operand in operands]
            spread = [number.splat(chunk.lanes) for number in numbers]
            chunk.store(result.row(row), evaluate(k, formula, values, spread, chunk.mask))


def vectors_together(target: Target) -> int:
    """Each step of a polynomial waits for the one before, so several vectors take turns."""
    return 4 if target.registers >= 32 else 3


def _is_long_chain(formula: Formula) -> bool:
    has_polynomial = any(step.op in POLYNOMIALS for step in formula.steps)
    is_short = Recipe(formula, ()).cycles <= _MOST_INTERLEAVED_CYCLES
    return has_polynomial and is_short and all(step.dtype == F32 for step in formula.steps)


def _is_of_bytes(formula: Formula, operands: Sequence[Plane]) -> bool:
    """Whether a register holds four times as many elements as usual at every step."""
    is_quick = all(
        step.op not in FUNCTIONS or FUNCTIONS[step.op].cycles == 1 for step in formula.steps
    )
    widths = {part.dtype.itemsize for part in (*formula.steps, *(x.first for x in operands))}
    return is_quick and widths == {1} and not any(isinstance(x.step, Vec) for x in operands)


def _chunks(k: Kernel, count: Vec, together: int) -> Iterator[Chunk]:
    if together == 1:
        yield from k.chunks(count)
        return
    wide = together * k.lanes
    done = count // wide * wide
    for start in k.range(0, done, wide):
        yield Chunk(start, wide)
    for chunk in k.chunks(count - done):
        yield replace(chunk, start=chunk.start + done)


def evaluate(
    k: Kernel, formula: Formula, operands: Sequence[Vec], numbers: Sequence[Vec], live: Vec | None
) -> Vec:
    """A recipe's formula on one vector of each operand and number."""
    values, given = list(operands), iter(numbers)
    lanes = max([k.lanes, *(x.lanes for x in operands)])
    for step in formula.steps:
        attributes = dict(step.attributes)
        if step == _NUMBER:
            values.append(next(given))
        elif step.op == "Constant":
            values.append(k.constant(attributes["value"], step.dtype, lanes))
        elif step.op == "Clip" and _only_becomes_integer(formula, len(values)):
            x, low, high = (values[index] for index in step.args)
            values.append(at_most(at_least(low, x), high))
        else:
            args = [values[index] for index in step.args]
            values.append(apply_step(k, step.op, args, step.dtype, attributes, live))
    return values[-1]


def _only_becomes_integer(formula: Formula, index: int) -> bool:
    """No integer is NaN, so a Clip may then make that its lower limit, as ONNX Runtime does."""
    readers = [step for step in formula.steps if index in step.args]
    return bool(readers) and all(step.op == "Cast" and step.dtype.kind in "iu" for step in readers)
