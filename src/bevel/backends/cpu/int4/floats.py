"""Products of codes and a float input.

A single row converts the codes in registers. More rows share a part of a panel that has been
dequantized into the first-level cache, and take the tile of every float product.
"""

from collections.abc import Iterator
from functools import reduce
from operator import add

from bevel.backends.cpu.int4.streams import in_streams
from bevel.backends.cpu.int4.strips import Coding, Strips
from bevel.backends.cpu.kernels.walk import Plane
from bevel.backends.cpu.products.block import DEEPEST_PART, finish_of_part
from bevel.backends.cpu.products.panels import Panels
from bevel.backends.cpu.products.tile import Finish, Left, Upcoming
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Pointer
from bevel.jit.values import F32, I32, U32, Vec, at_most, fma

_STREAMS = 2
# The sums of a stream that take turns, to hide the latency of their additions.
_CHAINS = 2


def _codes(k: Kernel, strip: Strips, coding: Coding, group: Vec) -> Iterator[tuple[Vec, int]]:
    """A group's codes as floats, one depth at a time, each times two to the power beside it.

    A code is converted where it lies in its half of the word, which saves a shift.
    """
    for place in strip.words(k, coding, group):
        word = place.load(k.lanes).bitcast(U32)
        for half in (word, word >> 16):
            for shift in range(0, 16, coding.bits):
                yield (half & ((1 << coding.bits) - 1) << shift).bitcast(I32).to(F32), shift


def _centred(k: Kernel, strip: Strips, coding: Coding, group: Vec) -> Iterator[Vec]:
    negated = -strip.zeros(k, coding, group)
    for code, shift in _codes(k, strip, coding, group):
        yield fma(code, 2.0**-shift, negated) if shift else code + negated


def _weights(k: Kernel, strip: Strips, coding: Coding, group: Vec) -> Iterator[Vec]:
    """The middle code is a power of two, so with that as zero point one FMA is exact."""
    scales = strip.scales(k, coding, group)
    if coding.zeros is not None or not k.target.has_fma:
        return (centred * scales for centred in _centred(k, strip, coding, group))
    start = scales * -coding.middle
    steps = {shift: scales * 2.0**-shift for shift in range(0, 16, coding.bits)}
    return (fma(code, steps[shift], start) for code, shift in _codes(k, strip, coding, group))


def float_row(
    k: Kernel,
    out: Plane,
    inputs: Pointer,
    strips: Strips,
    columns: Vec,
    finish: Finish,
    *,
    coding: Coding,
) -> None:
    for group, current, sums in in_streams(k, out, strips, columns, finish, coding, _STREAMS):
        x, chains = inputs + group * coding.group, [list[Vec]() for _ in current]
        codes = zip(*(_centred(k, strip, coding, group) for strip in current), strict=True)
        for depth, weights in enumerate(codes):
            factor = x[depth].splat(k.lanes)
            for own, w in zip(chains, weights, strict=True):
                own.append(w * factor if depth < _CHAINS else fma(w, factor, own.pop(0)))
            k.in_order()
        for strip, own, total in zip(current, chains, sums, strict=True):
            total.value = fma(reduce(add, own), strip.scales(k, coding, group), total.value)


def float_block(
    k: Kernel,
    out: Plane,
    left: Left,
    strips: Strips,
    columns: Vec,
    finish: Finish,
    *,
    coding: Coding,
    panels: Panels,
) -> None:
    """Rows times some neighbouring panels, in nearly equal parts of the depth."""
    panel, most = k.stack(DEEPEST_PART * panels.width), DEEPEST_PART // coding.group
    parts = (strips.groups + (most - 1)) // most
    for part in k.range(parts):
        first, groups = k.share(strips.groups, parts, part)
        runs = groups * (coding.group // panels.run)
        some = left._replace(first=left.first + first * coding.group, runs=runs)
        for column, count in panels.across(k, 0, columns):
            own, pitch = strips.after(column // k.lanes), panels.pitch(k, count)
            _dequantize(k, panel, own, pitch, first, groups, coding)
            place, following = out.at(0, column), own.after(pitch // k.lanes)
            share = finish_of_part(k, finish, column, place, part == 0, part == parts - 1)
            # The first part fetches the next strips whole, which leaves them cached for the rest.
            size = strips.size * (panels.width // k.lanes) * (1 - at_most(part, 1))
            panels.multiply(k, place, some, panel, count, share, Upcoming(following.first, size))


def _dequantize(
    k: Kernel, panel: Pointer, strips: Strips, pitch: Vec, first: Vec, groups: Vec, coding: Coding
) -> None:
    for column in k.range(0, pitch, k.lanes):
        strip = strips.after(column // k.lanes)
        for group in k.range(first, first + groups):
            place = panel + (group - first) * coding.group * pitch + column
            for weights in _weights(k, strip, coding, group):
                place.store(weights)
                place += pitch
