"""What one run of the benchmark was asked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.workloads import WORKLOADS, Workload

Row = dict[str, Any]


@dataclass(frozen=True)
class Settings:
    names: list[str]
    threads: list[int]
    seconds: float = 1.5
    rounds: int = 5
    precision: str = "float32"
    tiny: Path | None = None
    peers: list[str] | None = None
    decoder: Path | None = None
    operators: Sequence[str] = ()

    def path(self, name: str) -> Path:
        return WORKLOADS[name].path(self.tiny)

    def peers_of(self, workload: Workload) -> list[str]:
        """Those to time: the ones asked for, or all if none of those runs the workload."""
        return [peer for peer in workload.peers if peer in (self.peers or ())] or [*workload.peers]
