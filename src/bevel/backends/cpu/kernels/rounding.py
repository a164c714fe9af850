"""The end of a formula that rounds floats to bytes, which is quicker on several vectors at once."""

from typing import Any, NamedTuple

import numpy as np

from bevel.jit.values import F32, I8, U8
from bevel.ops.fused import Formula, Step


class Rounding(NamedTuple):
    """What `byte_rounder` takes."""

    zero: Any
    low: Any
    high: Any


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
