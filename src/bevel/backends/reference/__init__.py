"""The backend of last resort: node by node, in NumPy."""

from bevel.backends.protocol import Compiled, Interpret, Options
from bevel.graph import Graph, Node


class Reference:
    """Its imports are late, since a warm start opens this backend and mostly never uses it."""

    name = "reference"
    memory = None

    def declines(self, node: Node) -> str | None:
        from bevel.ops.evaluate import unknown_operator

        return None if node.op == "bevel.ShapeFusion" else unknown_operator(node)

    def compile(self, partition: Graph) -> Compiled:
        from bevel.backends.reference.interpreter import Interpreted

        return Interpreted(partition)

    def interpret(self, partition: Graph) -> Interpret:
        from bevel.backends.reference.interpreter import Interpreted, OneNode

        return OneNode(partition) if len(partition) == 1 else Interpreted(partition).run


def create(options: Options) -> Reference:
    return Reference()
