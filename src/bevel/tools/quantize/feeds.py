"""Sharing out a stream of feeds: most calibrate, and a few are kept back to judge the result."""

import os
from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bevel.errors import BevelError, quoted
from bevel.graph import Model
from bevel.runtime.session import Session
from bevel.tools.feeds import feed_sources, load_feeds

Feeds = Iterable[Mapping[str, Any]] | str | os.PathLike[str]

_MOST_HELD = 16


class Feed(NamedTuple):
    label: str
    arrays: dict[str, Any]


def each_feed(feeds: Feeds, model: Model) -> Iterator[Feed]:
    if isinstance(feeds, str | os.PathLike):
        path = Path(feeds).expanduser()
        names = [value.name for value in model.graph.inputs if value.data is None]
        for source in [path] if path.is_file() else feed_sources(path):
            yield _checked(quoted(source), load_feeds(source, names))
    elif isinstance(feeds, Mapping) or not isinstance(feeds, Iterable):
        raise BevelError("feeds are a folder, or an iterable of {name: array}, such as a list")
    else:
        for index, arrays in enumerate(feeds):
            yield _checked(f"feed {index}", arrays)


def _checked(label: str, arrays: object) -> Feed:
    if not isinstance(arrays, Mapping):
        raise BevelError(f"{label} is a {type(arrays).__name__}, not a dict of arrays by name")
    for name, array in arrays.items():
        if isinstance(array, np.ndarray) and array.dtype.kind == "f" and np.isnan(array).any():
            raise BevelError(f"{label} has a NaN in {quoted(name)}")
    return Feed(label, dict(arrays))


def run_feed(session: Session, feed: Feed, outputs: list[str] | None = None) -> dict[str, Any]:
    try:
        return session.run(feed.arrays, outputs)
    except BevelError as error:
        raise BevelError(f"{feed.label} does not fit the model: {error}") from None


def holding_back(feeds: Iterable[Feed], held: list[Feed]) -> Iterator[Feed]:
    """Puts every fourth in `held`, and then ever fewer, so that those span the whole stream."""
    stride = 4
    for index, feed in enumerate(feeds):
        if index % stride != 1:
            yield feed
            continue
        # A generator may fill the same arrays again.
        held.append(Feed(feed.label, deepcopy(feed.arrays)))
        if len(held) > _MOST_HELD:
            yield from held[1::2]
            del held[1::2]
            stride *= 2
