"""Files of every kind as feeds for a model's inputs."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from bevel.errors import BevelError, printable, quoted
from bevel.graph import Array
from bevel.program.feeds import Port, WordMapPort, check_names
from bevel.tools.feeds.fitting import fit, read_raw
from bevel.tools.feeds.images import read_image
from bevel.tools.feeds.kinds import Kind, kind_of
from bevel.tools.feeds.recipe import Recipe
from bevel.tools.feeds.sounds import read_sound
from bevel.tools.feeds.storage import Entry, arrays_in, cause_of, one_of, with_names

_RATE = re.compile(r"sr|sampl(e|ing)_?rate", re.IGNORECASE)


@dataclass(frozen=True)
class FeedReader:
    """`shapes` settles open dims, and `tell` gets a line for each file that needed any work."""

    ports: Sequence[Port]
    recipe: Recipe = field(default_factory=Recipe)
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    tell: Callable[[str], None] = lambda line: None

    @property
    def required(self) -> list[str]:
        return [port.name for port in self.ports if not port.has_default]

    def read(
        self, files: Sequence[tuple[str, Path]], taken: Collection[str] = ()
    ) -> dict[str, Any]:
        """Each file comes after its input's name, or "". Inputs that are `taken` are not free."""
        named = [
            Entry(path, name, one_of(self._entries(path, name), path, name))
            for name, path in files
            if name
        ]
        taken = {*taken, *(entry.name for entry in named)}
        rest = [entry for name, path in files if not name for entry in self._entries(path)]
        free = [name for name in self.required if name not in taken]
        chosen = with_names(self._placed(rest, free), free) | {e.name: e for e in named}
        ports = {port.name: port for port in self.ports}
        check_names(chosen, ports)
        feeds: dict[str, Any] = {}
        for name, entry in chosen.items():
            port = ports[name]._replace(shape=self.shapes.get(name, ports[name].shape))
            for other, feed in self._feeds(entry, port).items():
                if other == name or not (other in chosen or other in taken):
                    feeds[other] = feed
        return feeds

    def _entries(self, path: Path, name: str = "") -> list[Entry]:
        """The content of a file that holds no arrays is its kind, until its input is known."""
        if kind := kind_of(path):
            return [Entry(path, "", kind)]
        entries = arrays_in(path, [port.name for port in self.ports])
        for port in (port for port in self.ports if port.container):
            prefix = f"{port.name}/"
            parts = [entry for entry in entries if entry.name.startswith(prefix)]
            if not parts and name == port.name and port.container == "map":
                parts = entries
            if parts:
                arrays = {entry.name.removeprefix(prefix): entry.content for entry in parts}
                names = {entry.name for entry in parts}
                entries = [entry for entry in entries if entry.name not in names]
                with _about(path, port):
                    entries.append(Entry(path, port.name, _gathered(arrays, port)))
        return entries

    def _placed(self, entries: list[Entry], free: Sequence[str]) -> Iterator[Entry]:
        """An image or a sound goes to the first free input that may be one."""
        used = {entry.name for entry in entries}
        for entry in entries:
            if isinstance(entry.content, Kind) and entry.content is not Kind.RAW:
                ports = (port for port in self.ports if port.name in free and port.name not in used)
                name = next((port.name for port in ports if _suits(port, entry.content)), "")
                used.add(name)
                entry = entry._replace(name=name)
            yield entry

    def _feeds(self, entry: Entry, port: Port) -> dict[str, Any]:
        """A sound also gives its rate, if the model has an input for that."""
        content, steps, feeds = entry.content, list[str](), {}
        with _about(entry.path, port):
            if content is Kind.IMAGE:
                content = read_image(entry.path, port, self.recipe, steps)
            elif content is Kind.RAW:
                content = read_raw(entry.path, port, steps)
            elif content is Kind.SOUND:
                content, rate = read_sound(entry.path, port, self.recipe.sample_rate, steps)
                feeds = {
                    other.name: np.full([1] * len(other.shape or ()), rate, other.dtype)
                    for other in self.ports
                    if _RATE.fullmatch(other.name)
                }
            if isinstance(content, np.ndarray):
                if port.container.endswith("sequence"):
                    content = [content]
                elif isinstance(entry.content, Kind):
                    content = np.array(content, order="C")
            feed = fit(content, port, steps)
        if steps:
            made = f"{feed.dtype.name}{list(feed.shape)}" if isinstance(feed, np.ndarray) else ""
            done = ", ".join(dict.fromkeys(steps))
            self.tell(printable(f"{entry.path} -> {port.name} {made}".rstrip() + f": {done}"))
        return {port.name: feed} | feeds


def _suits(port: Port, kind: Kind) -> bool:
    dtype, rank = port.dtype or np.dtype(np.float32), len(port.shape or "????")
    holds_signal = "float" in dtype.name or (dtype.kind in "iu" and dtype.itemsize <= 2)
    return holds_signal and port.shape != () and (rank >= 3 if kind is Kind.IMAGE else rank <= 3)


def _gathered(arrays: Mapping[str, Array], port: Port) -> Any:
    """The reverse of `flattened`. The one key of a container with nothing in it is empty."""
    outermost, _, inner = port.container.partition(" ")
    if list(arrays) == [""]:
        return {"optional": None, "sequence": [], "map": {}}[outermost]
    if outermost == "optional":
        return _gathered(arrays, port._replace(container=inner))
    if outermost == "map":
        are_numbers = all(re.fullmatch(r"-?[0-9]+", key) for key in arrays)
        are_numbers = are_numbers and not isinstance(port, WordMapPort)
        return {int(key) if are_numbers else key: array for key, array in arrays.items()}
    places = [str(place) for place in range(len(arrays))]
    if inner or set(places) != set(arrays):
        raise BevelError("the items of a sequence are named NAME/0, NAME/1 and so on")
    return [arrays[place] for place in places]


@contextmanager
def _about(path: Path, port: Port) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each decoder has its own kinds for a damaged file.
        dims = "" if port.shape is None else printable(f" [{', '.join(map(str, port.shape))}]")
        subject = f"{quoted(path)} as input {quoted(port.name)}{dims}"
        raise BevelError(f"cannot read {subject}: {cause_of(error)}") from None
