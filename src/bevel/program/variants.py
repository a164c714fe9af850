"""A program is a graph with its variants, each compiled for the feeds that pass some guards.

A run keeps its values in a list of slots: first the inputs, then the arrays made new for each run,
then all the rest, which stay the same for as long as the shapes do. Steps name slots by index.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

from bevel.backends import Compiled, Memory
from bevel.backends.known import KnownValues
from bevel.backends.protocol import Interpret
from bevel.dims import Dim, Expr, Sizes, Undecided
from bevel.errors import BevelError, Unsupported
from bevel.graph import Array, DType, Graph, Origin, TensorType
from bevel.program.buffers import ArenaMap
from bevel.program.context import Context
from bevel.program.signature import Shapes, Signature, Spec

_MOST_VARIANTS = 32
_MOST_EXPLORED = 4


class Partition(NamedTuple):
    """A compiled partition. `buffers` picks its own out of those of the map `arena_map`."""

    backend: str
    compiled: Compiled
    slots: tuple[int, ...]
    arena_map: int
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


@dataclass(frozen=True)
class HostLoop:
    """`stacked` has the declared type of each scan output of the body, and its axis of trips.

    `body` makes one trip, or if `is_batched`, as many as one `bevel.Loop` has room for.
    """

    name: str
    body: Program
    is_batched: bool
    has_limit: bool
    has_condition: bool
    counter_ranks: tuple[int, int]
    state_count: int
    stacked: tuple[tuple[TensorType, int], ...]
    wanted: tuple[int, ...]
    listed: tuple[int, ...] = ()
    """The states that are sequences, for which the body gives only the item to append."""
    itemized: tuple[tuple[int, str], ...] = ()
    """The captures of which the body also takes the trip's item, and the nodes that asked."""


class HostStep(NamedTuple):
    """A node that makes its own arrays, since nothing can tell their types before it has run."""

    op: str
    origins: tuple[Origin, ...]
    backend: str
    function: Interpret | HostLoop
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


class Resident(NamedTuple):
    """A value that passes between partitions, in the buffer `buffer` of an arena's map."""

    slot: int
    arena_map: int
    buffer: int
    dtype: DType


@dataclass(frozen=True)
class PlannedFallback:
    """`reasons` pairs each backend that was preferred to `backend` with why it declined."""

    origins: tuple[Origin, ...]
    op: str
    backend: str
    reasons: tuple[tuple[str, str], ...]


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
    """The slots after the fresh ones: a block for each arena, constants, and places to fill."""
    known: KnownValues
    known_slots: Sequence[int]
    arena_maps: Sequence[ArenaMap]
    fallbacks: Sequence[PlannedFallback]
    shape_nodes: tuple[Origin, ...]

    @property
    def first_fixed(self) -> int:
        return len(self.signature.types) + len(self.fresh)

    @property
    def is_whole(self) -> bool:
        """Whether `steps` alone give the outputs."""
        return self.tail is None and not self.host_steps


Match: TypeAlias = tuple[Variant, dict[str, Any]]


class GraphHolder(Protocol):
    """A stored program reads its graph only when it needs a new variant."""

    @property
    def graph(self) -> Graph: ...


class Program:
    """`inherited` names the symbols that get their values from the caller, not from the inputs.

    It is None for a whole model. Any other program is a tail or a body, which a run may not reach.
    """

    def __init__(
        self, source: GraphHolder, context: Context, inherited: tuple[str, ...] | None = None
    ) -> None:
        self._source = source
        self.context = context
        self.inherited = inherited or ()
        self._is_certain_to_run = inherited is None
        self.variants: tuple[Variant, ...] = ()

    @property
    def graph(self) -> Graph:
        return self._source.graph

    def first_match(self, specs: Sequence[Spec | None], inherited: Sizes) -> Match | None:
        """The variant for the arguments of a real run, if it has been compiled."""
        for variant in self.variants:
            if (sizes := variant.signature.match(specs, inherited)) is not None:
                return variant, sizes
        return None

    def variant_for(self, specs: Sequence[Spec | None], inherited: Sizes) -> Match:
        """As `first_match`, but compiled now if there is none."""
        if match := self.first_match(specs, inherited):
            return match
        with self.context.compiling():
            if match := self.first_match(specs, inherited):
                return match
            try:
                variant = self._compile(specs, inherited, [])
            except Undecided as doubt:
                raise BevelError(f"the sizes of this feed do not settle {doubt}") from None
        bound = variant.signature.match(specs, inherited)
        if bound is None:
            raise BevelError("the sizes of this feed contradict what the model requires of them")
        return variant, bound

    def candidates(self, specs: Sequence[Spec | None], sizes: Sizes) -> tuple[list[Match], bool]:
        """The variants that arguments known only in part may need, and whether that is all.

        It compiles a few, taking both sides of open branches. A side that is invalid under the
        usual assumptions is left for the feed that takes it.
        """
        inherited = {name: sizes[name] for name in self.inherited if name in sizes}
        found = self._matches(specs, inherited)
        if not _cover_all_branches(found):
            with self.context.compiling():
                self._explore(specs, inherited)
            found = self._matches(specs, inherited)
        return found, _cover_all_branches(found)

    def has_variants_for(self, specs: Sequence[Spec | None], inherited: Sizes) -> bool:
        """Whether those compiled so far serve every feed that arguments known in part may be."""
        return _cover_all_branches(self._matches(specs, inherited))

    def _explore(self, specs: Sequence[Spec | None], inherited: Sizes) -> None:
        paths: list[list[bool]] = [[]]
        for _ in range(_MOST_EXPLORED):
            choices = paths.pop(0)
            fixed = len(choices)
            with suppress(Undecided):
                try:
                    self._compile(specs, inherited, choices)
                except Unsupported:
                    raise
                except BevelError:
                    if self._is_certain_to_run and not choices:
                        raise
            paths += [[*choices[:depth], False] for depth in range(fixed, len(choices))]
            if not paths:
                break

    def _compile(
        self, specs: Sequence[Spec | None], inherited: Sizes, choices: list[bool]
    ) -> Variant:
        variant: Variant = self.context.compiler.variant(self, specs, inherited, choices)
        if variant not in self.variants:
            self.variants = (*self.variants[1 - _MOST_VARIANTS :], variant)
            self.context.compiled_count += 1
        return variant

    def _matches(self, specs: Sequence[Spec | None], inherited: Sizes) -> list[Match]:
        tried = ((variant, variant.signature.match(specs, inherited)) for variant in self.variants)
        return [(variant, sizes) for variant, sizes in tried if sizes is not None]


def _cover_all_branches(matches: Sequence[Match]) -> bool:
    """Whether the open branches that these variants took make up a whole tree of decisions."""
    paths = set()
    for variant, sizes in matches:
        paths.add(tuple(b for b in variant.branches if not b.symbols <= sizes.keys()))
    return sum(0.5 ** len(path) for path in paths) >= 1
