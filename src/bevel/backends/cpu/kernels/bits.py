"""Bitcast, as a copy into memory that has two views."""

from bevel.backends.cpu.kernels.copying import copy
from bevel.backends.cpu.registry import emitter
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor, dense_strides
from bevel.graph import Node


@emitter("bevel.Bitcast")
def bitcast(s: Schedule, x: Tensor, *, node: Node) -> Tensor:
    """A view of the input would not do, since that may be aligned only for its own type."""
    y = s.allocate(node.output.dtype, node.output.shape)
    copy(s, x, Tensor(y.storage, x.dtype, x.shape, dense_strides(x.shape)))
    return y
