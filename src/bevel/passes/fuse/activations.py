"""GELU and HardSwish, found by what the arithmetic around Erf, Tanh or Clip works out to.

Exporters order and group the factors in many ways. Multiplied out they are all one polynomial, so
that is what is compared.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from bevel.graph import Node, Value, present
from bevel.passes.rewrite import Match, Op, rewrite, scalar

Polynomial: TypeAlias = dict[tuple[int, int], float]
"""The coefficient of each `x**i * t**j`, where t is the curve's result."""

_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
_DEEPEST = 5
# Exporters round the constants: some write 1.4142 or 0.79788. That moves no result by 1e-5.
_TOLERANCE = 2e-5
_ROOT = math.sqrt(2 / math.pi)


def _ancestors(value: Value, depth: int = _DEEPEST) -> Iterator[Value]:
    """`value`, and what it is made of by arithmetic alone."""
    yield value
    node = value.producer
    if depth and node is not None and node.op in _ARITHMETIC:
        for operand in dict.fromkeys(present(node.inputs)):
            yield from _ancestors(operand, depth - 1)


def _multiplied_out(value: Value, x: Value, t: Value, depth: int = _DEEPEST) -> Polynomial | None:
    if value in (x, t):
        return {(int(value is x), int(value is t)): 1.0}
    if (number := scalar(value)) is not None:
        return {(0, 0): number}
    node = value.producer
    if not depth or node is None or node.op not in _ARITHMETIC:
        return None
    a, b = (_multiplied_out(operand, x, t, depth - 1) for operand in present(node.inputs))
    if a is None or b is None:
        return None
    if node.op in ("Add", "Sub"):
        sign = 1 if node.op == "Add" else -1
        return {term: a.get(term, 0) + sign * b.get(term, 0) for term in a | b}
    if node.op == "Div":
        is_number = list(b) == [(0, 0)] and b[0, 0]
        return {term: c / b[0, 0] for term, c in a.items()} if is_number else None
    result: Polynomial = defaultdict(float)
    for (i, j), c in a.items():
        for (k, m), d in b.items():
            result[i + k, j + m] += c * d
    return result


def _is(actual: Polynomial | None, wanted: Polynomial, tolerance: float) -> bool:
    return actual is not None and all(
        math.isclose(actual.get(term, 0), wanted.get(term, 0), rel_tol=tolerance)
        for term in actual | wanted
    )


def _argument(result: Value, curve: Node, inside: Polynomial, outside: Polynomial) -> Value | None:
    """The x for which `result` is `outside(x, t)`, with `t = curve(inside(x))`."""
    argument, t = present(curve.inputs)[0], curve.output
    if t.is_output or t.sole_reader is None or t.dtype.kind != "f":
        return None
    # Rounded constants would show in float64.
    tolerances = (1e-14, 1e-14) if t.dtype.itemsize > 4 else (_TOLERANCE, 1e-6)
    for x in _ancestors(argument):
        if (
            x.shape == result.shape
            and _is(_multiplied_out(argument, x, t), inside, tolerances[0])
            and _is(_multiplied_out(result, x, t), outside, tolerances[1])
        ):
            return x
    return None


def _curves(match: Match, ops: Sequence[str]) -> Iterator[Node]:
    producers = dict.fromkeys(value.producer for value in _ancestors(match.node.output, 3))
    return (node for node in producers if node is not None and node.op in ops)


@rewrite(Op(_ARITHMETIC))
def gelu(match: Match) -> Value | str:
    forms: dict[str, tuple[str, Polynomial]] = {
        "Erf": ("none", {(1, 0): math.sqrt(0.5)}),
        "Tanh": ("tanh", {(1, 0): _ROOT, (3, 0): _ROOT * 0.044715}),
    }
    for curve in _curves(match, list(forms)):
        approximate, inside = forms[curve.op]
        if x := _argument(match.node.output, curve, inside, {(1, 0): 0.5, (1, 1): 0.5}):
            return match.add("Gelu", x, approximate=approximate)
    return "the arithmetic is not GELU's"


@rewrite(Op(["Mul", "Div"]))
def hard_swish(match: Match) -> Value | str:
    for clip in _curves(match, ["Clip"]):
        x = _argument(match.node.output, clip, {(1, 0): 1, (0, 0): 3}, {(1, 1): 1 / 6})
        if x is not None and (scalar(clip.input(1)), scalar(clip.input(2))) == (0, 6):
            return match.add("HardSwish", x)
    return "the arithmetic is not HardSwish's"


ACTIVATIONS = (gelu, hard_swish)
