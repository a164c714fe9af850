"""Answering to the name `onnxruntime`, submodules and all."""

import sys
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from bevel.backends.onnxruntime.library import NAME, has_stand_in, put_in_its_place
from bevel.compat.onnxruntime import capi

# These parts of the real package are plain Python, which runs on whatever has its name.
TOOLS = ("backend", "datasets", "quantization", "tools", "transformers")


def install() -> None:
    """Makes every later `import onnxruntime` give this module, in code that you cannot edit."""
    if has_stand_in():
        return
    inner = ("capi", *(f"capi.{name}" for name in capi.MODULES))
    put_in_its_place({NAME: _package()} | {f"{NAME}.{name}": capi for name in inner})
    sys.meta_path.insert(0, _Finder())


def _package() -> ModuleType:
    return sys.modules[__name__.rpartition(".")[0]]


def _real_folders() -> list[str]:
    spec = PathFinder.find_spec(NAME)
    return list(spec.submodule_search_locations or ()) if spec and spec.origin else []


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        top, _, rest = name.partition(".")
        if top != NAME or not rest or not has_stand_in():
            return None
        # Otherwise Python would find this folder's own modules, and run them a second time.
        if rest.partition(".")[0] not in TOOLS:
            raise ModuleNotFoundError(f"Bevel's stand-in has no module {name!r}", name=name)
        if folders := _real_folders():
            return PathFinder.find_spec(name, path if "." in rest else folders)
        from bevel.compat.onnxruntime.toolless import spec_without_tools

        return spec_without_tools(name)

    def find_distributions(self, context: Any) -> Iterator[Any]:
        """Libraries read the installed version, to learn whether they may import the package."""
        if context.name == NAME and has_stand_in() and not _real_folders():
            from bevel.compat.onnxruntime.toolless import Release

            yield Release(_package().__version__)
