"""What inference has taken to be true of the symbols, as guards that a feed must pass."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from bevel.dims import integer
from bevel.dims.evaluate import Sizes, substitute
from bevel.dims.expr import INT64_MAX, Dim, Expr, bounds, post_order, symbol
from bevel.dims.real import real
from bevel.errors import BevelError


class Undecided(Exception):
    """The answer depends on the feed, and guessing is not allowed or not possible."""


class Facts:
    """Answers the questions that shape rules ask about symbolic dims.

    What cannot be proved is answered from `hints`, the sizes of one real feed, or else with the
    usual answer. Either way the answer joins `guards`: types inferred under these facts hold for
    exactly the feeds that make every guard nonzero. With `exact`, nothing is assumed beyond what
    any valid feed satisfies, and other questions raise `Undecided`.
    """

    def __init__(
        self, hints: Sizes | None = None, *, choices: Sequence[bool] = (), exact: bool = False
    ) -> None:
        self.hints = dict(hints or {})
        self.exact = exact
        self.guards: dict[Expr, None] = {}
        self.choices = list(choices)
        self._chosen = 0
        # Shared among copies, so that two branches never give one name to different sizes.
        self._fresh = [0]
        self._equal: dict[Expr, Any] = {}
        self._narrowed: dict[Expr, Expr] = {}
        self._resolved: dict[Expr, Any] = {}

    def copy(self) -> Facts:
        twin = Facts(self.hints, choices=self.choices, exact=self.exact)
        twin.guards, twin._equal = dict(self.guards), dict(self._equal)
        twin._chosen, twin._fresh, twin._narrowed = self._chosen, self._fresh, dict(self._narrowed)
        return twin

    def resolve(self, dim: Any) -> Any:
        """The one spelling of a dim among those known to be equal."""
        if not isinstance(dim, Expr) or not self._equal:
            return dim
        if dim not in self._resolved:
            latest = dim
            for _ in range(len(self._equal)):
                latest, earlier = substitute(latest, self._equal), latest
                if latest is earlier or not isinstance(latest, Expr):
                    break
            self._resolved[dim] = latest
        return self._resolved[dim]

    def settle(self, condition: Dim) -> Dim:
        """A condition as 0 or 1 if what is known proves that, and otherwise resolved."""
        condition = self.resolve(condition)
        narrowed = substitute(condition, self._narrowed)
        return condition if isinstance(narrowed, Expr) else int(narrowed)

    def minimum(self, a: Dim, b: Dim) -> Dim:
        a, b = self.resolve(a), self.resolve(b)
        ordered = self._ordered(a, b)
        return integer.minimum(a, b) if ordered is None else ordered[0]

    def maximum(self, a: Dim, b: Dim) -> Dim:
        a, b = self.resolve(a), self.resolve(b)
        ordered = self._ordered(a, b)
        return integer.maximum(a, b) if ordered is None else ordered[1]

    def hint(self, dim: Any) -> Any:
        """The dim's value for the hinted feed, or None."""
        value = substitute(self.resolve(dim), self.hints)
        return None if isinstance(value, Expr) else value

    def decide(self, condition: Dim, *, usually: bool) -> bool:
        condition = self.settle(condition)
        if not isinstance(condition, Expr):
            return bool(condition)
        if self.exact:
            raise Undecided(condition)
        hinted = self.hint(condition)
        answer = usually if hinted is None else bool(hinted)
        self._assume(condition if answer else 1 - condition)
        return answer

    def choose(self, condition: Dim) -> bool:
        """Decides a branch. Without a hint it follows `choices`, and extends them with True."""
        condition = self.settle(condition)
        if self.hint(condition) is not None or self.exact:
            return self.decide(condition, usually=True)
        if self._chosen == len(self.choices):
            self.choices.append(True)
        self._chosen += 1
        return self.decide(condition, usually=self.choices[self._chosen - 1])

    def require(self, condition: Dim, complaint: str, *dims: Any) -> None:
        """A condition of any valid feed. `dims` (or shapes) fill the complaint's `{}` fields."""
        if condition == 1:
            return
        condition = self.settle(condition)
        if self.hint(condition) == 0:
            raise BevelError(complaint.format(*map(self._shown, dims)))
        self._assume(condition)

    def concrete(self, dim: Any) -> Any:
        """The number that a dim or real stands for. The result then holds for that number only."""
        dim = self.resolve(dim)
        if not isinstance(dim, Expr):
            return dim
        value = self.hint(dim)
        if value is None:
            raise Undecided(dim)
        self._assume(
            real("same", dim, value) if isinstance(value, float) else integer.equal(dim, value)
        )
        self._equate(dim, value)
        return value

    def same(
        self, a: Dim, b: Dim, complaint: str = "sizes {} and {} must be equal", *dims: Any
    ) -> Dim:
        """Requires two dims to be equal. They fill the complaint's fields, unless `dims` do."""
        a, b = self.resolve(a), self.resolve(b)
        if a != b:
            self.require(integer.equal(a, b), complaint, *(dims or (a, b)))
            self._equate(a, b)
        simplest: Dim = self.resolve(a)
        return simplest

    def broadcast(
        self, a: Dim, b: Dim, complaint: str = "sizes {} and {} do not broadcast", *dims: Any
    ) -> Dim:
        """Unless `exact`, each of the two afterwards resolves to the result or to 1."""
        a, b = self.resolve(a), self.resolve(b)
        if a == b or b == 1:
            return a
        if a == 1:
            return b
        if self.exact:
            a_is_one, b_is_one = (self.settle(integer.equal(x, 1)) for x in (a, b))
            if a_is_one != b_is_one:
                return a if a_is_one == 0 else b if b_is_one == 0 else integer.broadcast(a, b)
        elif self.hint(integer.equal(a, b)) == 0:
            for one, other in ((a, b), (b, a)):
                if self.hint(one) == 1:
                    self.same(one, 1)
                    resolved: Dim = self.resolve(other)
                    return resolved
        return self.same(a, b, complaint, *dims)

    def fresh(self, name: str = "n", low: float = 0, high: float = INT64_MAX) -> Expr:
        """A new symbol, for a size that no expression gives."""
        self._fresh[0] += 1
        return symbol(f"{name}#{self._fresh[0]}", low, high)

    def _ordered(self, a: Dim, b: Dim) -> tuple[Dim, Dim] | None:
        for low, high in ((a, b), (b, a)):
            if self.settle(integer.less_equal(low, high)) == 1:
                return low, high
        return None

    def _assume(self, condition: Dim) -> None:
        if not isinstance(condition, Expr):
            return
        self.guards[condition] = None
        constant, _, atom = integer.linear(condition)
        if atom is not None and bounds(atom) == (0, 1):
            self._equal[atom] = 1 - constant
            self._resolved.clear()
            if atom.op in ("nonnegative", "zero"):
                self._narrow(atom, holds=not constant)

    def _narrow(self, comparison: Expr, holds: bool) -> None:
        """Takes from a comparison of one symbol with a number what it says of the symbol."""
        x = comparison.args[0]
        constant, factor, name = integer.linear(x if holds else -x - 1)
        if name is None or name.op != "symbol":
            return
        low, high = bounds(self._narrowed.get(name, name))
        if comparison.op == "zero":
            root = -integer.linear(x)[0]
            low = low + 1 if not holds and root == low and factor == -1 else low
        elif factor > 0:
            low = max(low, -(constant // factor))
        else:
            high = min(high, constant // -factor)
        self._narrowed[name] = symbol(name.args[0], low, high)

    def _equate(self, a: Any, b: Any) -> None:
        """Spells one as the other from now on, and restates what was known of the one that goes."""
        pending = [(a, b)]
        while pending:
            kept, gone = _kept_and_gone(*map(self.resolve, pending.pop()))
            if not isinstance(gone, Expr) or gone == kept:
                continue
            for key in [k for k in self._equal if gone.symbols <= k.symbols]:
                if gone in post_order([key]):
                    pending.append((key, self._equal.pop(key)))
            self._equal[gone] = kept
            self._resolved.clear()
            if gone in self._narrowed and isinstance(kept, Expr) and kept.op == "symbol":
                mine, theirs = self._narrowed.get(kept, kept), self._narrowed[gone]
                low, high = max(mine.low, theirs.low), min(mine.high, theirs.high)
                self._narrowed[kept] = symbol(kept.args[0], low, high)

    def _shown(self, x: Any) -> Any:
        if isinstance(x, tuple | list):
            return tuple(map(self._shown, x))
        return substitute(x, self.hints)


def _kept_and_gone(a: Any, b: Any) -> tuple[Any, Any]:
    """A symbol gives way to a sum of others, so that sums of either agree. Else the simpler stays."""
    simple, other = sorted((a, b), key=_complexity)
    if isinstance(simple, Expr) and simple.op == "symbol" and not simple.symbols <= other.symbols:
        if (other.op == "sum" and other.low >= simple.low) or _is_fresh(simple) > _is_fresh(other):
            return other, simple
    return simple, other


def _is_fresh(dim: Expr) -> bool:
    return any("#" in name for name in dim.symbols)


def _complexity(dim: Any) -> tuple[int, float, bool, bytes]:
    if not isinstance(dim, Expr):
        return 0, 0, False, b""
    return sum(1 for _ in post_order([dim])), -dim.low, _is_fresh(dim), dim.digest
