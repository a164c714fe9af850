"""A Split only moves elements, so a model that declares pieces of another type is refused."""

from bevel.errors import BevelError, quoted
from bevel.graph import Graph, Node, present, walk

_DECLARED = "declared_pieces"


def note_declared_pieces(graph: Graph) -> None:
    """Inference replaces declared types, and only then is the type of each Split's input known."""
    for node in walk(graph):
        if node.op == "Split" and not graph.types_are_stale:
            node.meta[_DECLARED] = [(piece.name, piece.type) for piece in present(node.outputs)]


def prepare_split(split: Node) -> None:
    """Checks the pieces and names them all: even one that nothing reads places those after it."""
    whole = split.input(0)
    for name, declared in split.meta.get(_DECLARED, ()):
        if whole is None or whole.type.dtype is None or declared.dtype is None:
            continue
        if declared.dtype != whole.type.dtype:
            raise BevelError(
                f"{split}: its output {quoted(name)} is declared {declared.dtype.name}, "
                f"but its input is {whole.type.dtype.name}"
            )
    split.outputs = tuple(value or split.graph.new_value() for value in split.outputs)
    split.graph.attach(split)
