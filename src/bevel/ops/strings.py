"""Strings as ONNX Runtime reads, writes and compares them."""

import math
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from bevel.errors import BevelError, quoted
from bevel.graph import Array, DType
from bevel.ops.checks import check, one_of
from bevel.ops.registry import meaning

_NOT_FINITE = {"nan": "NaN", "inf": "INF", "-inf": "-INF"}
# Lowering this letter gives two characters in Python, and one in the C library.
_SIMPLE_LOWER = str.maketrans("\N{LATIN CAPITAL LETTER I WITH DOT ABOVE}", "i")


def spelled(x: Array) -> Array:
    """Numbers as strings. A float has up to eight digits."""
    if x.dtype.kind in "biu":
        texts = [str(int(number)) for number in x.ravel().tolist()]
    else:
        texts = [f"{number:.8g}" for number in x.astype(np.float64).ravel().tolist()]
    return np.array([_NOT_FINITE.get(text, text) for text in texts], object).reshape(x.shape)


def parsed(x: Array, dtype: DType) -> Array:
    """Strings as numbers. An integer or a bool drops any fraction, and wraps if it is too large."""
    if dtype.kind in "biu":
        return np.array([_whole(text) for text in x.flat], np.uint64).astype(dtype).reshape(x.shape)
    return np.array([_real(text) for text in x.flat], np.float64).reshape(x.shape)


def _real(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise BevelError(f"{quoted(text)} is not a number") from None


def _whole(text: str) -> int:
    size = abs(_real(text))
    check(math.isfinite(size), f"{quoted(text)} is not a finite number")
    return int(Decimal(text)) % (1 << 64) if size >= 1 else 0


def _lower(text: str) -> str:
    return "".join(letter.lower() for letter in text.translate(_SIMPLE_LOWER))


def _upper(text: str) -> str:
    """Letter for letter, so that none becomes two."""
    return "".join(upper if len(upper := letter.upper()) == 1 else letter for letter in text)


_CASES: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": _lower, "UPPER": _upper}


@meaning("StringNormalizer")
def _normalize(
    x: Array,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    stopwords: Sequence[str] = (),
) -> Any:
    """A stop word is a whole element. If none is left, an empty string is."""
    one_of("case_change_action", case_change_action, *_CASES)
    check(x.ndim > 0 and x.shape[:-1] in ((), (1,)), f"it takes [C] or [1, C], not {x.shape}")
    key, change = _CASES["NONE" if is_case_sensitive else "LOWER"], _CASES[case_change_action]
    stops = set(map(key, stopwords))
    kept = [change(text) for text in x.flat if key(text) not in stops]
    return np.array(kept or [""], object).reshape(*x.shape[:-1], -1)


def _pattern(text: str) -> re.Pattern[str]:
    """ONNX Runtime takes RE2's longest match, which is Python's first only in simple patterns."""
    plain = re.sub(r"\\[^pP]|\[(\\[^pP]|[^]:\\])*\]", "", text)
    check(not set(plain) & set("(|[\\"), f"the pattern {quoted(text)} has groups or named classes")
    return re.compile(text, re.ASCII)


@meaning("com.microsoft.Tokenizer")
def _tokenize(
    x: Array,
    *,
    mark: int,
    mincharnum: int,
    pad_value: str,
    separators: Sequence[str] = (),
    tokenexp: str = "",
) -> Array:
    def tokens(text: str) -> list[str]:
        if tokenexp == "." or tuple(separators) == ("",):
            return list(text)
        pieces = _pattern(tokenexp).findall(text) if tokenexp else [text]
        for separator in map(_pattern, separators):
            pieces = [part for piece in pieces for part in separator.split(piece)]
        return [piece for piece in pieces if len(piece) >= max(mincharnum, 1)]

    rows = list(map(tokens, x.flat))
    if mark and any(rows):
        rows = [["\x02", *row, "\x03"] for row in rows]
    width = max(map(len, rows), default=0)
    padded = [row + [pad_value] * (width - len(row)) for row in rows]
    return np.array(padded, object).reshape(*x.shape, width)
