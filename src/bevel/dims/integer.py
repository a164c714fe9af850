"""Division, extremes and conditions on dims. A condition is a dim that is 0 or 1."""

from __future__ import annotations

import math
from collections import Counter

from bevel.dims.expr import Dim, Expr, Terms, bounds, from_terms, product, remembered, terms


@remembered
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


@remembered
def floor_div(a: Dim, b: Dim) -> Dim:
    if isinstance(b, Expr):
        exact = exact_quotient(a, b)
        return _quotient("floordiv", a, b) if exact is None else exact
    if not isinstance(a, Expr):
        return a // b
    if b == 0:
        raise ZeroDivisionError(f"{a} // 0")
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


@remembered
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


@remembered
def minimum(a: Dim, b: Dim) -> Dim:
    if _at_most(a, b):
        return a
    if _at_most(b, a):
        return b
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    return Expr("min", _unordered(a, b), (min(a_low, b_low), min(a_high, b_high)))


@remembered
def maximum(a: Dim, b: Dim) -> Dim:
    if _at_most(a, b):
        return b
    if _at_most(b, a):
        return a
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    return Expr("max", _unordered(a, b), (max(a_low, b_low), max(a_high, b_high)))


@remembered
def less_equal(a: Dim, b: Dim) -> Dim:
    if _at_most(a, b):
        return 1
    if _at_most(b + 1, a):
        return 0
    # A bound on x // k is a bound on x, so a stack of strided layers asks one simple question.
    constant, factor, atom = linear(b - a)
    if atom is not None and atom.op == "floordiv" and isinstance(atom.args[1], int):
        x, k = atom.args
        if factor > 0:
            return less_equal(-(constant // factor) * k, x)
        return less(x, (constant // -factor + 1) * k)
    return Expr("nonnegative", (b - a,), (0, 1))


def less(a: Dim, b: Dim) -> Dim:
    return less_equal(a + 1, b)


@remembered
def equal(a: Dim, b: Dim) -> Dim:
    difference = a - b
    if not isinstance(difference, Expr):
        return int(difference == 0)
    if difference.low > 0 or difference.high < 0:
        return 0
    for x, number in ((a, b), (b, a)):
        if isinstance(x, Expr) and not isinstance(number, Expr):
            if bounds(x) == (0, 1):
                return x if number else 1 - x
            if x.op == "min" and bounds(x.args[1])[0] > number:
                return equal(x.args[0], number)
            if x.op == "max" and bounds(x.args[1])[1] < number:
                return equal(x.args[0], number)
    parts = terms(difference)
    coefficients = [c for m, c in parts.items() if m]
    common = math.gcd(*coefficients) * (1 if coefficients[0] > 0 else -1)
    if parts.get((), 0) % common:
        return 0
    return Expr("zero", (from_terms({m: c // common for m, c in parts.items()}),), (0, 1))


def not_equal(a: Dim, b: Dim) -> Dim:
    return 1 - equal(a, b)


def where(condition: Dim, a: Dim, b: Dim) -> Dim:
    if not isinstance(condition, Expr):
        return a if condition else b
    if a == b:
        return a
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    return Expr("where", (condition, a, b), (min(a_low, b_low), max(a_high, b_high)))


def broadcast(*sizes: Dim) -> Dim:
    """The size that is not 1, of sizes that are each 1 or equal to the rest."""
    parts: set[Expr] = set()
    for size in sizes:
        if isinstance(size, Expr):
            parts.update(size.args if size.op == "broadcast" else [size])
        elif size != 1:
            return size
    if len(parts) < 2:
        return parts.pop() if parts else 1
    ordered = tuple(sorted(parts, key=lambda x: x.digest))
    return Expr("broadcast", ordered, (min(x.low for x in parts), max(x.high for x in parts)))


@remembered
def fits(shape: tuple[Dim, ...], most: int) -> Dim:
    """Whether the product of the sizes is at most `most`. An empty tensor has strides too."""
    fixed = math.prod(max(size, 1) for size in shape if isinstance(size, int))
    varying = product(maximum(size, 1) for size in shape if isinstance(size, Expr))
    return less_equal(varying, most // fixed)


def linear(x: Dim) -> tuple[int, int, Expr | None]:
    """`x` as `constant + factor * atom`. The atom is None if it has no such form."""
    parts = terms(x)
    constant = parts.pop((), 0)
    if len(parts) == 1:
        [(monomial, factor)] = parts.items()
        if len(monomial) == 1:
            return constant, factor, monomial[0]
    return constant, 0, None


def _at_most(a: Dim, b: Dim) -> bool:
    """Whether a <= b is provable."""
    (a_low, a_high), (b_low, b_high) = bounds(a), bounds(b)
    if a_high <= b_low or a_low > b_high:
        return a_high <= b_low
    return _never_negative(b - a, 2)


def _never_negative(x: Dim, depth: int) -> bool:
    """Tries the bounds, then putting either argument for a maximum or a subtracted minimum."""
    if not isinstance(x, Expr) or x.low >= 0 or not depth:
        return bounds(x)[0] >= 0
    for monomial, c in terms(x).items():
        if len(monomial) == 1 and monomial[0].op == ("max" if c > 0 else "min"):
            rest = x - c * monomial[0]
            if any(_never_negative(rest + c * arg, depth - 1) for arg in monomial[0].args):
                return True
    return False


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
