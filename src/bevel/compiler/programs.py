"""Making the programs of one session."""

from collections.abc import Callable, Collection, Hashable, Sequence
from weakref import WeakValueDictionary

from bevel.compiler.specialize.carving import forget_inference, outer_symbols, structure
from bevel.graph import Graph
from bevel.program.context import Context
from bevel.program.decoder import Buffer, Decoder
from bevel.program.variants import GraphHolder, Program


class Programs:
    """`hold` wraps a graph in what the session stores it as."""

    def __init__(self, context: Context, hold: Callable[[Graph], GraphHolder]) -> None:
        self.context = context
        self._hold = hold
        self._shared: WeakValueDictionary[Hashable, Program] = WeakValueDictionary()

    def whole(self, graph: Graph) -> Program:
        return Program(self._hold(graph), self.context)

    def decoder(self, graph: Graph, buffers: Sequence[Buffer]) -> Decoder:
        return Decoder(self._hold(graph), self.context, buffers)

    def part(self, graph: Graph, bound: Collection[str]) -> Program:
        """A tail or a body, whose caller binds the symbols `bound`. Equal graphs get the same."""
        forget_inference(graph)
        inherited = tuple(sorted(name for name in outer_symbols(graph) if name in bound))
        program = Program(self._hold(graph), self.context, inherited)
        return self._shared.setdefault((structure(graph), inherited), program)
