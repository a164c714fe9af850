"""Floating-point steps inside shape arithmetic, rounded exactly as the model's own types would.

A step is computed in float64, and a "float32" step rounds it. For +, -, *, / and square roots that
gives the very bits of float32 arithmetic. Python's operators are for integer expressions alone.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from bevel.dims.expr import INT64_MAX, INT64_MIN, Dim, Expr

Real: TypeAlias = "float | Expr"


def _quietly(function: Callable[..., Any]) -> Callable[..., float]:
    def step(*args: float) -> float:
        with np.errstate(all="ignore"):
            return float(function(*map(np.float64, args)))

    return step


def _rounding(dtype: Any) -> Callable[[float], float]:
    """An integer is rounded once, without passing through float64."""

    def step(x: float) -> float:
        with np.errstate(all="ignore"):
            return float(np.asarray(x if abs(x) <= INT64_MAX else float(x)).astype(dtype))

    return step


def _truncate(x: float) -> int:
    return int(x) if INT64_MIN <= x <= INT64_MAX else INT64_MIN


STEPS: dict[str, Callable[..., Any]] = {
    "real.float64": float,
    "real.float32": _rounding(np.float32),
    "real.float16": _rounding(np.float16),
    "real.add": _quietly(np.add),
    "real.sub": _quietly(np.subtract),
    "real.mul": _quietly(np.multiply),
    "real.div": _quietly(np.divide),
    "real.pow": _quietly(np.power),
    "real.min": _quietly(np.minimum),
    "real.max": _quietly(np.maximum),
    "real.abs": abs,
    "real.sqrt": _quietly(np.sqrt),
    "real.floor": _quietly(np.floor),
    "real.ceil": _quietly(np.ceil),
    "real.round": _quietly(np.rint),
    "real.trunc": _truncate,
    "real.less": lambda a, b: int(a < b),
    "real.equal": lambda a, b: int(a == b),
    "real.same": lambda a, b: int(a == b or (a != a and b != b)),
}
_INTEGER_BOUNDS = {
    "real.trunc": (INT64_MIN, INT64_MAX),
    **dict.fromkeys(["real.less", "real.equal", "real.same"], (0, 1)),
}


def real(step: str, *args: Real | Dim) -> Any:
    """Applies a step of `STEPS`, named without its prefix. "trunc" and comparisons give dims."""
    op = f"real.{step}"
    if not any(isinstance(arg, Expr) for arg in args):
        return STEPS[op](*args)
    if step.startswith("float") and isinstance(args[0], Expr) and args[0].op == op:
        return args[0]
    return Expr(op, args, _INTEGER_BOUNDS.get(op, (-math.inf, math.inf)))


def real_symbol(name: str) -> Expr:
    return Expr("symbol", (name, -math.inf, math.inf), (-math.inf, math.inf))
