"""Products of codes and an input that is rounded to bytes.

A single row waits for memory, so it takes the codes apart in registers as they arrive. More rows
share a panel of codes that has been taken apart into bytes beforehand.
"""

from collections.abc import Iterator, Sequence

from bevel.backends.cpu.int4.finishing import finish_rows
from bevel.backends.cpu.int4.rounding import record_words
from bevel.backends.cpu.int4.streams import in_streams
from bevel.backends.cpu.int4.strips import LINE_BYTES, Coding, Strips
from bevel.backends.cpu.kernels.walk import Plane
from bevel.backends.cpu.products.tile import Finish
from bevel.jit.code_dot import CodeDot
from bevel.jit.kernel import Kernel, Variable
from bevel.jit.memory import Pointer
from bevel.jit.target import Target
from bevel.jit.values import F32, I32, U32, Vec, at_most, fma

TILE_ROWS = 4
_STREAMS = 4
_FETCHED_LINES = 2


def tile_vectors(target: Target, coding: Coding) -> int:
    """The most that leave registers for the integer sums, and if there are 32, for the real."""
    roomy = target.registers >= 32 and CodeDot.of(target, coding.bits).registers == 1
    return 3 if roomy else 2


def sum_factor(target: Target, coding: Coding) -> float:
    """What a group's sum is stored times. Where all zero points are one, that is part of it."""
    offset = CodeDot.of(target, coding.bits).offset
    return float(offset - coding.middle) if coding.zeros is None else -1.0


def panel_vectors(coding: Coding) -> int:
    """What a group of one strip takes in a panel: its bytes, scales and perhaps zero points."""
    return coding.group // 4 + 1 + (coding.zeros is not None)


def _bytes(k: Kernel, strips: Strips, coding: Coding, group: Vec) -> Iterator[Vec]:
    """A group's codes, four to a lane."""
    mask = ((1 << coding.bits) - 1) * 0x01010101
    for place in strips.words(k, coding, group):
        word = place.load(k.lanes).bitcast(U32)
        for shift in range(0, 8, coding.bits):
            yield CodeDot.of(k.target, coding.bits).prepared((word >> shift & mask).bitcast(I32))


def _parameters(k: Kernel, strips: Strips, coding: Coding, group: Vec) -> list[Vec]:
    scales = strips.scales(k, coding, group)
    if coding.zeros is None:
        return [scales]
    offset, zeros = CodeDot.of(k.target, coding.bits).offset, strips.zeros(k, coding, group)
    return [scales, zeros - offset if offset else zeros]


def _spread_words(k: Kernel, record: Pointer, count: int) -> Iterator[Vec]:
    """Each in every lane. Arm's products can name a lane, so there one load brings four."""
    if not k.target.name.startswith("neon"):
        return (record[index].splat(k.lanes) for index in range(count))
    loads = ((record + start).load(k.lanes) for start in range(0, count, k.lanes))
    return (words.shuffle([lane] * k.lanes) for words in loads for lane in range(k.lanes))


def _add_group(
    k: Kernel,
    sums: Sequence[Sequence[Variable]],
    records: Sequence[Pointer],
    weights: Iterator[Sequence[Vec]],
    parameters: Iterator[Sequence[Vec]],
    coding: Coding,
) -> None:
    """`sums` are by row and strip. `weights` gives a word of each strip at a time.

    Both iterators load what they give, so nothing takes a register before it is needed.
    """
    dot = CodeDot.of(k.target, coding.bits)
    partials: list[list[Vec | None]] = [[None] * len(row) for row in sums]
    rows = [_spread_words(k, record, coding.group // 4) for record in records]
    for words in weights:
        for own, row in zip(rows, partials, strict=True):
            inputs = next(own)
            row[:] = (dot.add(old, inputs, word) for old, word in zip(row, words, strict=True))
        k.in_order()
    by_strip = list(parameters)
    for record, row, totals in zip(records, partials, sums, strict=True):
        step, real_sum = (record.cast(F32)[coding.group // 4 + i].splat(k.lanes) for i in (0, 1))
        for partial, total, (scale, *zero) in zip(row, totals, by_strip, strict=True):
            assert partial is not None
            centring = real_sum * zero[0] if zero else real_sum
            total.value = fma(fma(dot.total(partial).to(F32), step, centring), scale, total.value)
        k.in_order()


def integer_row(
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
        record = inputs + group * record_words(coding.group)
        words = zip(*(_bytes(k, strip, coding, group) for strip in current), strict=True)
        parameters = (_parameters(k, strip, coding, group) for strip in current)
        _add_group(k, [sums], [record], words, parameters, coding)


def integer_panel(
    k: Kernel,
    out: Plane,
    inputs: Plane,
    rows: Vec,
    strips: Strips,
    columns: Vec,
    finish: Finish,
    panel: Pointer,
    *,
    coding: Coding,
    vectors: int,
) -> None:
    """Whole tiles of rows times `vectors` strips. Meanwhile it fetches the strips after them."""
    width = vectors * k.lanes
    group_size = panel_vectors(coding) * width
    for index in k.range(vectors):
        strip = strips.after(index)
        for group in k.range(strips.groups):
            strip.fetch_ahead(k, coding, group)
            place = panel + group * group_size + index * k.lanes
            parts = (*_bytes(k, strip, coding, group), *_parameters(k, strip, coding, group))
            for number, vector in enumerate(parts):
                (place + number * width).store(vector.bitcast(I32))
    pace = at_most(strips.pace * (vectors * TILE_ROWS) // rows + 1, _FETCHED_LINES * LINE_BYTES)
    upcoming = k.variable(strips.size * vectors)
    for row in k.range(0, rows, TILE_ROWS):
        sums = [[k.variable(k.vector(0.0)) for _ in range(vectors)] for _ in range(TILE_ROWS)]
        starts = [inputs.row(row + i) for i in range(TILE_ROWS)]
        for i in range(TILE_ROWS):
            for offset in range(0, width, LINE_BYTES // 4):
                (out.row(row + i) + offset).prefetch(write=True)
        for group in k.range(strips.groups):
            for line in range(_FETCHED_LINES):
                (strips.first + upcoming.value + line * LINE_BYTES).prefetch(2)
            upcoming.value = upcoming.value + pace
            _panel_group(k, sums, starts, panel + group * group_size, group, coding)
        finish_rows(k, sums, out, row, k.constant(0), columns, finish)


def _panel_group(
    k: Kernel,
    sums: Sequence[Sequence[Variable]],
    starts: Sequence[Pointer],
    place: Pointer,
    group: Vec,
    coding: Coding,
) -> None:
    vectors, words = len(sums[0]), coding.group // 4

    def vector(number: int, strip: int) -> Vec:
        return (place + (number * vectors + strip) * k.lanes).load(k.lanes)

    records = [start + group * record_words(coding.group) for start in starts]
    weights = ([vector(word, strip) for strip in range(vectors)] for word in range(words))
    others = range(words, panel_vectors(coding))
    parameters = ([vector(n, strip).bitcast(F32) for n in others] for strip in range(vectors))
    _add_group(k, sums, records, weights, parameters, coding)
