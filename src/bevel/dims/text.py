"""Expressions as people read them."""

from __future__ import annotations

from bevel.dims.expr import Expr, post_order
from bevel.errors import printable

_INFIX = {"floordiv": "//", "mod": "%", "product": "*"}
_LONGEST = 200


def show(root: Expr) -> str:
    texts: dict[Expr, str] = {}

    def plain(x: object) -> str:
        return texts[x] if isinstance(x, Expr) else str(x)

    def operand(x: object) -> str:
        loose = isinstance(x, Expr) and (x.op == "sum" or x.op in _INFIX)
        return f"({plain(x)})" if loose else plain(x)

    def term(monomial: tuple[Expr, ...], coefficient: int) -> str:
        factors = [plain(monomial[0])] if len(monomial) == coefficient == 1 else None
        factors = factors or sorted(map(operand, monomial))
        if abs(coefficient) != 1 or not factors:
            factors.insert(0, str(abs(coefficient)))
        return ("-" if coefficient < 0 else "+") + "*".join(factors)

    for expr in post_order([root]):
        if expr.op == "symbol":
            text = printable(expr.args[0])
        elif expr.op == "sum":
            ordered = sorted((not m, c < 0, term(m, c)) for m, c in expr.args)
            text = "".join(part for *_, part in ordered).removeprefix("+")
        elif expr.op in _INFIX:
            text = _INFIX[expr.op].join(map(operand, expr.args))
        else:
            text = f"{expr.op.removeprefix('real.')}({', '.join(map(plain, expr.args))})"
        texts[expr] = text if len(text) <= _LONGEST or expr.op == "symbol" else "…"
    return texts[root]
