"""What inference has taken to be true of the symbols, as guards that a feed must pass."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from bevel.dims import integer
from bevel.dims.evaluate import Sizes, substitute
from bevel.dims.expr import Dim, Expr, post_order, symbol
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
        self._fresh = 0
        self._equal: dict[Expr, Any] = {}

    def copy(self) -> Facts:
        twin = Facts(self.hints, choices=self.choices, exact=self.exact)
        twin.guards, twin._equal = dict(self.guards), dict(self._equal)
        twin._chosen, twin._fresh = self._chosen, self._fresh
        return twin

    def resolve(self, dim: Any) -> Any:
        """The one spelling of a dim among those known to be equal."""
        for _ in range(len(self._equal)):
            simpler = substitute(dim, self._equal)
            if simpler == dim:
                break
            dim = simpler
        return dim

    def hint(self, dim: Any) -> Any:
        """The dim's value for the hinted feed, or None."""
        value = substitute(self.resolve(dim), self.hints)
        return None if isinstance(value, Expr) else value

    def decide(self, condition: Dim, *, usually: bool) -> bool:
        condition = self.resolve(condition)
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
        if self.hint(condition) is not None or self.exact:
            return self.decide(condition, usually=True)
        if self._chosen == len(self.choices):
            self.choices.append(True)
        self._chosen += 1
        return self.decide(condition, usually=self.choices[self._chosen - 1])

    def require(self, condition: Dim, complaint: str, *dims: Any) -> None:
        """A condition of any valid feed. `dims` (or shapes) fill the complaint's `{}` fields."""
        condition = self.resolve(condition)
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
            real("equal", dim, value) if isinstance(value, float) else integer.equal(dim, value)
        )
        self._equal[dim] = value
        return value

    def same(self, a: Dim, b: Dim, complaint: str = "sizes {} and {} must be equal") -> Dim:
        """Requires two dims to be equal, and gives the simpler."""
        a, b = self.resolve(a), self.resolve(b)
        self.require(integer.equal(a, b), complaint, a, b)
        simple, other = sorted((a, b), key=_complexity)
        if isinstance(other, Expr) and other != simple:
            self._equal[other] = simple
        return simple

    def broadcast(self, a: Dim, b: Dim, complaint: str = "sizes {} and {} do not broadcast") -> Dim:
        """Unless `exact`, each of the two afterwards resolves to the result or to 1."""
        a, b = self.resolve(a), self.resolve(b)
        if a == b or b == 1:
            return a
        if a == 1:
            return b
        if self.exact and (isinstance(a, Expr) or isinstance(b, Expr)):
            if integer.equal(a, 1) == 0 or integer.equal(b, 1) == 0:
                return a if integer.equal(a, 1) == 0 else b
            a, b = sorted((a, b), key=_complexity)
            return integer.where(integer.equal(a, 1), b, a)
        if self.hint(integer.equal(a, b)) == 0:
            for one, other in ((a, b), (b, a)):
                if self.hint(one) == 1:
                    self.same(one, 1)
                    resolved: Dim = self.resolve(other)
                    return resolved
        return self.same(a, b, complaint)

    def fresh(self, name: str = "n") -> Expr:
        """A new symbol, for a size that no expression gives."""
        self._fresh += 1
        return symbol(f"{name}#{self._fresh}")

    def _assume(self, condition: Dim) -> None:
        if isinstance(condition, Expr):
            self.guards[condition] = None
            negation = 1 - condition
            if condition.op != "sum":
                self._equal[condition] = 1
            elif isinstance(negation, Expr) and negation.op != "sum":
                self._equal[negation] = 0

    def _shown(self, x: Any) -> Any:
        return tuple(map(self._shown, x)) if isinstance(x, tuple) else substitute(x, self.hints)


def _complexity(dim: Dim) -> tuple[int, bytes]:
    return (sum(1 for _ in post_order([dim])), dim.digest) if isinstance(dim, Expr) else (0, b"")
