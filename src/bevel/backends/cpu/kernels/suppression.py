"""Greedy non-maximum suppression.

The best candidates are sorted, and each is compared with the boxes chosen so far, a vector at a
time. Only if those candidates run out are more of them sorted.
"""

import math

from bevel.backends.cpu.kernels.copying import laid_out
from bevel.backends.cpu.kernels.sorting import Room, key_of, last_key, sort_best
from bevel.backends.cpu.registry import emitter
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor
from bevel.jit.across import any_lane
from bevel.jit.commands import Command
from bevel.jit.memory import Chunk, Pointer, first_lanes
from bevel.jit.values import F32, I32, I64, Vec, at_least, at_most, select

_ORDER = {"descending": True, "nan_last": True}
# How many candidates are sorted for each box that may be chosen, and how that grows.
_FIRST_SHARE, _GROWTH = 2, 8


@emitter("bevel.Suppress", dtypes=[F32])
def suppress(
    s: Schedule,
    boxes: Tensor,
    scores: Tensor,
    most: Tensor,
    most_overlap: Tensor,
    floor: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> list[Tensor]:
    images, kinds, count = scores.shape
    results = [s.allocate(I64, shape) for shape in ((images * kinds * count, 3), (1,))]
    s.launch(
        _suppress,
        *results,
        (laid_out(s, boxes), laid_out(s, scores), most, most_overlap, floor),
        Room.of(s, count, F32),
        [s.allocate(F32, (count,)) for _ in range(4)],
        scores.shape,
        items=1,
        cost=4 * images * kinds * count,
        complaint="its iou_threshold must be from 0 to 1",
        centred=bool(center_point_box),
    )
    return results


def _suppress(
    k: Command,
    table: Pointer,
    filled: Pointer,
    inputs: tuple[Pointer, Pointer, Pointer, Pointer, Pointer | None],
    room: Room,
    chosen: tuple[Pointer, ...],
    shape: tuple[Vec, Vec, Vec],
    *,
    centred: bool,
) -> None:
    """`chosen` has a column for each corner of the boxes chosen of one kind."""
    boxes, scores, allowed, most_overlap, floor = inputs
    (images, kinds, size), found = shape, k.stack(1, I64)
    k.check((most_overlap[0] >= 0) & (most_overlap[0] <= 1))
    most, limit = at_most(allowed[0], size), k.constant(last_key(F32) - 1, I32)
    if floor is not None:
        limit = key_of(select(floor[0] == floor[0], floor[0], math.inf), **_ORDER) - 1
    filled[0] = 0
    for line in k.range(images * kinds):
        image, kind = k.unravel(line, (images, kinds))
        count, tried, wanted = k.variable(0), k.variable(0), k.variable(_FIRST_SHARE * most)
        with k.repeat() as leave_if:
            leave_if(count.value >= most)
            k.call(
                sort_best, room, found, scores + line * size, size, wanted.value, limit, **_ORDER
            )
            with k.repeat_while(lambda: (tried.value < found[0]) & (count.value < most)):  # noqa: B023
                index = room.entries.indices[tried.value]
                box = _corners(boxes + (image * size + index) * 4, centred)
                with k.when(_is_clear(k, box, chosen, count.value, most_overlap[0])):
                    for column, coordinate in zip(chosen, box, strict=True):
                        column[count.value] = coordinate
                    row = table + 3 * (filled[0] + count.value)
                    row[0], row[1], row[2] = image, kind, index
                    count.value = count.value + 1
                tried.value = tried.value + 1
            leave_if(found[0] < wanted.value)
            wanted.value = wanted.value * _GROWTH
        filled[0] = filled[0] + count.value


def _corners(box: Pointer, centred: bool) -> list[Vec]:
    """The two low coordinates, then the two high ones."""
    a, b, c, d = (box[index] for index in range(4))
    if centred:
        return [a - c / 2, b - d / 2, a + c / 2, b + d / 2]
    return [at_most(a, c), at_most(b, d), at_least(a, c), at_least(b, d)]


def _is_clear(
    k: Command, box: list[Vec], chosen: tuple[Pointer, ...], count: Vec, most_overlap: Vec
) -> Vec:
    start = k.variable(0)
    with k.repeat() as leave_if:
        leave_if(start.value >= count)
        left = at_most(count - start.value, k.lanes)
        chunk = Chunk(start.value, k.lanes, first_lanes(left, k.lanes))
        other = [chunk.load(column) for column in chosen]
        height, width = (
            at_least(at_most(box[a + 2], other[a + 2]) - at_least(box[a], other[a]), 0)
            for a in (0, 1)
        )
        shared = height * width
        overlaps = shared / (_area(box) + _area(other) - shared) > most_overlap
        leave_if(any_lane(chunk.keep(overlaps, False)))
        start.value = start.value + k.lanes
    return start.value >= count


def _area(box: list[Vec]) -> Vec:
    return (box[2] - box[0]) * (box[3] - box[1])
