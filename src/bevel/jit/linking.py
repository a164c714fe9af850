"""Linking object code into the process, and freeing it again.

LLVM gives all of a function's memory back only with its linker. So one linker takes functions for
a while, and models share those. It is then retired, and closed once nothing holds it.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Sequence
from typing import Any

import llvmlite.binding as llvm

from bevel.jit.code import Code
from bevel.jit.emission import llvm_lock
from bevel.jit.function import callee_symbol

_FUNCTIONS_PER_LINKER = 256


class Linker:
    """The addresses that it has given are valid for as long as something holds it."""

    def __init__(self) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        self.addresses: dict[str, int] = {}
        self._parts: list[Any] = []
        # The default linker aborts if a function's sections land over 2 GB apart. Windows has no
        # other, so `pipeline` gives code for it whole addresses.
        engine = llvm.create_lljit_compiler(use_jit_link=sys.platform != "win32")
        self._engine = self._keep(engine)
        # The collector may run in any thread and at any time, so it only takes note.
        weakref.finalize(self, _unused.append, self._parts)

    def address(self, code: Code) -> int:
        if code.name not in self.addresses:
            library = llvm.JITLibraryBuilder().add_object_img(code.image).add_current_process()
            for position, callee in enumerate(code.callees):
                library.import_symbol(callee_symbol(position), self.address(callee))
            tracker = library.export_symbol(code.symbol).link(self._engine, code.name)
            self.addresses[code.name] = self._keep(tracker)[code.symbol]
        return self.addresses[code.name]

    def _keep(self, part: Any) -> Any:
        # Keeps llvmlite from closing it at exit, when worker threads may still be in the code.
        part._owned = True
        self._parts.append(part)
        return part


_current: Linker | None = None
_unused: list[list[Any]] = []
_lasting: set[Linker] = set()


def link(codes: Sequence[Code]) -> tuple[list[int], Linker]:
    """The functions' addresses, and what the caller must hold while it uses them."""
    global _current
    with llvm_lock:
        if _current is None or _is_full(_current, codes):
            _current = Linker()
        while _unused:
            for part in reversed(_unused.pop()):
                part._owned = False
                part.close()
        return list(map(_current.address, codes)), _current


def lasting_address(code: Code) -> int:
    """Of a function that is never freed."""
    (address,), linker = link([code])
    _lasting.add(linker)
    return address


def _is_full(linker: Linker, codes: Sequence[Code]) -> bool:
    linked = linker.addresses
    return len(linked) >= _FUNCTIONS_PER_LINKER and any(c.name not in linked for c in codes)
