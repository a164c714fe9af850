"""What the runtime asks of a backend."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeAlias, runtime_checkable

from bevel.backends.weights import Weights
from bevel.dims import Dim, Sizes
from bevel.graph import Array, Graph, Node, Origin


@dataclass(frozen=True)
class Options:
    """The session's choices. `argument` is what follows the colon in "name:argument".

    `weights` holds the constants of all that the session compiles for the host.
    """

    threads: int = 1
    precision: str = "float32"
    argument: str = ""
    weights: Weights = field(default_factory=Weights, compare=False, repr=False)


class Memory(Protocol):
    """A device's memory. Backends that give the same object share values without copies."""

    name: str
    alignment: int

    def allocate(self, size: int) -> Any:
        """A block of `size` bytes: an arena."""

    def view(self, block: Any, offset: int, dtype: Any, shape: tuple[int, ...]) -> Any:
        """A C-contiguous tensor inside a block."""

    def copy_in(self, source: Array, target: Any) -> None: ...

    def copy_out(self, source: Any, target: Array) -> None:
        """Returns once `target` holds the values."""


class Buffer(NamedTuple):
    """Working memory that a partition needs from its kernel `first` to its kernel `last`."""

    name: str
    size: Dim
    first: int
    last: int


class KernelInfo(NamedTuple):
    """One kernel, as plans and profiles show it."""

    name: str
    origins: tuple[Origin, ...]
    flops: Dim = 0
    once_per_shape: bool = False


Launch: TypeAlias = Callable[[tuple[Any, ...]], None]
"""Runs a partition on one tuple: its inputs, then its outputs, then the arena's block.

All are of the backend's memory; on the host they are aligned, C-contiguous NumPy arrays, and no
output overlaps an input. A launch belongs to one runner, so it is never entered twice at once.
"""


class Compiled:
    """A compiled partition. It never changes, and all runners and threads share it."""

    kernels: Sequence[KernelInfo] = ()
    buffers: Sequence[Buffer] = ()
    weight_bytes: int = 0

    def reshape(self, sizes: Sizes, offsets: Sequence[int]) -> Launch:
        """Binds the graph's symbols, and the place of each of `buffers` in the arena."""
        raise NotImplementedError

    def held_bytes(self, launch: Launch) -> int:
        """The memory that a launch keeps for itself, outside the arena."""
        return 0

    def profile(self, launch: Launch, tensors: tuple[Any, ...]) -> Sequence[float] | None:
        """Runs `launch` and gives the seconds of each of `kernels`; None without running if not."""
        return None


class Backend(Protocol):
    """Made as `factory(options)`. `memory` is None for the host's.

    A backend sees the file's own operators, unless it has the attribute `lowered = True`, which
    asks for Bevel's core operators. If it takes "bevel.ShapeFusion", it supplies the values that
    follow from shapes itself; otherwise they are inputs of its partitions. If it has a method
    `output_types(node)`, that is asked to type operators for which Bevel has no rule, and gives a
    `TensorType` for each output, or None.
    """

    name: str
    memory: Memory | None

    def declines(self, node: Node) -> str | None:
        """Why this backend cannot run a node whose types are complete; None if it can."""

    def compile(self, partition: Graph) -> Compiled:
        """Compiles a graph of nodes that it took. The graph is the backend's to change."""


Interpret: TypeAlias = Callable[[Sequence[Any]], Sequence[Any]]
"""Maps a partition's inputs to its outputs, on the host. Several threads may call it at once."""


@runtime_checkable
class Interpreter(Protocol):
    """A backend that also runs nodes whose output types only running can tell.

    Its `declines` is asked about such nodes too. A sequence is a list, and an empty optional None.
    """

    def interpret(self, partition: Graph) -> Interpret: ...
