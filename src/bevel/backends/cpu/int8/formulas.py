"""The steps of an epilogue that integer kernels do in their own way: the bias, and the rounding."""

from typing import Any, NamedTuple

import numpy as np

from bevel.backends.cpu.kernels.elementwise import POLYNOMIALS
from bevel.jit.values import F32, I8, I32, U8
from bevel.ops.fused import Formula, Step


class Rounding(NamedTuple):
    """What `rounded_bytes` takes."""

    zero: Any
    low: Any
    high: Any


def has_polynomial(formula: Formula) -> bool:
    """Whether a recipe's formula has one, and no constant that is as wide as one vector."""
    ops = {step.op for step in formula.steps}
    return "Constant" not in ops and not ops.isdisjoint(POLYNOMIALS)


def without_addend(formula: Formula, sums: int, operands: int) -> tuple[Formula, int] | None:
    """If the sums are only added to another operand: the formula after that, and the operand."""
    readers = [step for step in formula.steps if sums in step.args]
    if len(readers) != 1 or readers[0].op != "Add":
        return None
    other, unchanged = sum(readers[0].args) - sums, Step("Cast", (sums,), I32)
    rest = Formula(tuple(unchanged if x is readers[0] else x for x in formula.steps))
    return (rest, other) if other < operands else None


def without_rounding(formula: Formula, operands: int) -> tuple[Formula, Rounding | None]:
    """Takes off the end of a QuantizeLinear that has one zero point, if the formula has that."""
    steps = dict(enumerate(formula.steps, operands))

    def made_by(index: int, op: str) -> Step | None:
        step = steps.get(index)
        return step if step and step.op == op and step.dtype == F32 else None

    def number(index: int) -> float:
        step = made_by(index, "Constant")
        return float(dict(step.attributes)["value"]) if step else np.nan

    last = formula.steps[-1]
    clip = made_by(last.args[0], "Clip") if last.op == "Cast" and last.dtype in (U8, I8) else None
    if clip is None:
        return formula, None
    place, zero = clip.args[0], 0.0
    if shift := made_by(place, "Add"):
        place, zero = shift.args[0], number(shift.args[1])
    rounding, rounded = Rounding(zero, *map(number, clip.args[1:])), made_by(place, "Round")
    held = range(np.iinfo(last.dtype).min, np.iinfo(last.dtype).max + 1)
    if rounded is None or rounding.low > rounding.high or any(x not in held for x in rounding):
        return formula, None
    return Formula((*formula.steps[: place - operands], Step("Cast", rounded.args, F32))), rounding
