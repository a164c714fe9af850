"""Taking the same items out of many lists."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, TypeAlias

Pick: TypeAlias = Callable[[Sequence[Any]], tuple[Any, ...]]


def picker(places: Sequence[int]) -> Pick:
    """As `itemgetter`, but it gives a tuple however few the places are."""
    return itemgetter(*places) if len(places) > 1 else partial(_pick_few, tuple(places))


def _pick_few(places: tuple[int, ...], items: Sequence[Any]) -> tuple[Any, ...]:
    return (items[places[0]],) if places else ()
