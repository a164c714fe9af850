"""Rounding a product's input to bytes, with a scale for each block, as ONNX Runtime does.

A rounded row is a record for each group: its bytes, their scale, and the real sum of the group
times a factor, which takes the weights' zero points off.
"""

from weakref import WeakKeyDictionary

from bevel.backends.cpu.int4.strips import Coding, Strips
from bevel.backends.cpu.kernels.walk import Plane
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor
from bevel.graph import Value
from bevel.jit.across import fold_lanes, sum_lanes
from bevel.jit.commands import Command
from bevel.jit.values import F32, I8, I32, Vec, at_least, at_most, clamp, select
from bevel.ops.blocks import LARGEST_ROUNDED, LEAST_SCALED

# Adding this leaves a float's nearest integer in its low bits.
_ROUNDER = 1.5 * 2**23
_ROUNDER_BITS = 0x4B400000
_GROUP_CYCLES = 20

_done: WeakKeyDictionary[Schedule, dict[object, Tensor]] = WeakKeyDictionary()


def record_words(group: int) -> int:
    return group // 4 + 2


def rounded_rows(
    s: Schedule, x: Tensor, value: Value, strips: Strips, coding: Coding, factor: float
) -> Tensor:
    """`x` is the rows of `value`, in whole groups. Products that read one value share the work."""
    key = value, s.tensor(value), coding.bits, coding.group, strips.shift, factor
    done = {} if x.storage.steady else _done.setdefault(s, {})
    if key not in done:
        done[key] = s.allocate(I32, (x.shape[0], strips.groups * record_words(coding.group)))
        s.launch(
            _round_to_bytes,
            Plane(done[key], done[key].shape[1]),
            Plane(x, x.strides[0]),
            strips.groups,
            1 << strips.shift,
            factor,
            items=x.shape[0],
            cost=strips.groups * _GROUP_CYCLES,
            size=coding.group,
            per_byte=8 // coding.bits,
        )
    return done[key]


def _round_to_bytes(
    k: Command,
    out: Plane,
    x: Plane,
    groups: Vec,
    per_block: Vec,
    factor: Vec,
    *,
    size: int,
    per_byte: int,
) -> None:
    # The codes at one place in each byte of a word of weights meet one word of these bytes.
    order = [
        start + place + byte * per_byte
        for start in range(0, size, 4 * per_byte)
        for place in range(per_byte)
        for byte in range(4)
    ]
    for row in k.items():
        for first in k.range(0, groups, per_block):
            end, top = at_most(first + per_block, groups), k.variable(k.vector(0, I32))
            for group in k.range(first, end):
                # As integers, magnitudes keep their order, and NaN is the largest.
                for offset in range(0, size, k.lanes):
                    bits = (x.row(row) + group * size + offset).load(k.lanes).bitcast(I32)
                    top.value = at_least(top.value, bits & 0x7FFFFFFF)
            largest = fold_lanes(top.value, at_least).bitcast(F32)
            scale = largest / LARGEST_ROUNDED
            inverse = select(largest < LEAST_SCALED, 0.0, LARGEST_ROUNDED / largest)
            for group in k.range(first, end):
                steps = (x.row(row) + group * size).load(size) * inverse
                steps = (steps + _ROUNDER).bitcast(I32) - _ROUNDER_BITS
                record = out.row(row) + group * record_words(size)
                # The clamp changes nothing, but lets the processor's saturating packs be used.
                record.cast(I8).store(clamp(steps, -128, 127).to(I8).shuffle(order))
                numbers = record.cast(F32) + size // 4
                numbers[0], numbers[1] = scale, sum_lanes(steps).to(F32) * factor * scale
