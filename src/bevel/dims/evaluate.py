"""Giving symbols values: one expression at a time, or many at once through generated Python."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from bevel.dims import integer
from bevel.dims.expr import Dim, Expr, post_order, product, remembered
from bevel.dims.real import STEPS, real
from bevel.lazy import lazy

Sizes: TypeAlias = Mapping[str, Any]
"""The value of each symbol: an int, or a float for a real symbol."""

_BUILDERS: dict[str, Callable[..., Dim]] = {
    "floordiv": integer.floor_div,
    "truncdiv": integer.trunc_div,
    "mod": integer.modulo,
    "min": integer.minimum,
    "max": integer.maximum,
    "nonnegative": lambda x: integer.less_equal(0, x),
    "zero": lambda x: integer.equal(x, 0),
    "where": integer.where,
    "product": lambda a, b: a * b,
    "broadcast": integer.broadcast,
}
_TEMPLATES = {
    "floordiv": "{0} // ({1} or 1)",
    "truncdiv": "truncdiv({0}, {1} or 1)",
    "mod": "{0} % ({1} or 1)",
    "min": "{0} if {0} < {1} else {1}",
    "max": "{0} if {0} > {1} else {1}",
    "nonnegative": "1 if {0} >= 0 else 0",
    "zero": "0 if {0} else 1",
    "where": "{1} if {0} else {2}",
    "product": "{0} * {1}",
}


def substitute(x: Any, values: Mapping[Any, Any]) -> Any:
    """Replaces symbols (keyed by name) and whole subexpressions, and simplifies what is left."""
    if not isinstance(x, Expr) or not values:
        return x
    if x.op == "symbol":
        return values.get(x, values.get(x.args[0], x))
    done: dict[Expr, Any] = {}
    for expr, parts in _parts_first(x):
        if expr in values:
            done[expr] = values[expr]
        elif expr.op == "symbol":
            done[expr] = values.get(expr.args[0], expr)
        elif all(done[part] == part for part in parts):
            done[expr] = expr
        elif expr.op == "sum":
            done[expr] = sum(c * product(done[atom] for atom in m) for m, c in expr.args)
        else:
            args = [done[arg] if isinstance(arg, Expr) else arg for arg in expr.args]
            if expr.op in STEPS:
                done[expr] = real(expr.op.removeprefix("real."), *args)
            else:
                if expr.op in ("floordiv", "truncdiv", "mod") and args[1] == 0:
                    args[1] = 1
                done[expr] = _BUILDERS[expr.op](*args)
    return done[x]


@remembered
def _parts_first(root: Expr) -> list[tuple[Expr, tuple[Expr, ...]]]:
    return [(expr, tuple(expr.parts())) for expr in post_order([root])]


class Evaluator:
    """Evaluates a fixed list of dims quickly, each shared part once.

    Evaluation never fails: a zero divisor counts as one, and whoever divides guards against it.
    A stored evaluator no longer has `dims`.
    """

    def __init__(self, dims: Iterable[Any]) -> None:
        self.dims = dims = list(dims)
        self._constants: list[Any] = []
        names: dict[Expr, str] = {}

        def spell(x: Any) -> str:
            if isinstance(x, Expr):
                return names[x]
            if isinstance(x, int):
                return f"({int(x)})"
            # Symbol names come from files, so they stay data and never become source.
            self._constants.append(x)
            return f"constants[{len(self._constants) - 1}]"

        lines = ["def evaluate(sizes):"]
        for expr in post_order(dims):
            if expr.op == "symbol":
                source = f"sizes[{spell(expr.args[0])}]"
            elif expr.op == "sum":
                source = " + ".join(
                    "*".join(map(spell, m if c == 1 and m else (c, *m))) for m, c in expr.args
                )
            elif expr.op == "broadcast":
                source = f"broadcast({', '.join(map(spell, expr.args))})"
            elif expr.op in STEPS:
                source = f"steps[{expr.op!r}]({', '.join(map(spell, expr.args))})"
            else:
                source = _TEMPLATES[expr.op].format(*map(spell, expr.args))
            names[expr] = f"t{len(names)}"
            lines.append(f"    {names[expr]} = {source}")
        lines.append(f"    return [{', '.join(map(spell, dims))}]")
        self._source = "\n".join(lines)

    @lazy
    def _function(self) -> Callable[[Sizes], list[Any]]:
        scope: dict[str, Any] = {
            "constants": self._constants,
            "steps": STEPS,
            "truncdiv": integer.trunc_div,
            "broadcast": integer.broadcast,
        }
        exec(self._source, scope)
        function: Callable[[Sizes], list[Any]] = scope["evaluate"]
        return function

    def __call__(self, sizes: Sizes) -> list[Any]:
        return self._function(sizes)

    def __getstate__(self) -> dict[str, Any]:
        return {"_constants": self._constants, "_source": self._source}
