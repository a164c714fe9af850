"""Division, extremes and conditions on dims. A condition is a dim that is 0 or 1."""

from __future__ import annotations

import math
from collections import Counter

from bevel.dims.expr import Dim, Expr, Terms, bounds, from_terms, terms


def exact_quotient(a: Dim, b: Dim) -> Dim | None:
    """`a / b` where b is a factor of a for all values of the symbols."""
    dividend, divisor = terms(a), terms(b)
    if not divisor:
        return None
    quotient: Terms = {}

    def leading(polynomial: Terms) -> tuple[Expr, ...]:
        return max(polynomial, key=lambda m: (len(m), [atom.digest for atom in reversed(m)]))

    head = leading(divisor)
    while dividend:
        top = leading(dividend)
        if Counter(head) - Counter(top) or dividend[top] % divisor[head]:
            return None
        factor = tuple((Counter(top) - Counter(head)).elements())
        quotient[factor] = dividend[top] // divisor[head]
        dividend = terms(from_terms(dividend) - from_terms({factor: quotient[factor]}) * b)
    return from_terms(quotient)


def floor_div(a: Dim, b: Dim) -> Dim:
    if isinstance(b, Expr):
        exact = exact_quotient(a, b)
        return _quotient("floordiv", a, b) if exact is None else exact
    if not isinstance(a, Expr) or b == 0:
        return a // b if not isinstance(a, Expr) else 1 // b
    if b < 0:
        return floor_div(-a, -b)
    split = {m: divmod(c, b) if not m or c % b == 0 else (0, c) for m, c in terms(a).items()}
    whole = from_terms({m: q for m, (q, _) in split.items()})
    rest = {m: r for m, (_, r) in split.items() if r}
    common = math.gcd(b, *(c for m, c in rest.items() if m))
    a, b = from_terms({m: c // common for m, c in rest.items()}), b // common
    if not isinstance(a, Expr):
        return whole + a // b
    # (x // p + c) // b is (x + c*p) // (p*b), which keeps a stack of strided layers flat.
    constant = terms(a).get((), 0)
    inner = a - constant
    if isinstance(inner, Expr) and inner.op == "floordiv" and isinstance(inner.args[1], int):
        x, p = inner.args
        return whole + floor_div(x + constant * p, p * b)
    return whole + _quotient("floordiv", a, b)


def ceil_div(a: Dim, b: Dim) -> Dim:
    """For a positive b."""
    return floor_div(a + b - 1, b)


def trunc_div(a: Dim, b: Dim) -> Dim:
    """Rounds towards zero, as ONNX's Div does."""
    if bounds(b)[0] >= 0:
        if bounds(a)[0] >= 0:
            return floor_div(a, b)
        if bounds(a)[1] <= 0:
            return -floor_div(-a, b)
    elif bounds(b)[1] < 0:
        return -trunc_div(a, -b)
    exact = exact_quotient(a, b)
    return _quotient("truncdiv", a, b) if exact is None else exact


def modulo(a: Dim, b: Dim) -> Dim:
    """Takes the sign of the divisor, as Python's `%` does."""
    if isinstance(b, Expr):
        if exact_quotient(a, b) is not None:
            return 0
        return Expr("mod", (a, b), (min(b.low + 1, 0), max(b.high - 1, 0)))
    a = from_terms({m: c % b if not m or c % b == 0 else c for m, c in terms(a).items()})
    if not isinstance(a, Expr):
        return a % b
    return a if a.low >= 0 and a.high < b else Expr("mod", (a, b), (min(b + 1, 0), max(b - 1, 0)))


def minimum(a: Dim, b: Dim) -> Dim:
    if _at_most(a, b):
        return a
    if _at_most(b, a):
        return b
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    return Expr("min", _unordered(a, b), (min(a_low, b_low), min(a_high, b_high)))


def maximum(a: Dim, b: Dim) -> Dim:
    if _at_most(a, b):
        return b
    if _at_most(b, a):
        return a
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    return Expr("max", _unordered(a, b), (max(a_low, b_low), max(a_high, b_high)))


def less_equal(a: Dim, b: Dim) -> Dim:
    if _at_most(a, b):
        return 1
    return 0 if _at_most(b + 1, a) else Expr("nonnegative", (b - a,), (0, 1))


def less(a: Dim, b: Dim) -> Dim:
    return less_equal(a + 1, b)


def equal(a: Dim, b: Dim) -> Dim:
    difference = a - b
    if not isinstance(difference, Expr):
        return int(difference == 0)
    if difference.low > 0 or difference.high < 0:
        return 0
    for condition, value in ((a, b), (b, a)):
        if bounds(condition) == (0, 1) and not isinstance(value, Expr):
            return condition if value else 1 - condition
    leading = next(c for m, c in terms(difference).items() if m)
    return Expr("zero", (difference if leading > 0 else -difference,), (0, 1))


def not_equal(a: Dim, b: Dim) -> Dim:
    return 1 - equal(a, b)


def where(condition: Dim, a: Dim, b: Dim) -> Dim:
    if not isinstance(condition, Expr):
        return a if condition else b
    if a == b:
        return a
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    return Expr("where", (condition, a, b), (min(a_low, b_low), max(a_high, b_high)))


def _at_most(a: Dim, b: Dim) -> bool:
    """Whether a <= b is provable."""
    if bounds(a)[1] <= bounds(b)[0] or bounds(b - a)[0] >= 0:
        return True
    if isinstance(a, Expr) and a.op == "min" and any(bounds(b - x)[0] >= 0 for x in a.args):
        return True
    return isinstance(b, Expr) and b.op == "max" and any(bounds(x - a)[0] >= 0 for x in b.args)


def _unordered(a: Dim, b: Dim) -> tuple[Dim, ...]:
    return tuple(sorted((a, b), key=lambda x: x.digest if isinstance(x, Expr) else b"\xff" * 17))


def _quotient(op: str, a: Dim, b: Dim) -> Dim:
    low, high = bounds(a)
    if op == "floordiv" and not isinstance(b, Expr):
        low, high = (x if abs(x) == math.inf else x // b for x in (low, high))
        if low == high:
            return int(low)
    elif bounds(b)[0] >= 0:
        low, high = min(low, 0), max(high, 0)
    else:
        low, high = -max(-low, high), max(-low, high)
    return Expr(op, (a, b), (low, high))
