"""A program compiled for the feeds that pass one set of guards.

A run keeps its values in a list of slots: first the inputs, then the arrays made new for each run,
then all the rest, which stay the same for as long as the shapes do. Steps name slots by index.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from bevel.backends import Compiled, Memory
from bevel.backends.known import KnownValues
from bevel.backends.protocol import Interpret
from bevel.dims import Dim, Expr
from bevel.graph import Array, DType, Origin, TensorType
from bevel.runtime.report.plan import PlannedFallback
from bevel.runtime.running.arena import Layout
from bevel.runtime.signature import Shapes, Signature

if TYPE_CHECKING:
    from bevel.runtime.program import Program
    from bevel.runtime.running.loops import HostLoop


class Partition(NamedTuple):
    """A compiled partition. `buffers` picks its own out of those of the layout `layout`."""

    backend: str
    compiled: Compiled
    slots: tuple[int, ...]
    layout: int
    buffers: slice
    origins: tuple[Origin, ...]
    ticks: int


class Copy(NamedTuple):
    """Takes one value between the host and a device."""

    value: str
    size: Dim
    device: Memory
    inward: bool
    slots: tuple[int, int]


class HostStep(NamedTuple):
    """A node that makes its own arrays, since nothing can tell their types before it has run."""

    op: str
    origins: tuple[Origin, ...]
    backend: str
    function: Interpret | HostLoop
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


class Resident(NamedTuple):
    """A value that passes between partitions, in the buffer `buffer` of a layout."""

    slot: int
    layout: int
    buffer: int
    dtype: DType


@dataclass(eq=False)
class Variant:
    """`steps` run first, then `host_steps`. `results` are the outputs, or the tail's inputs."""

    signature: Signature
    branches: tuple[Expr, ...]
    steps: Sequence[Partition | Copy]
    host_steps: Sequence[HostStep]
    tail: Program | None
    results: tuple[int, ...]
    result_types: Sequence[TensorType]
    result_shapes: Shapes
    fresh: Sequence[tuple[str, DType]]
    residents: Sequence[Resident]
    shapes: Shapes
    """Those of `fresh`, then those of `residents`."""
    fixed: Sequence[Array | Any]
    """The slots after the fresh ones: a block for each layout, constants, and places to fill."""
    known: KnownValues
    known_slots: Sequence[int]
    layouts: Sequence[Layout]
    fallbacks: Sequence[PlannedFallback]
    shape_nodes: tuple[Origin, ...]

    @property
    def first_fixed(self) -> int:
        return len(self.signature.types) + len(self.fresh)

    @property
    def is_whole(self) -> bool:
        """Whether `steps` alone give the outputs."""
        return self.tail is None and not self.host_steps
