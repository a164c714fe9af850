"""One row times many strips, whose speed is that at which memory delivers them.

Each of a few streams goes through its own part of the strips. The processor's prefetcher follows
them all, which draws a quarter more from memory than one stream does.
"""

from collections.abc import Iterator
from typing import NamedTuple

from bevel.backends.cpu.int4.finishing import finish_rows
from bevel.backends.cpu.int4.strips import Coding, Strips
from bevel.backends.cpu.kernels.walk import Plane
from bevel.backends.cpu.products.tile import Finish
from bevel.jit.kernel import Kernel, Variable
from bevel.jit.values import Vec, at_most


class Step(NamedTuple):
    """One group of a strip from each stream, whose products are to be added to its sum."""

    group: Vec
    strips: list[Strips]
    sums: list[Variable]


def in_streams(
    k: Kernel,
    out: Plane,
    strips: Strips,
    columns: Vec,
    finish: Finish,
    coding: Coding,
    streams: int,
) -> Iterator[Step]:
    count, saved = (columns + (k.lanes - 1)) // k.lanes, k.stack(streams * k.lanes)
    length = (count + (streams - 1)) // streams
    for index in k.range(length):
        # A stream that has run out reads the last strip again, and its sums are dropped.
        current = [strips.after(at_most(index + n * length, count - 1)) for n in range(streams)]
        sums = [k.variable(k.vector(0.0)) for _ in current]
        for group in k.range(strips.groups):
            for strip in current:
                strip.fetch_ahead(k, coding, group)
            yield Step(group, current, sums)
        for n, total in enumerate(sums):
            (saved + n * k.lanes).store(total.value)
        place = k.variable(0)
        for number in k.range(index, count, length):
            total = k.variable((saved + place.value).load(k.lanes))
            finish_rows(k, [[total]], out, k.constant(0), number * k.lanes, columns, finish)
            place.value = place.value + k.lanes
