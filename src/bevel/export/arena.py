"""Where a variant's buffers lie, as expressions of the sizes."""

from collections.abc import Sequence
from functools import reduce

from bevel.backends import Buffer
from bevel.backends.cpu.schedule import ANY_THREADS
from bevel.dims import Dim, Evaluator, ceil_div, less, maximum, symbols_of, where
from bevel.program.buffers import HostMemory
from bevel.program.packing import Packer, Stacking

_USUAL_SIZES = (256, 16, 2)
_USUAL_THREADS = (1, 4)


def aligned(size: Dim) -> Dim:
    return ceil_div(size, HostMemory.alignment) * HostMemory.alignment


def place(buffers: Sequence[Buffer]) -> tuple[list[Dim], Dim]:
    """Each buffer's offset, and the size of the whole, by the best of a few stackings.

    A session may also search at each new shape. That would take C far more code than it saves.
    """
    if not buffers:
        return [], 0
    sizes = [aligned(buffer.size) for buffer in buffers]
    kinds = {size: kind for kind, size in enumerate(dict.fromkeys(sizes))}
    packer = Packer([(b.first, b.last) for b in buffers], [kinds[size] for size in sizes])
    evaluate, symbols = Evaluator(sizes), symbols_of(kinds)
    for threads in _USUAL_THREADS:
        for usual in _USUAL_SIZES:
            numbers = evaluate(dict.fromkeys(symbols, usual) | {ANY_THREADS.args[0]: threads})
            packer.rehearse([max(number, HostMemory.alignment) for number in numbers])
    offsets, total = _stacked(packer.stackings[0], sizes)
    for stacking in packer.stackings[1:]:
        others, other_total = _stacked(stacking, sizes)
        is_better = less(other_total, total)
        offsets = [where(is_better, *pair) for pair in zip(others, offsets, strict=True)]
        total = where(is_better, other_total, total)
    return offsets, total


def _stacked(stacking: Stacking, sizes: Sequence[Dim]) -> tuple[list[Dim], Dim]:
    starts: list[Dim] = []
    ends: list[Dim] = []
    for buffer, under in stacking.levels:
        starts.append(reduce(maximum, (ends[level] for level in under)) if under else 0)
        ends.append(starts[-1] + sizes[buffer])
    covered = {level for _, under in stacking.levels for level in under}
    tops = (end for level, end in enumerate(ends) if level not in covered)
    return list(stacking.by_buffer(starts)), reduce(maximum, tops)
