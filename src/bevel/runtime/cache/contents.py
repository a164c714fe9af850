"""What a model's files held when a session opened them."""

import time
from collections.abc import Iterable
from pathlib import Path

from bevel.runtime.cache import digests


class Contents:
    """Made before the model is read, so that a change during the reading can be noticed."""

    def __init__(self, path: Path) -> None:
        self._opened = time.time_ns()
        self._status = digests.status_of(path)
        self.size = self._status[2]
        self.path = path.absolute()
        self.digest = digests.file_digest(path)
        self.external: list[tuple[str, str]] = []

    @property
    def files(self) -> list[Path]:
        return [self.path, *(Path(name) for name, _ in self.external)]

    @property
    def digests(self) -> tuple[str, ...]:
        return self.digest, *(digest for _, digest in self.external)

    def add_external(self, files: Iterable[Path]) -> None:
        self.external += [(str(path), digests.file_digest(path)) for path in files]

    def is_what_was_read(self) -> bool:
        if digests.status_of(self.path) != self._status:
            return False
        return digests.was_settled(self._status, self._opened) or (
            digests.file_digest(self.path) == self.digest
        )

    def has_settled_weights(self) -> bool:
        """External data is found only by reading the model, so its digests come after that."""
        return all(digests.was_settled(digests.status_of(p), self._opened) for p in self.files[1:])
