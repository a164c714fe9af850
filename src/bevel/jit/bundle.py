"""Many functions and their data as one object file, for a C linker.

It takes the `Code`s of a target that is exported, which are still text. Only the entries are
visible from outside, so any number of these objects link into one program.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from bevel.jit import emission, pipeline
from bevel.jit.code import Code, compile_function
from bevel.jit.function import PLACEHOLDER, callee_symbol
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Pointer
from bevel.jit.processor import STACK_PROBE
from bevel.jit.target import Target
from bevel.jit.values import I32, I64, Vec

# An object's directory: a word for the entries to use, and the addresses of its data and functions.
SPARE, DATA, FIRST_FUNCTION = range(3)
DATA_ALIGNMENT = 64

_MARKER_BYTES = 32
_CALLEE = re.compile(rf"@{callee_symbol(0)[:-1]}(\d+)")
_DECLARED = re.compile(r"@[^(]+")
_RETURNS = {
    "void": "ret void",
    "i32": "%word = load i64, ptr %result\n%int = trunc i64 %word to i32\nret i32 %int",
    "ptr": "%pointer = load ptr, ptr %result\nret ptr %pointer",
}


class Entry(NamedTuple):
    """A C function. Its parameters are each "i32" or "ptr", and its result may also be "void"."""

    name: str
    result: str
    parameters: tuple[str, ...]
    code: Code


def plainest(target: Target) -> Target:
    """What every processor of the target's architecture runs."""
    if target.is_x86:
        return replace(target, cpu="x86-64", features=frozenset({"sse2"}))
    return replace(target, cpu="generic", features=frozenset({"neon"}))


def entry(
    name: str, result: str, parameters: tuple[str, ...], body: Callable[..., None], target: Target
) -> Entry:
    """`body(k, directory, result, *arguments)` gets int64s, and leaves one at `result`.

    It and all that it calls by name run on the `plainest` processor, so it can look for a better.
    """
    k = Kernel(plainest(target))
    pointers = [Pointer(k.function, k.function.parameter("ptr"), I64) for _ in range(2)]
    arguments = [
        Pointer(k.function, k.function.parameter(kind), I64).address
        if kind == "ptr"
        else Vec(k.function, k.function.parameter(kind), I32).to(I64)
        for kind in parameters
    ]
    body(k, *pointers, *arguments)
    return Entry(name, result, parameters, compile_function(k.function, name))


def bundle(
    entries: Sequence[Entry], functions: Sequence[Code], data: Sequence[Any], target: Target
) -> list[Any]:
    """The pieces of an object file. `data` has the pieces of its constant data, as memoryviews.

    LLVM sees only a marker and zeros in their place, which spares it reading weights as text.
    """
    size = sum(piece.nbytes for piece in data)
    padding, marker = max(_MARKER_BYTES - size, 0), os.urandom(_MARKER_BYTES)
    text = _module(entries, functions, marker, size + padding, target)
    with emission.llvm_lock:
        emission.finish()
        pipeline.keep_order(True)
        try:
            image = pipeline.machine(target).emit_object(pipeline.optimized(text, target))
        finally:
            pipeline.keep_order(False)
    start, view = image.index(marker), memoryview(image)
    return [view[:start], *data, bytes(padding), view[start + size + padding :]]


def _module(
    entries: Sequence[Entry], functions: Sequence[Code], marker: bytes, size: int, target: Target
) -> str:
    plain = _with_callees(each.code for each in entries)
    probes = [STACK_PROBE] if target.system == "windows" and target.is_x86 else []
    # Microsoft's and MinGW's libraries give their probes different names.
    common = "".join(f' "probe-stack"="{_symbol(probe)}"' for probe in probes)
    common += " uwtable" * (target.system == "windows")
    least = plainest(target)
    features = ",".join(f"+{feature}" for feature in sorted(least.features))
    anywhere = f'{common} "target-cpu"="{least.cpu}" "target-features"="{features}"'
    declarations: dict[str, str] = {}
    definitions = [
        _definition(code, anywhere if code in plain else common, declarations)
        for code in {**plain, **_with_callees([*functions, *probes])}
    ]
    zeros = f"[{size - len(marker)} x i8]"
    spelled = "".join(f"\\{byte:02X}" for byte in marker)
    addresses = ["null", "@bevel.data", *(f"@{_symbol(code)}" for code in functions)]
    return "\n".join(
        [
            f"@bevel.data = internal constant <{{[{len(marker)} x i8], {zeros}}}> "
            f'<{{[{len(marker)} x i8] c"{spelled}", {zeros} zeroinitializer}}>, '
            f"align {DATA_ALIGNMENT}",
            f"@bevel.directory = internal global [{len(addresses)} x ptr] "
            f"[{', '.join(f'ptr {address}' for address in addresses)}], align 8",
            *declarations.values(),
            *definitions,
            *(_wrapper(each, anywhere) for each in entries),
        ]
    )


def _with_callees(codes: Iterable[Code]) -> dict[Code, None]:
    found: dict[Code, None] = {}
    for code in codes:
        if code not in found:
            found |= {code: None, **_with_callees(code.callees)}
    return found


def _symbol(code: Code) -> str:
    """The kernel's name, for profilers, and enough of its digest."""
    return f"bevel.{code.symbol.rpartition('_')[0]}.{code.name[:12]}"


def _definition(code: Code, attributes: str, declarations: dict[str, str]) -> str:
    """A function under its own name. What it declares of other objects goes to `declarations`."""
    before, _, rest = code.image.decode().partition(f"define void @{PLACEHOLDER}")
    for line in before.splitlines():
        if not _CALLEE.search(line):
            declarations.setdefault(_DECLARED.findall(line)[0], line)
    rest = _CALLEE.sub(lambda match: f"@{_symbol(code.callees[int(match[1])])}", rest)
    return f"define internal void @{_symbol(code)}{rest.replace(')', f'){attributes}', 1)}"


def _wrapper(function: Entry, attributes: str) -> str:
    parameters = [f"{kind} %a{index}" for index, kind in enumerate(function.parameters)]
    arguments = ", ".join(["ptr @bevel.directory", "ptr %result", *parameters])
    return (
        f"define {function.result} @{function.name}({', '.join(parameters)}) "
        f"nounwind{attributes} {{\n%result = alloca i64\n"
        f"call void @{_symbol(function.code)}({arguments})\n{_RETURNS[function.result]}\n}}"
    )
