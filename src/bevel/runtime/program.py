"""A graph, and the variants that have been compiled from it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from bevel.dims import Sizes, Undecided
from bevel.errors import BevelError
from bevel.graph import Graph, copy_graph
from bevel.runtime.building.placement import Unsupported
from bevel.runtime.cache.freezing import Frozen
from bevel.runtime.context import Context
from bevel.runtime.signature import Spec
from bevel.runtime.variant import Variant

Match: TypeAlias = tuple[Variant, dict[str, Any]]

_MOST_VARIANTS = 32
_MOST_EXPLORED = 4


class Program:
    """`inherited` names the symbols that get their values from the caller, not from the inputs.

    It is None for a whole model. Any other program is a tail or a body, which a run may not reach.
    """

    def __init__(
        self, graph: Graph, context: Context, inherited: tuple[str, ...] | None = None
    ) -> None:
        self._frozen = Frozen(graph)
        self.context = context
        self.inherited = inherited or ()
        self._is_certain_to_run = inherited is None
        self.variants: tuple[Variant, ...] = ()

    @property
    def graph(self) -> Graph:
        return self._frozen.graph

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
        # A warm start runs stored variants, and so never imports the passes.
        from bevel.runtime.building.build import build_variant
        from bevel.runtime.specializing.specialize import specialize

        self.context.report("inferring shapes")
        outer = {name: inherited.get(name) for name in self.inherited}
        done = specialize(copy_graph(self.graph), self.context.placer, specs, outer, choices)
        signature = done.inputs.signature
        variant = next((v for v in self.variants if v.signature.same_as(signature)), None)
        if variant is None:
            variant = build_variant(done, self.context)
            self.variants = (*self.variants[1 - _MOST_VARIANTS :], variant)
            self.context.compiled_count += 1
        return variant

    def _matches(self, specs: Sequence[Spec | None], inherited: Sizes) -> list[Match]:
        tried = ((variant, variant.signature.match(specs, inherited)) for variant in self.variants)
        return [(variant, sizes) for variant, sizes in tried if sizes is not None]


def shared_program(graph: Graph, context: Context, bound: Collection[str]) -> Program:
    """A program whose caller binds the symbols `bound`. Equal graphs get the same one."""
    from bevel.runtime.specializing.carving import forget_inference, outer_symbols, structure

    forget_inference(graph)
    inherited = tuple(sorted(name for name in outer_symbols(graph) if name in bound))
    program = Program(graph, context, inherited)
    return context.programs.setdefault((structure(graph), inherited), program)


def _cover_all_branches(matches: Sequence[Match]) -> bool:
    """Whether the open branches that these variants took make up a whole tree of decisions."""
    paths = set()
    for variant, sizes in matches:
        paths.add(tuple(b for b in variant.branches if not b.symbols <= sizes.keys()))
    return sum(0.5 ** len(path) for path in paths) >= 1
