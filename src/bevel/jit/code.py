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
    """One function's object file, named after all that it was made from."""

    name: str
    _image: bytes | emission.Job = field(repr=False, compare=False)
    callees: tuple[Code, ...]

    @property
    def image(self) -> bytes:
        """It may have to wait for LLVM."""
        return self._image if isinstance(self._image, bytes) else self._image.result()

    def __reduce__(self) -> tuple[Any, ...]:
        return Code, (self.name, self.image, self.callees)


def compile_function(function: Function, label: str) -> Code:
    target, text = function.target, function.text()
    recipe = (
        pipeline.VERSION,
        llvm.llvm_version_info,
        target.triple,
        target.cpu,
        sorted(target.features),
    )
    digest = blake2b(f"{recipe}{text}".encode(), digest_size=16).hexdigest()
    name = f"{label.strip('_<>')}_{digest}"
    image = store.read("objects", name)
    return Code(
        name,
        image or emission.submit(name, text.replace(PLACEHOLDER, name), target),
        tuple(function.callees.values()),
    )
