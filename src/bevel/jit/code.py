"""Compiling functions to object code."""

from __future__ import annotations

from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any

import llvmlite.binding as llvm

from bevel.jit import emission, pipeline, store
from bevel.jit.function import PLACEHOLDER, Function


@dataclass(frozen=True)
class Code:
    """One function's object file, and the functions that it calls.

    `symbol` is named after all that the object was made from, and `name` after the callees too.
    An object knows its callees by position, so functions that differ only in them share it.
    For a target that is exported, `image` is the function's text.
    """

    name: str
    symbol: str
    _image: bytes | emission.Job = field(repr=False, compare=False)
    callees: tuple[Code, ...]

    @property
    def image(self) -> bytes:
        """It may have to wait for LLVM."""
        return self._image if isinstance(self._image, bytes) else self._image.result()

    def __reduce__(self) -> tuple[Any, ...]:
        return Code, (self.name, self.symbol, self.image, self.callees)


def compile_function(function: Function, label: str) -> Code:
    target, text = function.target, function.text()
    recipe = (
        pipeline.VERSION,
        llvm.llvm_version_info,
        target.triple,
        target.cpu,
        sorted(target.features),
    )
    symbol = f"{label.strip('_<>')}_{_digest(f'{recipe}{text}')}"
    image = text.encode() if target.is_exported else store.read("objects", symbol)
    return Code(
        _digest(" ".join([symbol, *(callee.name for callee in function.callees)])),
        symbol,
        image or emission.submit(symbol, text.replace(PLACEHOLDER, symbol), target),
        tuple(function.callees),
    )


def _digest(text: str) -> str:
    return blake2b(text.encode(), digest_size=16).hexdigest()
