"""Sharing out a stream of feeds: most calibrate, and a few are kept back to judge the result."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bevel.errors import BevelError, quoted
from bevel.graph import Model
from bevel.program.feeds import port_of
from bevel.runtime.session import Session
from bevel.tools.feeds import FeedReader, feed_sources
from bevel.tools.feeds.recipe import Recipe

_log = logging.getLogger("bevel")


class FeedFiles(NamedTuple):
    """A folder of feeds, or one feed's file. `shared` gives inputs that all of them have."""

    path: Path
    shared: Sequence[tuple[str, Path]] = ()
    recipe: Recipe = Recipe()
    tell: Callable[[str], None] = _log.warning

    @property
    def sources(self) -> list[Path]:
        return [self.path] if self.path.is_file() else feed_sources(self.path)


Feeds = Iterable[Mapping[str, Any]] | str | os.PathLike[str] | FeedFiles

_MOST_HELD = 16


class Feed(NamedTuple):
    label: str
    arrays: dict[str, Any]


def each_feed(feeds: Feeds, model: Model) -> Iterator[Feed]:
    if isinstance(feeds, str | os.PathLike):
        feeds = FeedFiles(Path(feeds).expanduser())
    if isinstance(feeds, FeedFiles):
        reader = FeedReader(list(map(port_of, model.graph.inputs)), feeds.recipe, tell=feeds.tell)
        shared = reader.read(feeds.shared)
        for source in feeds.sources:
            yield _checked(quoted(source), shared | reader.read([("", source)], taken=shared))
            reader = replace(reader, tell=lambda line: None)  # The first speaks for all.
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
