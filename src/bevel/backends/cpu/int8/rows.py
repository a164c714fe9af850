"""Rounding each row to bytes in a range of its own, while the row is in the cache."""

import math

from bevel.backends.cpu.kernels.copying import laid_out
from bevel.backends.cpu.registry import emitter
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor
from bevel.dims import product
from bevel.jit.across import fold_lanes, sum_lanes
from bevel.jit.commands import Command
from bevel.jit.memory import Chunk, Pointer
from bevel.jit.runs import cover
from bevel.jit.values import F32, I32, U8, Vec, at_least, at_most, clamp, fma
from bevel.ops.quantized import LEAST_ROW_STEP

# Adding this leaves a float's nearest integer in its low bits.
_ROUNDER, _ROUNDER_BITS = 1.5 * 2**23, 0x4B400000


@emitter("bevel.QuantizeRows", dtypes=(F32,))
def quantize_rows(s: Schedule, x: Tensor, factors: Tensor, shifts: Tensor) -> list[Tensor]:
    *leading, count = x.shape
    inputs = [laid_out(s, tensor) for tensor in (x, factors, shifts)]
    results = [s.allocate(U8, x.shape), *(s.allocate(F32, (*leading, 1)) for _ in range(2))]
    s.launch(_quantize_rows, *inputs, *results, count, items=product(leading), cost=count // 2 + 60)
    return results


def _quantize_rows(
    k: Command,
    x: Pointer,
    factors: Pointer,
    shifts: Pointer,
    codes: Pointer,
    lows: Pointer,
    steps: Pointer,
    count: Vec,
) -> None:
    def read(chunk: Chunk, row: Vec) -> Vec:
        return fma(chunk.load(x + row * count), chunk.load(factors), chunk.load(shifts))

    for row in k.items():
        starts = (k.constant(start, F32, 2 * k.lanes) for start in (math.inf, -math.inf, 0.0))
        least, most, poison = map(k.variable, starts)
        for chunk in k.chunks(count, 2 * k.lanes):
            value = read(chunk, row)
            least.value = at_most(least.value, chunk.keep(value, math.inf))
            most.value = at_least(most.value, chunk.keep(value, -math.inf))
            # The two above pass over a NaN, which must spoil the row as it would in floats.
            poison.value += value - value
        low = fold_lanes(least.value, at_most)
        step = at_least((fold_lanes(most.value, at_least) - low) / 255, LEAST_ROW_STEP)
        lows[row], steps[row], inverse = low, step + sum_lanes(poison.value), 1 / step
        for start, lanes in cover(k, count, (4 * k.lanes, 1)):
            chunk = Chunk(start, lanes)
            whole = fma(read(chunk, row) - low, inverse, _ROUNDER).bitcast(I32) - _ROUNDER_BITS
            chunk.store(codes + row * count, clamp(whole, 0, 255).to(U8))
