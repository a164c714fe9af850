"""A variant's guards, with the words that say what a feed which misses one lacks."""

from collections.abc import Iterable, Iterator

from bevel.dims import Dim, Expr
from bevel.dims.expr import from_terms, terms
from bevel.dims.integer import linear

TOO_LARGE = "smaller sizes"
# A bound beyond this only keeps a tensor's size within an int64.
_REMOTE = 1 << 36
_RELATIONS = {"zero": ("==", "!="), "nonnegative": (">=", "<")}
_MIRRORED = {">=": "<=", "<": ">"}


def worded(guards: Iterable[Expr]) -> Iterator[tuple[Expr, str]]:
    """Each guard and what it needs, those that are the easiest to act on first."""
    pairs = [(guard, _need(guard)) for guard in guards]
    yield from sorted(pairs, key=lambda p: (p[1] == TOO_LARGE, len(p[1]), p[1], p[0].digest))


def _need(guard: Expr) -> str:
    constant, _, atom = linear(guard)
    if atom is None or atom.op not in _RELATIONS:
        return f"{guard} != 0"
    parts = terms(atom.args[0])
    if atom.op == "nonnegative" and parts.get((), 0) > _REMOTE:
        return TOO_LARGE
    left = from_terms({m: c for m, c in parts.items() if c > 0})
    right = from_terms({m: -c for m, c in parts.items() if c < 0})
    return _compared(left, _RELATIONS[atom.op][constant], right)


def _compared(left: Dim, relation: str, right: Dim) -> str:
    if relation == "==":
        for whole, part in ((left, right), (right, left)):
            if isinstance(part, Expr) and part.op == "min" and whole in part.args:
                return f"{whole} <= {part.args[part.args[0] == whole]}"
    if not isinstance(left, Expr):
        return f"{right} {_MIRRORED.get(relation, relation)} {left}"
    return f"{left} {relation} {right}"
