"""The sizes of the processor's caches."""

import sys
from contextlib import suppress
from pathlib import Path

from bevel.system import macos

if sys.platform == "win32":
    from bevel.system.windows import processor as windows

# Virtual machines report all sorts of things.
_PLAUSIBLE = {1: range(16 << 10, 256 << 10), 2: range(128 << 10, 8 << 20)}


def cache_bytes(processor: Path = Path("/sys/devices/system/cpu/cpu0")) -> dict[int, int]:
    """One core's share of the first two levels of data cache, where the system tells it.

    Cores may differ. Asking always the same one gives every process the same answer.
    """
    found = {} if processor.exists() else _of_other_systems()
    for folder in processor.glob("cache/index*"):
        with suppress(OSError, ValueError, ZeroDivisionError):
            if (folder / "type").read_text().strip() != "Instruction":
                size = int((folder / "size").read_text().strip().removesuffix("K")) << 10
                threads = _count(processor / "topology/thread_siblings")
                cores = _count(folder / "shared_cpu_map") // threads
                found[int((folder / "level").read_text())] = size // cores
    return {level: size for level, size in found.items() if size in _PLAUSIBLE.get(level, ())}


def _count(mask: Path) -> int:
    return int(mask.read_text().replace(",", ""), 16).bit_count()


def _of_other_systems() -> dict[int, int]:
    if sys.platform == "win32":
        return windows.cache_bytes()
    if sys.platform != "darwin":
        return {}
    first, second = (
        macos.ask(f"hw.perflevel0.{name}") or macos.ask(f"hw.{name}")
        for name in ("l1dcachesize", "l2cachesize")
    )
    return {1: first, 2: second // max(macos.ask("hw.perflevel0.cpusperl2"), 1)}
