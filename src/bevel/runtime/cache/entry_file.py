"""The file of a compiled model: a checksum of the rest, buffers, a table, and the table's length.

It is mapped: processes share its buffers, and those never used are never read.
"""

from __future__ import annotations

import json
import os
import time
import zlib
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from bevel.graph import Array
from bevel.jit import store
from bevel.runtime.cache import digests
from bevel.system.memory import map_file, mapped_bytes, release_file_pages
from bevel.system.storage import write_at

_CHECKSUM_BYTES = 64
_LENGTH_BYTES = 8
_ALIGNMENT = 64
_PAGE_WORDS = 512
_READ_BYTES = 1 << 18
_TABLE_PIECE_BYTES = 1 << 16
_RELEASED_BYTES = 16 << 20
_LARGE_ENTRY_BYTES = 1 << 20


class _Abandoned(Exception):
    pass


class Draft:
    """An entry that is being written. It is finished, or else discarded."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = _CHECKSUM_BYTES
        self._stack = ExitStack()
        self._file = self._stack.enter_context(store.new_entry(path))
        self._mapped = np.empty(0, np.uint8)

    def take_originals(self, arrays: Sequence[Array]) -> list[Array]:
        """Writes a model's own contiguous arrays, and gives them back as views of this file."""
        starts = [self.add(array.reshape(-1).view(np.uint8), is_original=True) for array in arrays]
        with open(self._file.name, "rb") as file:
            self._mapped = np.frombuffer(map_file(file), np.uint8)
        return [
            np.ndarray(array.shape, array.dtype, self._mapped, start)
            for array, start in zip(arrays, starts, strict=True)
        ]

    def start_of(self, data: Array) -> int | None:
        """Where some bytes are, if they are among those that `take_originals` gave."""
        start: int = data.ctypes.data - self._mapped.ctypes.data
        return start if 0 <= start < self._mapped.size else None

    def add(self, data: Array, *, is_original: bool = False) -> int:
        """Writes some bytes, and says where."""
        start = self.size + -self.size % _ALIGNMENT
        self.size = start + data.size
        if not is_original:
            self._write(data.data, start)
            return start
        # Linux maps a file in pieces as large as the writes that made it. Packed weights gain by
        # huge pages, while the model's own are tables of which a run reads a few rows, or nothing.
        for first in range(0, data.size, _RELEASED_BYTES):
            part = data[first : first + _RELEASED_BYTES]
            for at in range(0, part.size, _TABLE_PIECE_BYTES):
                self._write(part.data[at : at + _TABLE_PIECE_BYTES], start + first + at)
            release_file_pages(part)
        return start

    def finish(self, table: Any) -> None:
        text = json.dumps(table).encode()
        with self._stack, open(self._file.name, "rb") as file:
            self._write(memoryview(text + len(text).to_bytes(_LENGTH_BYTES, "little")), self.size)
            checksum = _checksum(self.path, file)
            self._write(memoryview(checksum.encode()), 0)
            # Dated back, so that even a write within this tick of the clock changes the status.
            now = time.time_ns()
            os.utime(self._file.name, ns=(now, now - 10**10))
            written = digests.status_of(self._file.fileno())
        if (status := digests.status_of(self.path))[:-1] == written[:-1]:
            digests.remember(status, checksum)

    def discard(self) -> None:
        """Views of the file stay valid."""
        with suppress(_Abandoned), self._stack:
            raise _Abandoned

    def _write(self, data: memoryview, start: int) -> None:
        # Only the system reads the bytes, so a mapped file that was cut short cannot crash this.
        try:
            while data:
                count = write_at(self._file.fileno(), data, start)
                data, start = data[count:], start + count
        except OSError:
            with self._stack:
                raise


def read(path: Path) -> tuple[Any, memoryview] | None:
    """An entry's table and all of its bytes; None if it is damaged."""
    with store.open_entry(path) as file:
        expected = file.read(_CHECKSUM_BYTES).decode()
        if digests.remembered(file, lambda: _checksum(path, file)) != expected:
            return None
        whole = _mapped(file)
    length = int.from_bytes(whole[-_LENGTH_BYTES:], "little")
    return json.loads(bytes(whole[-_LENGTH_BYTES - length : -_LENGTH_BYTES])), whole


def _checksum(path: Path, file: BinaryIO) -> str:
    """It need only notice damage, since nobody else can write to the folder.

    A CRC of the sum of each page's words is several times as quick as one of the words.
    """
    total = zlib.crc32(path.name.encode())
    file.seek(_CHECKSUM_BYTES)
    for piece in iter(partial(file.read, _READ_BYTES), b""):
        pages = len(piece) // (8 * _PAGE_WORDS)
        words = np.frombuffer(piece, np.uint64, pages * _PAGE_WORDS).reshape(pages, _PAGE_WORDS)
        total = zlib.crc32(words.sum(axis=1).tobytes() + piece[words.nbytes :], total)
    return f"{total:0{_CHECKSUM_BYTES}x}"


def _mapped(file: BinaryIO) -> memoryview:
    """A small entry is copied instead, since each mapping of a file holds a descriptor."""
    size = os.fstat(file.fileno()).st_size
    if size >= _LARGE_ENTRY_BYTES:
        return map_file(file)
    pages = mapped_bytes(size, is_huge=False)
    file.seek(0)
    pages[:] = np.frombuffer(file.read(size), np.uint8)
    return pages.data.toreadonly()
