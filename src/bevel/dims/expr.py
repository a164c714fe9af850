"""Integer expressions over symbols, kept as polynomials so that equal sums compare equal."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from hashlib import blake2b
from typing import Any, TypeAlias, TypeVar, cast

INT64_MAX = (1 << 63) - 1
INT64_MIN = -(1 << 63)

Dim: TypeAlias = "int | Expr"
Bounds: TypeAlias = tuple[float, float]
Monomial: TypeAlias = "tuple[Expr, ...]"
Terms: TypeAlias = "dict[Monomial, int]"

# Multiplying sums out grows exponentially under repeated squaring; past this they stay factors.
# A longer sum becomes one factor too, or the running totals of n lengths would have n * n terms.
_MOST_TERMS = 64
_MOST_FACTORS = 16

F = TypeVar("F", bound=Callable[..., Any])


def remembered(function: F) -> F:
    """Every layer of a model asks the same few questions of the same few dims."""
    return cast(F, lru_cache(maxsize=2048, typed=True)(function))


class Expr:
    """An immutable expression. `==` compares structure; `dims.equal` builds a condition.

    `op` is "sum", whose `args` are (monomial, coefficient) pairs, or names an atom: "symbol",
    "product", or an operation of `dims.integer` or `dims.real`. `low` and `high` bound the value.
    """

    __slots__ = ("_symbols", "args", "digest", "high", "low", "op")

    def __init__(self, op: str, args: tuple[Any, ...], bounds: Bounds) -> None:
        self.op = op
        self.args = args
        self.low, self.high = bounds
        self.digest: bytes = blake2b(repr((op, _keys(args))).encode(), digest_size=16).digest()
        self._symbols = frozenset[str](args[:1]) if op == "symbol" else None

    @property
    def symbols(self) -> frozenset[str]:
        """Found on demand, since most expressions are only steps towards others."""
        if self._symbols is None:
            found: set[str] = set()
            stack, seen = [self], set()
            while stack:
                expr = stack.pop()
                if expr._symbols is not None:
                    found |= expr._symbols
                elif expr not in seen:
                    seen.add(expr)
                    stack += expr.parts()
            self._symbols = frozenset(found)
        return self._symbols

    def parts(self) -> Iterator[Expr]:
        """The expressions that this one is directly made of."""
        if self.op == "sum":
            return (atom for monomial, _ in self.args for atom in monomial)
        return (arg for arg in self.args if isinstance(arg, Expr))

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.op, self.args, self.low, self.high, self.digest, self._symbols)

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.digest == other.digest

    def __bool__(self) -> bool:
        raise TypeError(f"{self} has no truth value before its symbols are bound")

    @remembered
    def __add__(self, other: Dim) -> Dim:
        total = terms(self)
        for monomial, coefficient in terms(other).items():
            total[monomial] = total.get(monomial, 0) + coefficient
        result = from_terms(total)
        if isinstance(result, Expr) and result.op == "sum" and len(result.args) > _MOST_TERMS:
            return Expr("product", (result, 1), bounds(result))
        return result

    @remembered
    def __mul__(self, other: Dim) -> Dim:
        left, right = terms(self), terms(other)
        if isinstance(other, Expr) and (
            len(left) * len(right) > _MOST_TERMS
            or max(map(len, left)) + max(map(len, right)) > _MOST_FACTORS
        ):
            pair = _ordered((self, other))
            return Expr("product", pair, _monomial_bounds(pair, 1))
        total: Terms = {}
        for a, x in left.items():
            for b, y in right.items():
                monomial = _ordered(a + b)
                total[monomial] = total.get(monomial, 0) + x * y
        return from_terms(total)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return integer.floor_div(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return integer.floor_div(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return integer.modulo(self, other)

    def __rmod__(self, other: Dim) -> Dim:
        return integer.modulo(other, self)

    def __repr__(self) -> str:
        return text.show(self)


def _unpickled(*fields: Any) -> Expr:
    expr = object.__new__(Expr)
    expr.op, expr.args, expr.low, expr.high, expr.digest, expr._symbols = fields
    return expr


def symbol(name: str, low: float = 0, high: float = INT64_MAX) -> Expr:
    """A named unknown. By default it is a size, and so not negative."""
    return Expr("symbol", (name, low, high), (low, high))


def bounds(x: Dim) -> Bounds:
    return (x.low, x.high) if isinstance(x, Expr) else (x, x)


def symbols_of(dims: Iterable[object]) -> frozenset[str]:
    return frozenset().union(*(dim.symbols for dim in dims if isinstance(dim, Expr)))


def product(dims: Iterable[Dim]) -> Dim:
    total: Dim = 1
    for dim in dims:
        total = total * dim
    return total


def terms(x: Dim) -> Terms:
    if not isinstance(x, Expr):
        return {(): int(x)} if x else {}
    return dict(x.args) if x.op == "sum" else {(x,): 1}


def from_terms(total: Mapping[Monomial, int]) -> Dim:
    pairs = [(monomial, c) for monomial, c in total.items() if c]
    if not pairs:
        return 0
    if len(pairs) == 1:
        monomial, coefficient = pairs[0]
        if not monomial:
            return coefficient
        if len(monomial) == 1 and coefficient == 1:
            return monomial[0]
    pairs.sort(key=lambda pair: [atom.digest for atom in pair[0]])
    lows, highs = zip(*(_monomial_bounds(*pair) for pair in pairs), strict=True)
    return Expr("sum", tuple(pairs), (sum(lows), sum(highs)))


def post_order(roots: Iterable[object]) -> Iterator[Expr]:
    """Every distinct subexpression once, parts first, without recursing."""
    seen: set[Expr] = set()
    stack = [(root, False) for root in roots if isinstance(root, Expr)][::-1]
    while stack:
        expr, ready = stack.pop()
        if ready:
            yield expr
        elif expr not in seen:
            seen.add(expr)
            stack.append((expr, True))
            stack.extend((part, False) for part in expr.parts())


def _ordered(atoms: Monomial) -> Monomial:
    return tuple(sorted(atoms, key=lambda atom: atom.digest))


def _keys(args: tuple[Any, ...]) -> list[Any]:
    return [
        arg.digest if isinstance(arg, Expr) else _keys(arg) if isinstance(arg, tuple) else arg
        for arg in args
    ]


def _monomial_bounds(monomial: Monomial, coefficient: int) -> Bounds:
    low: float = coefficient
    high: float = coefficient
    for atom in monomial:
        corners = [a * b if a and b else 0 for a in (low, high) for b in (atom.low, atom.high)]
        low, high = min(corners), max(corners)
        # Keeps bounds of long products small enough to mix with infinities.
        low = -math.inf if low < -(1 << 256) else min(low, 1 << 256)
        high = math.inf if high > 1 << 256 else max(high, -(1 << 256))
    return low, high


from bevel.dims import integer, text  # noqa: E402  (they build on Expr, and its operators on them)
