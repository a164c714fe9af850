"""Products of two computed stacks of matrices.

Where bytes multiply quicker, they stay bytes, and the zero points are allowed for afterwards.
Otherwise both factors become 16-bit numbers with their zero points taken off.
"""

import numpy as np

from bevel.backends.cpu.int8.computed_panels import computed_panels
from bevel.backends.cpu.int8.matrices import Matrices
from bevel.backends.cpu.int8.product import Offsets, Windows, multiply
from bevel.backends.cpu.int8.results import Results
from bevel.backends.cpu.int8.staging import sign_flip, staged
from bevel.backends.cpu.int8.tile import Tile
from bevel.backends.cpu.kernels.copying import laid_out, with_unit_axis
from bevel.backends.cpu.kernels.elementwise import compute
from bevel.backends.cpu.kernels.walk import Walk
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor, typical
from bevel.dims import ceil_div, product
from bevel.jit.across import sum_lanes
from bevel.jit.commands import Command
from bevel.jit.dot import NARROW, Factors, factors_for, has_byte_dot, has_narrow_dot, wide_factors
from bevel.jit.memory import Chunk, Pointer
from bevel.jit.runs import cover
from bevel.jit.values import I8, I16, I32, Vec
from bevel.ops.fused import Formula, Step

# Fewer rows than this do not repay looking for words that could overflow.
_MANY_ROWS = 32
# So few do not repay packing at all.
_FEW_ROWS = 4


def multiply_stacks(
    s: Schedule, a: Tensor, b: Tensor, a_zero: Tensor, b_zero: Tensor, out: Results
) -> None:
    """The zero points broadcast to their factors, and those to the stack of `out`."""
    stack = out.tensor.shape[:-2] if out.is_stack else ()
    rows, (depth, columns) = product(out.image), b.shape[-2:]
    is_thin = isinstance(rows, int) and rows <= _FEW_ROWS
    factors = _factors(s, a_zero, b_zero, typical(rows))
    tile = Tile.best(s.target, factors, typical(columns))
    if is_thin:
        vectors = min(-(-typical(columns) // s.target.lanes), 8 // typical(rows))
        tile = Tile(factors, typical(rows), 1 << vectors.bit_length() - 1)
    a = a.broadcast_to((*out.tensor.shape[:-1], depth))
    right = Matrices.of(s, b.broadcast_to((*stack, depth, columns)), b_zero, tile)
    zero, offsets, pitch = None, None, depth
    if factors.inputs == I16:
        pitch = 2 * ceil_div(depth, 2)
        left = s.allocate(I16, (*a.shape[:-1], pitch))
        _centre(s, a, a_zero, left.slice(-1, 0, depth))
    else:
        left, zero = laid_out(s, a), a_zero
        if not _is_centred(b_zero):
            offsets = _offsets(s, left, zero, b_zero.broadcast_to((*stack, 1, columns)))
        if a.dtype != factors.inputs or depth % factors.terms != 0:
            left = staged(s, left, zero, factors.inputs, (), ())
    windows = Windows(left, zero, (rows,), (pitch,), group_stride=rows * pitch)
    panels = right if is_thin else computed_panels(s, right, tile)
    multiply(s, windows, tile, panels, product(stack), out, offsets)


def _factors(s: Schedule, a_zero: Tensor, b_zero: Tensor, rows: int) -> Factors:
    """Without an exact instruction, bytes gain only where most are small, as centred ones are."""
    if a_zero.size == 1 and has_byte_dot(s.target):
        return factors_for(s.target, np.array([-128, 127]))
    suits = a_zero.size == 1 and _is_centred(b_zero) and rows >= _MANY_ROWS
    return NARROW if suits and has_narrow_dot(s.target) else wide_factors(s.target)


def _is_centred(zero: Tensor) -> bool:
    """Whether the zero point is 0 once the bytes are signed."""
    return zero.array is not None and bool((zero.array == sign_flip(zero.dtype, I8)).all())


def _offsets(s: Schedule, a: Tensor, a_zero: Tensor, b_zero: Tensor) -> Offsets:
    amounts, sums = s.allocate(I32, b_zero.shape), s.allocate(I32, a.shape[:-1])
    middle = Tensor.of(np.array(sign_flip(b_zero.dtype, I8), I32))
    compute(
        s, Formula((Step("Cast", (1,), I32), Step("Sub", (0, 2), I32))), [middle, b_zero], amounts
    )
    depth = a.shape[-1]
    s.launch(_row_sums, a, a_zero, sums, depth, items=sums.size, cost=depth // 8 + 10)
    return Offsets(amounts, sums)


def _row_sums(k: Command, x: Pointer, zero: Pointer, sums: Pointer, depth: Vec) -> None:
    for row in k.items():
        line, whole = x + row * depth, depth & -k.lanes
        totals = k.variable(k.vector(0, I32))
        for chunk in k.chunks(whole, whole=True):
            totals.value += chunk.load(line).to(I32)
        total = k.variable(sum_lanes(totals.value) - zero[0].to(I32) * depth.to(I32))
        for index in k.range(whole, depth):
            total.value += line[index].to(I32)
        sums[row] = total.value


def _centre(s: Schedule, x: Tensor, zero: Tensor, target: Tensor) -> None:
    tensors = [target, *(t.broadcast_to(target.shape) for t in (with_unit_axis(s, x, -1), zero))]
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
