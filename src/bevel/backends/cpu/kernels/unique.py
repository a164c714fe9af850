"""Finding the different rows of a matrix, by sorting them a column at a time from the last."""

from bevel.backends.cpu.kernels.copying import laid_out
from bevel.backends.cpu.kernels.sorting import Room, key_of, sort
from bevel.backends.cpu.registry import NUMBERS, emitter
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor
from bevel.jit.commands import Command
from bevel.jit.memory import Pointer
from bevel.jit.values import I64, Vec, at_least, select


@emitter("bevel.Distinct", dtypes=NUMBERS)
def distinct(s: Schedule, x: Tensor, *, sorted: int) -> list[Tensor]:
    count = x.shape[0]
    results = [s.allocate(I64, (size,)) for size in (count, count, count, 1)]
    arguments = (laid_out(s, x), x.shape, Room.of(s, count, x.dtype), results)
    s.launch(_distinct, *arguments, items=1, cost=40 * x.size, by_value=bool(sorted))
    return results


def _distinct(
    k: Command,
    x: Pointer,
    shape: tuple[Vec, Vec],
    room: Room,
    results: tuple[Pointer, ...],
    *,
    by_value: bool,
) -> None:
    (count, width), (keys, rows), (firsts, kinds, sizes, total) = shape, room.entries, results
    for place in k.range(count):
        rows[place], sizes[place] = place, 0
    for step in k.range(width):
        for place in k.range(count):
            keys[place] = key_of(x[rows[place] * width + (width - 1 - step)])
        k.call(sort, room, count)
    # The sort is stable, so a run of equal rows starts with the first of them.
    found, leader = k.variable(0), k.variable(0)
    for place in k.range(count):
        row, before, is_new = rows[place], rows[at_least(place - 1, 0)], k.variable(place == 0)
        for column in k.range(width):
            ours, theirs = (key_of(x[index * width + column]) for index in (row, before))
            is_new.value = is_new.value | (ours != theirs)
        leader.value = select(is_new.value, row, leader.value)
        kinds[row] = leader.value
    # Each row's leader is met before it, and has then been replaced by the number of its kind.
    for place in k.range(count):
        row = rows[place] if by_value else place
        leads = kinds[row] == row
        kind = select(leads, found.value, kinds[kinds[row]])
        firsts[found.value], kinds[row], sizes[kind] = row, kind, sizes[kind] + 1
        found.value = found.value + leads.to(I64)
    total[0] = found.value
