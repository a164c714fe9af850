"""Any function of one byte, from a table."""

from bevel.backends.cpu.kernels.copying import laid_out
from bevel.backends.cpu.registry import emitter
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor
from bevel.dims import ceil_div
from bevel.jit.commands import Command
from bevel.jit.lookup import lookup, lookup_lanes
from bevel.jit.memory import Pointer
from bevel.jit.runs import cover
from bevel.jit.values import Vec, at_most

_BLOCK = 4096


@emitter("bevel.Lookup")
def look_up(s: Schedule, x: Tensor, table: Tensor) -> Tensor:
    out = s.allocate(table.dtype, x.shape, x.order)
    tensors = (tensor.as_bits() for tensor in (laid_out(s, x, x.order), table, out))
    s.launch(_look_up, *tensors, x.size, items=ceil_div(x.size, _BLOCK), cost=_BLOCK // 3)
    return out


def _look_up(k: Command, x: Pointer, table: Pointer, out: Pointer, size: Vec) -> None:
    first = k.begin * _BLOCK
    count = at_most(k.end * _BLOCK, size) - first
    for start, lanes in cover(k, count, (lookup_lanes(k.target), 1)):
        (out + first + start).store(lookup(table, (x + first + start).load(lanes)))
