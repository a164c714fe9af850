"""The real `onnxruntime` package, even where Bevel's stand-in has taken its name."""

import sys
import threading
from importlib import import_module
from types import ModuleType
from typing import Any

NAME = "onnxruntime"

_aside: dict[str, ModuleType] = {}
_lock = threading.RLock()


def has_stand_in() -> bool:
    return getattr(sys.modules.get(NAME), "__name__", "").startswith("bevel.")


def put_in_its_place(modules: dict[str, ModuleType]) -> None:
    """The real package is kept if it was imported, since its native code loads only once."""
    with _lock:
        _aside.update(_take_modules())
        sys.modules.update(modules)


def real_library() -> Any:
    with _lock:
        if not has_stand_in():
            return import_module(NAME)
        if _aside.get(NAME) is None:
            stand_ins = _take_modules()
            try:
                import_module(NAME)
            finally:
                put_in_its_place(stand_ins)
        return _aside[NAME]


def _take_modules() -> dict[str, ModuleType]:
    names = [name for name in list(sys.modules) if name.partition(".")[0] == NAME]
    return {name: sys.modules.pop(name) for name in names}
