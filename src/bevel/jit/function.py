"""One LLVM function as text. Building text is several times quicker than `llvmlite.ir`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from bevel.jit.target import Target

if TYPE_CHECKING:
    from bevel.jit.code import Code

PLACEHOLDER = "bevel_function"
# Without these LLVM splits 512-bit vectors in two.
_ATTRIBUTES = 'nounwind "prefer-vector-width"="512" "min-legal-vector-width"="512"'


def callee_symbol(position: int) -> str:
    return f"bevel_callee_{position}"


class Function:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.callees: list[Code] = []
        self._parameters: list[str] = []
        self._allocations: list[str] = []
        self._lines: list[str] = []
        self._declarations: dict[str, str] = {}
        self._serial = 0

    def name(self) -> str:
        self._serial += 1
        return f"%v{self._serial}"

    def parameter(self, type: str) -> str:
        name = self.name()
        self._parameters.append(f"{type} {name}")
        return name

    def allocate(self, type: str) -> str:
        name = self.name()
        self._allocations.append(f"{name} = alloca {type}, align 64")
        return name

    def emit(self, instruction: str) -> str:
        name = self.name()
        self._lines.append(f"{name} = {instruction}")
        return name

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def start(self, label: str) -> None:
        self._lines.append(f"{label[1:]}:")

    def external(self, result: str, name: str, args: Sequence[tuple[str, str]]) -> str:
        """Calls an intrinsic or a function of another object, given (type, value) pairs."""
        self._declarations[name] = f"declare {result} @{name}({', '.join(t for t, _ in args)})"
        call = f"call {result} @{name}({', '.join(f'{t} {v}' for t, v in args)})"
        if result == "void":
            self.do(call)
            return ""
        return self.emit(call)

    def call(self, code: Code, args: Sequence[tuple[str, str]]) -> None:
        if code not in self.callees:
            self.callees.append(code)
        self.external("void", callee_symbol(self.callees.index(code)), args)

    def text(self) -> str:
        head = f"define void @{PLACEHOLDER}({', '.join(self._parameters)}) {_ATTRIBUTES} {{"
        body = [*self._allocations, *self._lines, "ret void", "}"]
        return "\n".join([*self._declarations.values(), head, "entry:", *body])
