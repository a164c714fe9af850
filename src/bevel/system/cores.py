"""How many threads this process may usefully run."""

import math
import os
import sys
from contextlib import suppress
from pathlib import Path

from bevel.system import macos

if sys.platform == "win32":
    from bevel.system.windows import processor as windows

_CGROUPS = Path("/sys/fs/cgroup")


def default_threads(cgroups: Path = _CGROUPS) -> int:
    """The cores that the affinity mask allows, capped by the container's CPU quota."""
    most = most_threads(cgroups)
    return min(_physical_cores(_allowed()) or most, most)


def most_threads(cgroups: Path = _CGROUPS) -> int:
    """Those that can run at once. Any more would only take turns, and hold the others up."""
    processors = len(_allowed()) or os.cpu_count() or 1
    return max(1, min([processors, *map(math.ceil, _quotas(cgroups))]))


def _allowed() -> set[int]:
    if sys.platform == "win32":
        return windows.allowed()
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()


def _physical_cores(processors: set[int]) -> int:
    """Two hardware threads of a core share its multipliers, so they count once. 0 if unknown."""
    if sys.platform == "win32":
        return windows.physical_cores(processors)
    if sys.platform == "darwin":
        # Apple's efficiency cores are several times slower, and a kernel waits for its last piece.
        return macos.ask("hw.perflevel0.physicalcpu") or macos.ask("hw.physicalcpu")
    topology = "/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    try:
        return len({Path(topology.format(number)).read_text() for number in processors})
    except OSError:
        return len(processors)


def _quotas(root: Path) -> list[float]:
    """The quota, in cores, of this process's control group and of each above it."""
    groups = {Path()}
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            group = Path(line.split(":", 2)[-1].lstrip("/"))
            groups |= {group, *group.parents}
    quotas = []
    for group in groups:
        version_1 = [root / "cpu" / group / f"cpu.cfs_{part}_us" for part in ("quota", "period")]
        for files in ([root / group / "cpu.max"], version_1):
            with suppress(OSError, ValueError, ZeroDivisionError):
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                if quota > 0:
                    quotas.append(quota / period)
    return quotas
