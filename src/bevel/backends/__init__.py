"""Backends, and finding one by its name."""

from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from typing import TypeAlias, cast

from bevel.backends.protocol import (
    Backend,
    Buffer,
    Compiled,
    Interpreter,
    KernelInfo,
    Launch,
    Memory,
    Options,
)
from bevel.errors import BevelError, printable, quoted

__all__ = [
    "Backend",
    "Buffer",
    "Compiled",
    "Interpreter",
    "KernelInfo",
    "Launch",
    "Memory",
    "Options",
]

Factory: TypeAlias = Callable[[Options], Backend]

_ENTRY_POINT_GROUP = "bevel.backends"
_BUILT_IN = ("cpu", "opencl", "onnxruntime", "reference")
_EXTRAS = ("opencl", "onnxruntime")


def open_backend(wanted: str | Backend, options: Options) -> Backend:
    """The backend called "name" or "name:argument". An instance stands for itself."""
    if not isinstance(wanted, str):
        if not all(hasattr(wanted, part) for part in ("name", "memory", "declines", "compile")):
            raise BevelError(
                "a backend is a name, or an object with name, memory, declines and compile; "
                f"{quoted(wanted)} is neither"
            )
        return wanted
    name, _, argument = wanted.strip().partition(":")
    try:
        return _factory(name)(replace(options, argument=argument))
    except ImportError as error:
        remedy = f"; get it with: pip install 'bevel[{name}]'" if name in _EXTRAS else ""
        raise BevelError(
            f"the backend {quoted(name)} cannot be loaded ({printable(str(error))}){remedy}"
        ) from None


def _factory(name: str) -> Factory:
    if name in _BUILT_IN:
        return cast(Factory, import_module(f"bevel.backends.{name}").create)
    from importlib.metadata import entry_points

    offered = entry_points(group=_ENTRY_POINT_GROUP)
    if name not in offered.names:
        raise BevelError(
            f"there is no backend {quoted(name)}; there are "
            f"{printable(', '.join([*_BUILT_IN, *sorted(offered.names)]))}. Others come with "
            f"packages that have an entry point in the group '{_ENTRY_POINT_GROUP}'"
        )
    return cast(Factory, offered[name].load())
