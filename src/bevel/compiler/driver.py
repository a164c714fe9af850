"""The compiler of one session, and its stages in order."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence

from bevel.backends import Backend
from bevel.compiler import build, prepare
from bevel.compiler.decoding.step import step_graph
from bevel.compiler.decoding.tighten import tighten
from bevel.compiler.placement import Placer
from bevel.compiler.programs import Programs
from bevel.compiler.screening import refuse_unknown_operators
from bevel.compiler.specialize.walk import specialize
from bevel.dims import Sizes
from bevel.graph import Graph, Model, copy_graph, scopes, walk
from bevel.program.context import Context
from bevel.program.decoder import Decoder
from bevel.program.entry import Entry
from bevel.program.feeds import Port
from bevel.program.signature import Spec
from bevel.program.variants import GraphHolder, Program, Variant
from bevel.system.draws import DRAWS, Draws
from bevel.system.memory import release_file_pages


class Compiler:
    def __init__(
        self,
        context: Context,
        backends: Sequence[Backend],
        pins: Mapping[int | str, Backend],
        hold: Callable[[Graph], GraphHolder],
    ) -> None:
        self.placer = Placer(backends, pins)
        self._programs = Programs(context, hold)

    def take(self, model: Model) -> Graph:
        """A copy of the model's graph in ONNX's operators, which the pins now refer to."""
        graph = prepare.runnable_graph(model)
        self.placer.resolve_pins(graph)
        refuse_unknown_operators(graph, self.placer)
        return graph

    def entry(
        self,
        graph: Graph,
        ports: Sequence[Port],
        outputs: tuple[str, ...] | None = None,
        overridden: Collection[str] = (),
    ) -> Entry:
        return prepare.make_entry(graph, self._programs, ports, outputs, overridden)

    def decoder(self, graph: Graph) -> Decoder:
        return self._programs.decoder(*step_graph(graph))

    def variant(
        self, program: Program, specs: Sequence[Spec | None], inherited: Sizes, choices: list[bool]
    ) -> Variant:
        """The variant for some arguments. It is one of the program's own if that assumed the same.

        `choices` settles the branches that the arguments leave open, and grows to cover them all.
        """
        program.context.report("inferring shapes")
        outer = {name: inherited.get(name) for name in program.inherited}
        done = specialize(copy_graph(program.graph), self.placer, specs, outer, choices)
        steady = tighten(done) if isinstance(program, Decoder) else None
        signature = done.inputs.signature
        for variant in program.variants:
            if variant.signature.same_as(signature):
                return variant
        stretch = build.divide(done, self._programs)
        _count_draws(stretch.graph, program.context)
        placements = build.place(stretch, self.placer, program.context)
        table = build.compile_partitions(stretch, placements, program.context)
        variant = build.assemble(done, stretch, placements, table, self._programs)
        if isinstance(program, Decoder) and steady is not None:
            program.steady[variant] = steady
        for _, body in scopes(program.graph):
            for value in body.constants:
                release_file_pages(value.contents)
        return variant


def _count_draws(graph: Graph, context: Context) -> None:
    """Gives all copies of a seeded node, in any variant or unrolled trip, the same count."""
    for node in walk(graph):
        if "seed" in node.attributes:
            key = node.origins, repr(node.attributes["seed"])
            node.meta[DRAWS] = context.draws.setdefault(key, Draws())
