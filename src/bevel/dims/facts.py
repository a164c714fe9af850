"""What inference has taken to be true of the symbols, as guards that a feed must pass."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

from bevel.dims import integer
from bevel.dims.evaluate import Sizes, substitute
from bevel.dims.expr import INT64_MAX, Dim, Expr, bounds, post_order, symbol, terms
from bevel.dims.real import real
from bevel.errors import BevelError

_RESTATEMENTS = 8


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
        self._narrowed: dict[Expr, Dim] = {}
        self._resolved: dict[Expr, Any] = {}
        self._settled: dict[Expr, Dim] = {}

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
        if not isinstance(condition, Expr):
            return int(condition)
        if condition not in self._settled:
            resolved = self.resolve(condition)
            narrowed = substitute(resolved, self._narrowed)
            self._settled[condition] = resolved if isinstance(narrowed, Expr) else int(narrowed)
        return self._settled[condition]

    def proves(self, condition: Dim) -> bool:
        return self.settle(condition) == 1

    def minimum(self, a: Dim, b: Dim) -> Dim:
        a, b = self._resolved_pair(a, b)
        ordered = self._ordered(a, b)
        return integer.minimum(a, b) if ordered is None else ordered[0]

    def maximum(self, a: Dim, b: Dim) -> Dim:
        a, b = self._resolved_pair(a, b)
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
        if condition in self.guards or (condition := self.settle(condition)) == 1:
            return
        if self.hint(condition) == 0:
            raise BevelError(complaint.format(*map(self._shown, dims)))
        self._assume(condition)

    def watch(self, condition: Dim, complaint: str, *dims: Any) -> None:
        """As `require`, for a limit so remote that nothing is to be learned from it."""
        if condition == 1 or condition in self.guards:
            return
        if self.hint(condition) == 0:
            raise BevelError(complaint.format(*map(self._shown, dims)))
        if isinstance(condition, Expr) and not self.exact:
            self.guards[condition] = None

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
        a, b = self._resolved_pair(a, b)
        if a != b:
            self.require(integer.equal(a, b), complaint, *(dims or (a, b)))
            self._equate(a, b)
        simplest: Dim = self.resolve(a)
        return simplest

    def broadcast(
        self, a: Dim, b: Dim, complaint: str = "sizes {} and {} do not broadcast", *dims: Any
    ) -> Dim:
        """Unless `exact`, each of the two afterwards resolves to the result or to 1."""
        a, b = self._resolved_pair(a, b)
        if a == b or b == 1:
            return a
        if a == 1:
            return b
        if self.exact:
            a_is_one, b_is_one = (self.settle(integer.equal(x, 1)) for x in (a, b))
            if a_is_one == 1 or b_is_one == 1:
                return b if a_is_one == 1 else a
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

    def avoid(self, names: Iterable[str]) -> None:
        """Keeps `fresh` from giving these names, which a file may hold from an earlier pass."""
        serials = (name.rpartition("#")[2] for name in names if "#" in name)
        taken = [int(text) for text in serials if text.isdecimal() and len(text) < 19]
        self._fresh[0] = max(self._fresh + taken)

    def _resolved_pair(self, a: Dim, b: Dim) -> tuple[Dim, Dim]:
        return self.resolve(a), self.resolve(b)

    def _ordered(self, a: Dim, b: Dim) -> tuple[Dim, Dim] | None:
        for low, high in ((a, b), (b, a)):
            if self.proves(integer.less_equal(low, high)):
                return low, high
        return None

    def _assume(self, condition: Dim) -> None:
        if not isinstance(condition, Expr):
            return
        self.guards[condition] = None
        constant, _, atom = integer.linear(condition)
        if atom is not None and bounds(atom) == (0, 1):
            self._equal[atom] = 1 - constant
            self._forget_answers()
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
        self._confine(name, low, high)

    def _confine(self, name: Expr, low: float, high: float) -> None:
        """Counting from the least value lets bounds alone show that `2*n*n - n` is positive."""
        least = int(low) if low > 0 else 0
        self._narrowed[name] = least + symbol(name.args[0], low - least, high - least)
        self._forget_answers()

    def _forget_answers(self) -> None:
        self._resolved.clear()
        self._settled.clear()

    def _equate(self, a: Any, b: Any) -> None:
        """Spells one as the other from now on, and restates what was known of the one that goes.

        Restating can come back to where it began, so no spelling is taken up twice, and their
        number is bounded. The guards still hold whatever is left unsaid here.
        """
        pending, taken = [(a, b)], set[tuple[Expr, Any]]()
        most = _RESTATEMENTS * (len(self._equal) + 1)
        while pending and len(taken) < most:
            kept, gone = _kept_and_gone(*_reduced(*map(self.resolve, pending.pop())))
            if not isinstance(gone, Expr) or gone == kept or (gone, kept) in taken:
                continue
            taken.add((gone, kept))
            for key, spelling in list(self._equal.items()):
                # With `3*a` spelled `3*b`, spelling `b` as `a` would close a circle.
                if _holds(key, gone) or (key.op != "symbol" and _holds(spelling, gone)):
                    pending.append((key, self._equal.pop(key)))
            self._equal[gone] = kept
            self._forget_answers()
            if gone in self._narrowed and isinstance(kept, Expr) and kept.op == "symbol":
                mine, theirs = bounds(self._narrowed.get(kept, kept)), bounds(self._narrowed[gone])
                self._confine(kept, max(mine[0], theirs[0]), min(mine[1], theirs[1]))

    def _shown(self, x: Any) -> Any:
        if isinstance(x, tuple | list):
            return tuple(map(self._shown, x))
        return substitute(x, self.hints)


def _holds(whole: Any, part: Expr) -> bool:
    return isinstance(whole, Expr) and part.symbols <= whole.symbols and part in post_order([whole])


def _reduced(a: Any, b: Any) -> tuple[Any, Any]:
    """Both sides without their common factor, so that `3*a == 3*b` says that `a` is `b`."""
    if isinstance(a, float) or isinstance(b, float):
        return a, b
    common = math.gcd(*terms(a).values(), *terms(b).values())
    return (a // common, b // common) if common > 1 else (a, b)


def _kept_and_gone(a: Any, b: Any) -> tuple[Any, Any]:
    """The simpler stays, but an atom gives way to a sum, so that multiples of either agree."""
    simple, other = sorted((a, b), key=_complexity)
    if not isinstance(simple, Expr) or simple in post_order([other]):
        return simple, other
    is_sum = other.op == "sum" and other.low >= simple.low
    if simple.op == "symbol" and (is_sum or _is_fresh(simple) > _is_fresh(other)):
        return other, simple
    return (other, simple) if simple.op == "floordiv" and is_sum else (simple, other)


def _is_fresh(dim: Expr) -> bool:
    return any("#" in name for name in dim.symbols)


def _complexity(dim: Any) -> tuple[int, float, bool, bytes]:
    if not isinstance(dim, Expr):
        return 0, 0, False, b""
    return sum(1 for _ in post_order([dim])), -dim.low, _is_fresh(dim), dim.digest
