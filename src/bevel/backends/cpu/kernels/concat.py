"""Concat. A piece that was computed in its place (see `destinations`) is not copied."""

from bevel.backends.cpu.kernels.copying import copy
from bevel.backends.cpu.kernels.elementwise import leading_order
from bevel.backends.cpu.registry import emitter
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor
from bevel.dims import Dim
from bevel.graph import Node


@emitter("Concat")
def concat(s: Schedule, *pieces: Tensor, node: Node, axis: int) -> Tensor:
    result = s.result(node.output, leading_order(pieces))
    start: Dim = 0
    for piece in pieces:
        copy(s, piece, result.slice(axis, start, piece.shape[axis]))
        start += piece.shape[axis]
    return result
