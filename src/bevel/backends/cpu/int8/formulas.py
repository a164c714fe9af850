"""The steps of an epilogue that integer kernels do in their own way."""

from bevel.backends.cpu.kernels.elementwise import POLYNOMIALS
from bevel.jit.values import I32
from bevel.ops.fused import Formula, Step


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
