"""Exact integer expressions over symbols, and guards on them."""

# isort: off
from bevel.dims.expr import INT64_MAX, INT64_MIN, Dim, Expr, bounds, product, symbol, symbols_of

# isort: on
from bevel.dims.evaluate import Evaluator, Sizes, substitute
from bevel.dims.facts import Facts, Undecided
from bevel.dims.integer import (
    ceil_div,
    equal,
    exact_quotient,
    fits,
    less,
    less_equal,
    maximum,
    minimum,
    not_equal,
    trunc_div,
    where,
)
from bevel.dims.real import Real, real, real_symbol

__all__ = [
    "INT64_MAX",
    "INT64_MIN",
    "Dim",
    "Evaluator",
    "Expr",
    "Facts",
    "Real",
    "Sizes",
    "Undecided",
    "bounds",
    "ceil_div",
    "equal",
    "exact_quotient",
    "fits",
    "less",
    "less_equal",
    "maximum",
    "minimum",
    "not_equal",
    "product",
    "real",
    "real_symbol",
    "substitute",
    "symbol",
    "symbols_of",
    "trunc_div",
    "where",
]
