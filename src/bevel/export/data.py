"""An exported model's constant data: its weights, its steps and its messages."""

from collections.abc import Hashable

import numpy as np

from bevel.graph import Array
from bevel.jit.bundle import DATA_ALIGNMENT

# In a message, the place of a number. `printable` keeps it out of names.
NUMBER = "\x01"


class Data:
    """Pieces, one after another. None lies at offset 0, which can therefore mean "none"."""

    def __init__(self) -> None:
        self.pieces = [memoryview(bytes(DATA_ALIGNMENT))]
        self.size = DATA_ALIGNMENT
        self._offsets: dict[Hashable, int] = {}

    def array(self, array: Array, key: Hashable = None) -> int:
        """The offset of an array. Those with the same key are stored once."""
        if key is None or key not in self._offsets:
            self._append(bytes(-self.size % DATA_ALIGNMENT))
            flat = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
            self._offsets[key] = self._append(flat.data)
        return self._offsets[key]

    def text(self, text: str) -> int:
        if text not in self._offsets:
            self._offsets[text] = self._append(text.encode(errors="backslashreplace") + b"\0")
        return self._offsets[text]

    def _append(self, piece: bytes | memoryview) -> int:
        self.pieces.append(memoryview(piece))
        self.size += len(piece)
        return self.size - len(piece)
