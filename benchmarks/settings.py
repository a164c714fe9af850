"""What one run of the benchmark was asked for."""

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

    def path(self, name: str) -> Path:
        return WORKLOADS[name].path(self.tiny)

    def peers_of(self, workload: Workload) -> list[str]:
        """The first peer always runs, since outputs are checked against it."""
        first, *others = workload.peers
        return [first, *(peer for peer in others if self.peers is None or peer in self.peers)]
