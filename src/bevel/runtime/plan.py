"""Plans and profiles, as plain data. A size of None depends on data, and so is not known yet."""

from __future__ import annotations

from dataclasses import dataclass

from bevel.graph import Origin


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
class PlannedFallback:
    """`reasons` pairs each backend that was preferred to `backend` with why it declined."""

    origins: tuple[Origin, ...]
    op: str
    backend: str
    reasons: tuple[tuple[str, str], ...]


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


@dataclass(frozen=True)
class Plan:
    """Segments share one arena in each memory, and `arena_bytes` is the sum of those arenas.

    With `depends_on_data`, the totals leave out what only running can tell.
    """

    inputs: dict[str, tuple[int | None, ...] | None]
    outputs: dict[str, tuple[int | None, ...] | None]
    segments: tuple[Segment, ...]
    arena_bytes: int
    lower_bound: int
    weight_bytes: int
    depends_on_data: bool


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


@dataclass(frozen=True)
class Profile:
    """`plan` is of the segments that ran. `timings` follow one another, in the order of the run."""

    plan: Plan
    timings: tuple[Timing, ...]

    @property
    def seconds(self) -> float:
        return sum(timing.seconds for timing in self.timings)
