"""Plans and profiles, as plain data. A size of None depends on data, and so is not known yet."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from bevel.graph import Origin
from bevel.program.variants import PlannedFallback


@dataclass(frozen=True)
class PlannedKernel:
    name: str
    origins: tuple[Origin, ...]
    flops: int | None
    once_per_shape: bool = False


@dataclass(frozen=True)
class PlannedPartition:
    """Its kernels take one tick each, from `tick` on. A Loop run from Python has a `body`."""

    backend: str
    memory: str
    tick: int
    origins: tuple[Origin, ...]
    kernels: tuple[PlannedKernel, ...]
    weight_bytes: int
    body: tuple[Segment, ...] = ()


@dataclass(frozen=True)
class PlannedCopy:
    value: str
    source: str
    target: str
    tick: int
    bytes: int | None


@dataclass(frozen=True)
class PlannedBuffer:
    """Alive from the tick `first` to the tick `last`, both included."""

    name: str
    offset: int | None
    bytes: int | None
    first: int
    last: int


@dataclass(frozen=True)
class PlannedArena:
    """`lower_bound` is the most bytes that are alive at once."""

    memory: str
    bytes: int | None
    lower_bound: int | None
    buffers: tuple[PlannedBuffer, ...]


@dataclass(frozen=True)
class Segment:
    """A stretch of the model whose sizes are all known when it starts.

    Segments run in order of `depth`. Of those with one depth only one runs, and `conditions` says
    when. `shape_nodes` are the nodes that were fused into arithmetic done once for each shape.
    """

    depth: int
    conditions: tuple[str, ...]
    steps: tuple[PlannedPartition | PlannedCopy, ...]
    arenas: tuple[PlannedArena, ...]
    fallbacks: tuple[PlannedFallback, ...]
    shape_nodes: tuple[Origin, ...]

    @property
    def partitions(self) -> list[PlannedPartition]:
        return [step for step in self.steps if isinstance(step, PlannedPartition)]

    @property
    def copies(self) -> list[PlannedCopy]:
        return [step for step in self.steps if isinstance(step, PlannedCopy)]


def numbered(segments: Sequence[Segment], prefix: str = "") -> Iterator[tuple[str, Segment]]:
    """Each segment, followed by those of its loops' bodies: "1", "1.1", "1.2", "2"."""
    for number, segment in enumerate(segments, 1):
        yield f"{prefix}{number}", segment
        bodies = [inner for partition in segment.partitions for inner in partition.body]
        yield from numbered(bodies, f"{prefix}{number}.")


@dataclass(frozen=True)
class Plan:
    """Segments share one arena in each memory, and `arena_bytes` is the sum of those arenas.

    With `depends_on_data`, the totals leave out what only running can tell.
    """

    inputs: dict[str, tuple[int | None, ...] | None]
    outputs: dict[str, tuple[int | None, ...] | None]
    segments: tuple[Segment, ...] = field(repr=False)
    arena_bytes: int
    lower_bound: int
    weight_bytes: int
    depends_on_data: bool

    @property
    def partitions(self) -> list[PlannedPartition]:
        return [each for _, segment in numbered(self.segments) for each in segment.partitions]

    @property
    def copies(self) -> list[PlannedCopy]:
        return [each for _, segment in numbered(self.segments) for each in segment.copies]

    @property
    def fallbacks(self) -> list[PlannedFallback]:
        return [each for _, segment in numbered(self.segments) for each in segment.fallbacks]

    @property
    def flops(self) -> dict[str, int]:
        """For each backend, over all the segments, as far as their sizes are known."""
        totals: dict[str, int] = {}
        for partition in self.partitions:
            work = sum(kernel.flops or 0 for kernel in partition.kernels)
            totals[partition.backend] = totals.get(partition.backend, 0) + work
        return totals

    def to_json(self) -> dict[str, Any]:
        """What `bevel plan --json` prints."""
        from bevel.report.records import plan_record

        return plan_record(self)

    def write_html(self, path: str | os.PathLike[str], title: str = "") -> None:
        from bevel.report.page import write_page

        write_page(path, title, self, ())

    def __str__(self) -> str:
        from bevel.report.text import plan_text

        return plan_text(self)


@dataclass(frozen=True)
class Timing:
    """One kernel or copy. In a Loop it is called many times; `flops` and `seconds` are the sums."""

    name: str
    backend: str
    origins: tuple[Origin, ...]
    flops: int
    start: float
    seconds: float
    calls: int = 1

    @property
    def gflops(self) -> float:
        """Billions of operations a second."""
        return self.flops / self.seconds / 1e9 if self.seconds else 0.0


@dataclass(frozen=True)
class Profile:
    """`plan` is of the segments that ran. `timings` follow one another, in the order of the run."""

    plan: Plan
    timings: tuple[Timing, ...] = field(repr=False)

    @property
    def seconds(self) -> float:
        return sum(timing.seconds for timing in self.timings)

    def to_json(self) -> list[dict[str, Any]]:
        """A row for each kernel and copy, the slowest first."""
        from bevel.report.records import timing_records

        return timing_records(self.timings)

    def write_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes a file that Perfetto opens."""
        from bevel.report.trace import write_trace

        write_trace(path, self.timings)

    def write_html(self, path: str | os.PathLike[str], title: str = "") -> None:
        from bevel.report.page import write_page

        write_page(path, title, self.plan, self.timings)

    def __str__(self) -> str:
        from bevel.report.text import timings_text

        return timings_text(self.timings)
