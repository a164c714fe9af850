"""Compiled models in the cache, so that a warm start neither parses nor compiles anything.

An entry is a checksum of the rest, the length of a table, the table, and then a pickle and its
arrays. The arrays are mapped: processes share them, and those never used are never read.
"""

from __future__ import annotations

import io
import json
import os
import pickle
import sys
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import llvmlite
import numpy as np

from bevel.errors import BevelError
from bevel.jit import store
from bevel.jit.target import runnable_targets
from bevel.runtime.cache import digests, sharing
from bevel.runtime.cache.contents import Contents
from bevel.runtime.cache.freezing import GraphPickler
from bevel.runtime.compiled_model import CompiledModel
from bevel.system.memory import map_file, mapped_bytes

STORABLE_BACKENDS = ("cpu", "reference")

_CHECKSUM_BYTES = 64
_LENGTH_BYTES = 8
_ALIGNMENT = 64
_MAPPED_BYTES = 1024
_PIECE_BYTES = 1 << 20
_TABLE_PIECE_BYTES = 1 << 15
_MOST_SAVES = 4
_LARGE_ENTRY_BYTES = 1 << 20


class Shelf:
    """The place in the cache for one model's content, compiled with one set of options."""

    def __init__(self, contents: Contents, options: object) -> None:
        self._contents = contents
        self._saves = 0
        self._folders = [str(contents.path.parent), str(contents.path.resolve().parent)]
        key = digests.digest(contents.digest, options, _surroundings())
        self._name = f"{key[:32]}.model"

    def load(self) -> CompiledModel | None:
        folder = store.folder("plans")
        try:
            return None if folder is None else self._read(folder / self._name)
        except (OSError, ValueError):
            return None

    def save(self, model: CompiledModel) -> None:
        """A model is stored again as it gains variants, but only a few times."""
        folder = store.folder("plans")
        if folder is None or self._saves == _MOST_SAVES:
            return
        self._saves += 1
        with suppress(BevelError, MemoryError, OSError, RecursionError):
            pieces = list(self._pieces(model))
            size = sum(piece.nbytes for piece in pieces)
            if size <= store.CACHE_BYTES.value // 2 and _are_unchanged(self._contents.external):
                path = folder / self._name
                was_shared = sharing.is_shared(path)
                _write(path, pieces)
                if was_shared:
                    sharing.share([path], sharing.readers_of(self._contents.files))

    def _pieces(self, model: CompiledModel) -> Iterator[memoryview]:
        buffers: list[memoryview] = []

        def keeps_in_band(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes >= _MAPPED_BYTES:
                buffers.append(buffer.raw())
            return buffer.raw().nbytes < _MAPPED_BYTES

        file = io.BytesIO()
        GraphPickler(file, 5, buffer_callback=keeps_in_band).dump(model)
        distinct: dict[tuple[int, int], tuple[int, memoryview]] = {}
        spans, end = [], 0
        for buffer in (file.getbuffer(), *buffers):
            place = np.frombuffer(buffer, np.uint8).ctypes.data, buffer.nbytes
            if place not in distinct:
                distinct[place], end = (end, buffer), _aligned(end + buffer.nbytes)
            spans.append((distinct[place][0], buffer.nbytes))
        table = json.dumps([self._folders, self._contents.external, spans]).encode()
        table = table.ljust(_aligned(_LENGTH_BYTES + len(table)) - _LENGTH_BYTES)
        yield memoryview(len(table).to_bytes(_LENGTH_BYTES, "little") + table)
        # Linux maps a file in pieces as large as the writes that made it. Packed weights gain by
        # huge pages, while the model's own are tables of which a run reads a few rows, or nothing.
        originals = {array.ctypes.data for array in model.frozen.weights}
        for (address, size), (_, buffer) in distinct.items():
            step = _TABLE_PIECE_BYTES if address in originals else size
            yield from (buffer[start : start + step] for start in range(0, size, step))
            yield memoryview(bytes(-buffer.nbytes % _ALIGNMENT))

    def _read(self, path: Path) -> CompiledModel | None:
        with store.open_entry(path) as file:
            expected = file.read(_CHECKSUM_BYTES).decode()
            pieces = iter(partial(file.read, _PIECE_BYTES), b"")
            if digests.remembered(file, lambda: _checksum(path, pieces)) != expected:
                return None
            whole = _mapped(file)
        start = _CHECKSUM_BYTES + _LENGTH_BYTES
        end = start + int.from_bytes(whole[_CHECKSUM_BYTES:start], "little")
        folders, external, spans = json.loads(bytes(whole[start:end]))
        if external and (folders != self._folders or not _are_unchanged(external)):
            return None
        self._contents.external = external
        pickled, *buffers = (whole[end + offset : end + offset + size] for offset, size in spans)
        model: CompiledModel = pickle.loads(pickled, buffers=buffers)
        return model


def _are_unchanged(files: Iterable[tuple[str, str]]) -> bool:
    return all(digests.file_digest(Path(name)) == digest for name, digest in files)


def _checksum(path: Path, pieces: Iterable[bytes | memoryview]) -> str:
    """It need only notice damage, since nobody else can write to the folder."""
    total = zlib.crc32(path.name.encode())
    for piece in pieces:
        total = zlib.crc32(piece, total)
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


def _write(path: Path, pieces: Sequence[memoryview]) -> None:
    checksum = _checksum(path, pieces)
    with store.new_entry(path, _CHECKSUM_BYTES + sum(p.nbytes for p in pieces)) as file:
        file.writelines([checksum.encode(), *pieces])
        file.flush()
        # Dated back, so that even a write within this tick of the clock changes the status.
        now = time.time_ns()
        os.utime(file.fileno(), ns=(now, now - 10**10))
        written = digests.status_of(file.fileno())
    if (status := digests.status_of(path))[:-1] == written[:-1]:
        digests.remember(status, checksum)


def _surroundings() -> tuple[Any, ...]:
    """All else that a compiled model depends on."""
    settings = {k: v for k, v in os.environ.items() if k.startswith("BEVEL_") and "CACHE" not in k}
    targets = [(t.name, t.triple, t.cpu, sorted(t.features)) for t in runnable_targets().values()]
    versions = sys.version, np.__version__, llvmlite.__version__, _onnx_version()
    return digests.source_digest(), versions, targets, sorted(settings.items())


def _onnx_version() -> str | None:
    """From the name of its metadata, if it is not loaded: a warm start has no time to import it."""
    if version := getattr(sys.modules.get("onnx"), "__version__", None):
        return str(version)
    for folder in sys.path:
        with suppress(OSError):
            for name in os.listdir(folder or "."):
                if name.startswith(("onnx-", "onnx_weekly-")) and name.endswith("-info"):
                    return name.rpartition(".")[0].split("-")[1]
    return None


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT
