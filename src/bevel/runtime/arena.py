"""A runner's block of working memory."""

from __future__ import annotations

from typing import Any

from bevel.backends import Memory
from bevel.program.buffers import HostMemory


class Arena:
    """One runner's block in one memory. It only grows, and what it held is then lost."""

    def __init__(self, memory: Memory | None) -> None:
        self.memory = HostMemory() if memory is None else memory
        self.size = 0
        self.block: Any = self.memory.allocate(0 if memory is None else memory.alignment)

    def grow(self, size: int) -> None:
        self.block = self.memory.allocate(size)
        self.size = size
