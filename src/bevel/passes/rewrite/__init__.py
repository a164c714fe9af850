"""The rewrite engine: a rewrite is a pattern, and a function that builds what replaces it.

X = Pattern()

@rewrite(X * Op("HardSigmoid", X))
def hard_swish(match: Match) -> Value | str:
    ...  # Returning a reason declines, and undoes whatever was added.
    return match.add("HardSwish", match[X])

apply(graph, [hard_swish])
"""

from bevel.passes.rewrite.engine import Match, Rewrite, apply, rewrite
from bevel.passes.rewrite.patch import RESHAPES, Patch, Replacement, source
from bevel.passes.rewrite.patterns import Constant, Op, Pattern, Scalar, scalar

__all__ = [
    "RESHAPES",
    "Constant",
    "Match",
    "Op",
    "Patch",
    "Pattern",
    "Replacement",
    "Rewrite",
    "Scalar",
    "apply",
    "rewrite",
    "scalar",
    "source",
]
