"""Products of two computed stacks of matrices.

Both factors become 16-bit numbers with their zero points taken off, which no instruction can
saturate and which leaves nothing to correct afterwards.
"""

from bevel.backends.cpu.int8.panels import Panels
from bevel.backends.cpu.int8.product import Windows, multiply
from bevel.backends.cpu.int8.results import Results
from bevel.backends.cpu.int8.staging import cover
from bevel.backends.cpu.int8.tile import Tile
from bevel.backends.cpu.kernels.copying import copy, fill, with_unit_axis
from bevel.backends.cpu.kernels.walk import Walk
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor, dense_strides, typical
from bevel.dims import ceil_div, product
from bevel.jit.commands import Command
from bevel.jit.dot import wide_factors
from bevel.jit.memory import Chunk, Pointer
from bevel.jit.values import I16, I32, Vec


def multiply_stacks(
    s: Schedule, a: Tensor, b: Tensor, a_zero: Tensor, b_zero: Tensor, out: Results
) -> None:
    """The zero points broadcast to their factors, and those to the stack of `out`."""
    stack = out.tensor.shape[:-2] if out.is_stack else ()
    lead, (depth, columns) = out.tensor.shape[:-1], b.shape[-2:]
    tile = Tile.best(s.target, wide_factors(s.target), typical(columns))
    width, length = tile.vectors * s.target.lanes, ceil_div(depth, 2)
    count, groups = ceil_div(columns, width), product(stack)

    left = s.allocate(I16, (*lead, 2 * length))
    _centre(s, a, a_zero, left.slice(-1, 0, depth))
    is_turned = b.is_unit(-2) and not b.is_unit(-1)
    order = [*range(len(stack)), *(len(stack) + axis for axis in ((1, 0) if is_turned else (0, 1)))]
    right = s.allocate(I16, (*stack, 2 * length, count * width), order)
    _centre(s, b, b_zero, right.slice(-2, 0, depth).slice(-1, 0, columns))
    fill(s, right.slice(-2, depth, 2 * length - depth))

    words = s.allocate(I32, (groups, count, length, width))
    if is_turned:
        shape = (groups, count, width, length)
        pairs = Tensor(right.storage, I32, shape, dense_strides(shape))
        copy(s, pairs.permute((0, 1, 3, 2)), words)
    else:
        cost = length * tile.vectors * 2
        s.launch(
            _interleave, right, words, count, length, items=groups * count, cost=cost, width=width
        )
    rows = product(out.image)
    windows = Windows(left, None, (rows,), (2 * length,), group_stride=rows * 2 * length)
    multiply(s, windows, tile, Panels(words, length), groups, out)


def _centre(s: Schedule, x: Tensor, zero: Tensor, target: Tensor) -> None:
    axis = target.order[-1] - target.rank
    tensors = [target, *(t.broadcast_to(target.shape) for t in (with_unit_axis(s, x, axis), zero))]
    walk = Walk.over(tensors, target.order)
    s.launch(_centre_bytes, walk, items=walk.items, cost=walk.block_size // 8)


def _centre_bytes(k: Command, walk: Walk) -> None:
    for (target, x, zero), rows, columns in walk.blocks(k):
        is_dense = target.step is None and x.step is None
        for row in k.range(rows):
            shared = zero.row(row)[0].to(I16)
            for start, lanes in cover(k, columns, (4 * k.lanes, k.lanes, 1) if is_dense else (1,)):
                chunk = Chunk(start, lanes)
                point = shared if isinstance(zero.step, tuple) else zero.load(row, chunk).to(I16)
                target.at(row, start).first.store(x.load(row, chunk).to(I16) - point)


def _interleave(
    k: Command, rows: Pointer, words: Pointer, count: Vec, length: Vec, *, width: int
) -> None:
    """Makes a panel's words from each two rows."""
    order = [i // 2 + i % 2 * width for i in range(2 * width)]
    for item in k.items():
        matrix, panel = k.unravel(item, [0, count])
        for word in k.range(length):
            even = rows + ((matrix * length + word) * 2 * count + panel) * width
            both = even.load(width).shuffle(order, (even + count * width).load(width))
            (words + (item * length + word) * width).store(both.bitcast(I32))
