"""The floats of a block-quantized matrix: all of them, or rows read from a product's strips."""

from bevel.backends.cpu.int4.strips import Coding, Strips, in_strips
from bevel.backends.cpu.kernels.copying import laid_out
from bevel.backends.cpu.registry import emitter
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor
from bevel.graph import Node
from bevel.jit.commands import Command
from bevel.jit.memory import Pointer
from bevel.jit.values import F32, I32, I64, U32, Vec, select
from bevel.ops.blocks import Blocked


@emitter("bevel.BlockMatrix")
def block_matrix(s: Schedule, *_: Tensor, node: Node) -> Tensor:
    """For readers that have no kernel on codes."""
    return Tensor.of(Blocked.of(node).dequantized())


@emitter("bevel.BlockGather")
def block_gather(
    s: Schedule, indices: Tensor, *_: Tensor, node: Node, depth: int, checked: int = 0
) -> Tensor:
    matrix = Blocked.of(node)
    strips, coding = in_strips(matrix, s.target)
    out = s.allocate(F32, (*indices.shape, strips.groups * coding.group))
    s.launch(
        _dequantize_rows,
        out,
        laid_out(s, indices),
        strips,
        len(matrix.codes),
        items=indices.size,
        cost=2 * depth,
        complaint=f"index {{}} is out of range for an axis of size {len(matrix.codes)}",
        coding=coding,
        checked=bool(checked),
    )
    return out.slice(out.rank - 1, 0, depth)


def _dequantize_rows(
    k: Command,
    out: Pointer,
    indices: Pointer,
    strips: Strips,
    size: Vec,
    *,
    coding: Coding,
    checked: bool,
) -> None:
    shifts = k.constant([i % coding.per_word * coding.bits for i in range(coding.group)], U32)
    for item in k.items():
        index = indices[item].to(I64)
        inside = (index >= -size) & (index < size)
        if checked:
            k.check(inside, index)
        index = select(inside, select(index < 0, index + size, index), 0)
        strip, lane = strips.after(index // k.lanes), index % k.lanes
        for group in k.range(strips.groups):
            words = k.constant(0, I32, coding.group)
            for number, place in enumerate(strip.words(k, coding, group)):
                words = words.with_lane(number, place[lane])
            words = words.shuffle([i // coding.per_word for i in range(coding.group)]).bitcast(U32)
            codes = (words >> shifts & (1 << coding.bits) - 1).bitcast(I32).to(F32)
            zero, scale = (f(k, coding, group, lane).lane(0) for f in (strip.zeros, strip.scales))
            place = out + (item * strips.groups + group) * coding.group
            place.store(select(inside, (codes - zero) * scale, 0))
