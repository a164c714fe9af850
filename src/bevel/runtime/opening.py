"""From a session's arguments to its compiled model, by way of the cache where that is possible."""

from __future__ import annotations

import gc
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from bevel import formats
from bevel.backends import Backend, Options, open_backend
from bevel.errors import BevelError, quoted
from bevel.formats.places import split_signature
from bevel.graph import Model
from bevel.jit import store
from bevel.program.context import Context
from bevel.program.progress import progress
from bevel.runtime.cache.contents import Contents
from bevel.runtime.cache.freezing import Frozen
from bevel.runtime.cache.originals import arrays_of, read_into
from bevel.runtime.cache.storing import STORABLE_BACKENDS, Shelf
from bevel.runtime.compiled_model import CompiledModel
from bevel.system.cores import default_threads

if TYPE_CHECKING:
    from bevel.compiler.driver import Compiler

Source: TypeAlias = Model | formats.Source

_PRECISIONS = ("float32", "bfloat16")
_MOST_THREADS = 1024
_MUCH_GARBAGE_BYTES = 8 << 20
_uncollected_bytes = 0


def checked_options(threads: int | None, precision: str) -> Options:
    if precision not in _PRECISIONS:
        raise BevelError(f"precision must be {' or '.join(_PRECISIONS)}, not {quoted(precision)}")
    threads = default_threads() if threads is None else threads
    if not hasattr(threads, "__index__") or not 1 <= threads <= _MOST_THREADS:
        raise BevelError(f"threads must be from 1 to {_MOST_THREADS}, not {quoted(threads)}")
    return Options(int(threads), precision)


def checked_backends(backends: Any) -> list[str | Backend]:
    if not isinstance(backends, Iterable):
        raise BevelError(f"backends must be a list of names or backends, not {quoted(backends)}")
    listed = list[str | Backend](backends.split(",") if isinstance(backends, str) else backends)
    if not listed:
        raise BevelError("backends is empty; name at least one, such as 'cpu'")
    return listed


def checked_pins(pins: Any) -> dict[int | str, str]:
    if pins is not None and not isinstance(pins, Mapping):
        raise BevelError(f"pins must map nodes to the names of backends, not be {quoted(pins)}")
    return dict(pins or {})


def open_model(
    source: Source, backends: Sequence[str | Backend], pins: Mapping[Any, str], options: Options
) -> CompiledModel:
    open_compiler = partial(_compiler, backends, pins, options)
    contents = _contents(source)
    is_storable = not pins and all(isinstance(b, str) and b in STORABLE_BACKENDS for b in backends)
    shelf = (
        Shelf(contents, (backends, options, _signature(source)))
        if contents and is_storable
        else None
    )
    compiled: CompiledModel | None = shelf.load() if shelf else None
    if shelf is not None and compiled is not None:
        compiled.context.open_compiler, compiled.keep = open_compiler, shelf.save
        compiled.contents = contents
        compiled.context.log_warnings()
        return compiled
    try:
        compiled, size = _compile(source, Context(open_compiler), contents, shelf)
    finally:
        if shelf is not None:
            shelf.discard_draft()
    store.warn_of_trouble()
    _collect_garbage(size)
    return compiled


def _compile(
    source: Source, context: Context, contents: Contents | None, shelf: Shelf | None
) -> tuple[CompiledModel, int]:
    """Also gives the bytes of the model's weights that are in memory."""
    with progress("reading the model"):
        if isinstance(source, Model):
            model = source
        elif shelf is None or contents is None:
            model = formats.load(source)
        else:
            model = read_into(shelf, source, contents)
    with context.compiling():
        compiled = CompiledModel(model, context)
        compiled.compile_ahead()
        with suppress(OSError):
            if contents is not None and contents.is_what_was_read():
                contents.add_external(model.meta.get("external_files", ()))
                compiled.contents = contents
                if shelf is not None and contents.has_settled_weights():
                    compiled.keep = shelf.save
        compiled.keep_new_variants()
    in_memory = () if model.meta.get("weights_are_in_cache") else arrays_of(model.graph)
    return compiled, sum(array.nbytes for array in in_memory)


def _collect_garbage(weight_bytes: int) -> None:
    """Graphs are cyclic, and Python's collector counts objects, not the weights that they hold."""
    global _uncollected_bytes
    _uncollected_bytes += weight_bytes
    if _uncollected_bytes > _MUCH_GARBAGE_BYTES:
        _uncollected_bytes = 0
        gc.collect()


def _signature(source: Source) -> str | None:
    return (
        split_signature(os.fsdecode(source))[1] if isinstance(source, str | os.PathLike) else None
    )


def _contents(source: Source) -> Contents | None:
    """Only of a file with a name. Bytes, or a file without one, may be a secret, decrypted."""
    if isinstance(source, str | os.PathLike) and (path := formats.locate(source)).is_file():
        with suppress(OSError):
            return Contents(path) if path.stat().st_nlink else None
    return None


def _compiler(
    wanted: Sequence[str | Backend], pins: Mapping[Any, str], options: Options, context: Context
) -> Compiler:
    # A warm start runs stored variants, and so never imports the compiler.
    from bevel.compiler.driver import Compiler

    options = replace(options, weights=context.weights)
    backends = [open_backend(item, options) for item in wanted]
    named = {backend.name: backend for backend in reversed(backends)}
    named |= {n: b for n, b in zip(wanted, backends, strict=True) if isinstance(n, str)}
    for name in pins.values():
        if name not in named:
            named[name] = open_backend(name, options)
    return Compiler(context, backends, {key: named[name] for key, name in pins.items()}, Frozen)
