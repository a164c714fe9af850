"""The instruction sets that kernels are generated for."""

import os
import platform
import sys
from dataclasses import dataclass, replace
from functools import cache

from bevel.errors import BevelError, quoted
from bevel.system.caches import cache_bytes
from bevel.system.features import arm_features


@dataclass(frozen=True)
class Target:
    """`lanes` (float32s in a register) and `registers` shape the tiles; `features` gate opcodes.

    `l1` and `l2` are the bytes of data cache that one core has, which size the blocks.
    With `is_exported`, code stays text for `jit.bundle`, and any number of threads may run it.
    """

    name: str
    triple: str
    cpu: str
    features: frozenset[str]
    lanes: int
    registers: int
    l1: int
    l2: int
    is_exported: bool = False

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_emulated(self) -> bool:
        return self.name.endswith(_EMULATED)

    @property
    def system(self) -> str:
        if "windows" in self.triple:
            return "windows"
        return "macos" if "apple" in self.triple else "linux"

    @property
    def masks_stores(self) -> bool:
        """AVX2 can too, but on some processors that takes as long as a dozen plain stores."""
        return "avx512f" in self.features

    @property
    def has_fma(self) -> bool:
        return "fma" in self.features or not self.is_x86


_X86 = "x86_64-unknown-linux-gnu"
# Windows' calling convention in ELF objects, since LLVM's linker for COFF is not dependable.
_WINDOWS = "x86_64-pc-windows-elf"
_SSE = frozenset({"sse2", "ssse3", "sse4.1", "sse4.2"})
_AVX2 = _SSE | {"avx", "avx2", "fma", "f16c", "bmi", "bmi2"}
_AVX512 = _AVX2 | {"avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512cd"}

# With the usual caches of processors that have those instructions.
TARGETS = {
    target.name: target
    for target in (
        Target("avx512", _X86, "x86-64-v4", _AVX512, 16, 32, 32 << 10, 1 << 20),
        Target("avx2", _X86, "x86-64-v3", _AVX2, 8, 16, 32 << 10, 512 << 10),
        Target(
            "neon",
            "aarch64-unknown-linux-gnu",
            "generic",
            frozenset({"neon"}),
            4,
            32,
            64 << 10,
            512 << 10,
        ),
        Target("baseline", _X86, "x86-64-v2", _SSE, 4, 16, 32 << 10, 256 << 10),
    )
}
_EXTENSIONS = {
    "avx512": {"avx512vnni", "avx512bf16", "prfchw"},
    "avx2": {"avxvnni", "prfchw"},
    "neon": {"dotprod"},
    "baseline": set(),
}
_EMULATED = "-emulated"


@cache
def runnable_targets() -> dict[str, Target]:
    """What this processor can run, best first.

    "avx512-emulated" and the like have another target's lanes and tiles in this processor's
    instructions: slow, but they let any machine test the logic of every target's kernels.
    """
    import llvmlite.binding as llvm

    triple = llvm.get_process_triple()
    features: set[str] = set()
    if triple.startswith("x86_64"):
        features = {name for name, on in llvm.get_host_cpu_features().items() if on}
        triple = _WINDOWS if sys.platform == "win32" else triple
    elif triple.startswith(("aarch64", "arm64")) and sys.platform != "win32":
        features = arm_features()
    caches = cache_bytes()
    native = {
        name: replace(
            t,
            triple=triple,
            features=t.features | (_EXTENSIONS[name] & features),
            l1=caches.get(1, t.l1),
            l2=caches.get(2, t.l2),
        )
        for name, t in TARGETS.items()
        if t.features <= features
    }
    emulated = {
        name + _EMULATED: replace(best, name=name + _EMULATED, lanes=t.lanes, registers=t.registers)
        for best in list(native.values())[:1]
        for name, t in TARGETS.items()
        if name not in native
    }
    return native | emulated


def host_target() -> Target:
    """The best target, or the one that BEVEL_TARGET names."""
    targets = runnable_targets()
    if not targets:
        raise BevelError(
            "the cpu backend needs x86-64 with SSE4.2, or AArch64 on Linux or macOS, "
            f"not {platform.system()} on {platform.machine()}"
        )
    name = os.environ.get("BEVEL_TARGET", "").strip().lower() or next(iter(targets))
    if name not in targets:
        raise BevelError(
            f"BEVEL_TARGET is {quoted(name)}, but this processor can run only {', '.join(targets)}"
        )
    return targets[name]
