"""Compiled models in the cache, so that a warm start neither parses nor compiles anything.

An entry's buffers are a pickle and its arrays.
"""

from __future__ import annotations

import io
import os
import pickle
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

import llvmlite
import numpy as np

from bevel.errors import BevelError
from bevel.graph import Array
from bevel.jit import store
from bevel.jit.target import runnable_targets
from bevel.runtime.cache import digests, entry_file, sharing
from bevel.runtime.cache.contents import Contents
from bevel.runtime.cache.entry_file import Draft
from bevel.runtime.cache.freezing import Frozen, GraphPickler

STORABLE_BACKENDS = ("cpu", "reference")

_MAPPED_BYTES = 1024
_MOST_SAVES = 4


class Storable(Protocol):
    """A compiled model. It is pickled whole, but for the weights of its graph."""

    frozen: Frozen


class Shelf:
    """The place in the cache for one model's content, compiled with one set of options."""

    def __init__(self, contents: Contents, options: object) -> None:
        self._contents = contents
        self._saves = 0
        self._draft: Draft | None = None
        self._folders = [str(contents.path.parent), str(contents.path.resolve().parent)]
        key = digests.digest(contents.digest, options, _surroundings())
        self._name = f"{key[:32]}.model"

    def load(self) -> Any:
        folder = store.folder("plans")
        try:
            return None if folder is None else self._read(folder / self._name)
        except (OSError, ValueError):
            return None

    def has_room(self, size: int) -> bool:
        return size <= store.CACHE_BYTES.value // 2 and store.folder("plans") is not None

    def take_originals(self, arrays: Sequence[Array]) -> list[Array] | None:
        """Begins the entry with a model's own arrays, and gives them as views of it, if it can."""
        if self.has_room(sum(array.nbytes for array in arrays)):
            with suppress(OSError):
                return self._drafted().take_originals(arrays)
        self.discard_draft()
        return None

    def save(self, model: Storable) -> None:
        """A model is stored again as it gains variants, but only a few times."""
        if store.folder("plans") is None or self._saves == _MOST_SAVES:
            return
        self._saves += 1
        try:
            with suppress(BevelError, MemoryError, OSError, RecursionError):
                if _are_unchanged(self._contents.external):
                    self._write(model, self._drafted())
        finally:
            self.discard_draft()

    def discard_draft(self) -> None:
        if self._draft is not None:
            self._draft.discard()
            self._draft = None

    def _drafted(self) -> Draft:
        self._draft = self._draft or Draft(store.root() / "plans" / self._name)
        return self._draft

    def _write(self, model: Storable, draft: Draft) -> None:
        buffers = _pickled(model)
        places = [(buffer.ctypes.data, buffer.size) for buffer in buffers]
        distinct = dict(zip(places, buffers, strict=True))
        starts = {place: draft.start_of(buffer) for place, buffer in distinct.items()}
        missing = [place for place, start in starts.items() if start is None]
        if not self.has_room(draft.size + sum(size for _, size in missing)):
            return
        originals = {array.ctypes.data for array in model.frozen.weights}
        for place in missing:
            starts[place] = draft.add(distinct[place], is_original=place[0] in originals)
        was_shared = sharing.is_shared(draft.path)
        draft.finish([self._folders, self._contents.external, [(starts[p], p[1]) for p in places]])
        if was_shared:
            sharing.share([draft.path], sharing.readers_of(self._contents.files))

    def _read(self, path: Path) -> Any:
        if (found := entry_file.read(path)) is None:
            return None
        (folders, external, spans), whole = found
        if external and (folders != self._folders or not _are_unchanged(external)):
            return None
        self._contents.external = external
        pickled, *buffers = (whole[start : start + size] for start, size in spans)
        return pickle.loads(pickled, buffers=buffers)


def _pickled(model: Storable) -> list[Array]:
    """The bytes of the pickle, and then those of each large array."""
    buffers: list[memoryview] = []

    def keeps_in_band(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes >= _MAPPED_BYTES:
            buffers.append(buffer.raw())
        return buffer.raw().nbytes < _MAPPED_BYTES

    file = io.BytesIO()
    GraphPickler(file, 5, buffer_callback=keeps_in_band).dump(model)
    return [np.frombuffer(buffer, np.uint8) for buffer in (file.getbuffer(), *buffers)]


def _are_unchanged(files: Iterable[tuple[str, str]]) -> bool:
    return all(digests.file_digest(Path(name)) == digest for name, digest in files)


def _surroundings() -> tuple[Any, ...]:
    """All else that a compiled model depends on."""
    settings = {k: v for k, v in os.environ.items() if k.startswith("BEVEL_") and "CACHE" not in k}
    targets = [
        (t.name, t.triple, t.cpu, sorted(t.features), t.l1, t.l2)
        for t in runnable_targets().values()
    ]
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
