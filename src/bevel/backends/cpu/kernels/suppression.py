"""Greedy non-maximum suppression.

The boxes that score enough are gathered into columns. Each round takes the best that is left, and
strikes out those that overlap it, a vector at a time, by making their scores NaN. So nothing is
sorted, and a round costs two passes over the candidates.
"""

import math
from typing import NamedTuple

from bevel.backends.cpu.kernels.copying import laid_out
from bevel.backends.cpu.registry import emitter
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor
from bevel.jit.across import fold_lanes
from bevel.jit.commands import Command
from bevel.jit.memory import Pointer
from bevel.jit.values import F32, I64, Vec, at_least, at_most, select


class _Candidates(NamedTuple):
    """`corners` are the two low coordinates, then the two high ones."""

    corners: tuple[Pointer, ...]
    scores: Pointer
    indices: Pointer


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
    columns = [s.allocate(F32, (count,)) for _ in range(5)]
    s.launch(
        _suppress,
        *results,
        (laid_out(s, boxes), laid_out(s, scores), most, most_overlap, floor),
        (columns[:4], columns[4], s.allocate(I64, (count,))),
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
    columns: tuple[tuple[Pointer, ...], Pointer, Pointer],
    shape: tuple[Vec, Vec, Vec],
    *,
    centred: bool,
) -> None:
    boxes, scores, most, most_overlap, floor = inputs
    (images, kinds, size), found = shape, _Candidates(*columns)
    k.check((most_overlap[0] >= 0) & (most_overlap[0] <= 1))
    filled[0] = 0
    for image in k.range(images):
        for kind in k.range(kinds):
            row, count = scores + (image * kinds + kind) * size, k.variable(0)
            for index in k.range(size):
                score = row[index]
                with k.when(score == score if floor is None else score > floor[0]):
                    box = _corners(boxes + (image * size + index) * 4, centred)
                    for column, coordinate in zip(found.corners, box, strict=True):
                        column[count.value] = coordinate
                    found.scores[count.value], found.indices[count.value] = score, index
                    count.value = count.value + 1
            _choose(k, found, count.value, most[0], most_overlap[0], table, filled, (image, kind))


def _choose(
    k: Command,
    found: _Candidates,
    count: Vec,
    most: Vec,
    most_overlap: Vec,
    table: Pointer,
    filled: Pointer,
    label: tuple[Vec, Vec],
) -> None:
    first, best = filled[0], k.variable(0)
    with k.repeat_while(lambda: (best.value < count) & (filled[0] - first < most)):
        best.value = _best(k, found.scores, count)
        with k.when(best.value < count):
            row = table + 3 * filled[0]
            row[0], row[1], row[2] = *label, found.indices[best.value]
            filled[0] = filled[0] + 1
            _strike_out(k, found, count, best.value, most_overlap)


def _corners(box: Pointer, centred: bool) -> list[Vec]:
    a, b, c, d = (box[index] for index in range(4))
    if centred:
        return [a - c / 2, b - d / 2, a + c / 2, b + d / 2]
    return [at_most(a, c), at_most(b, d), at_least(a, c), at_least(b, d)]


def _best(k: Command, scores: Pointer, count: Vec) -> Vec:
    """The first place of the highest score, or `count` if all are struck out."""
    highest = k.variable(k.vector(-math.inf))
    for chunk in k.chunks(count):
        highest.value = at_least(highest.value, chunk.load(scores, math.nan))
    top, place = fold_lanes(highest.value, at_least), k.variable(count.splat(k.lanes))
    for chunk in k.chunks(count):
        hit = chunk.load(scores, math.nan) == top
        place.value = select(hit, at_most(place.value, chunk.positions), place.value)
    return fold_lanes(place.value, at_most)


def _strike_out(k: Command, found: _Candidates, count: Vec, best: Vec, most_overlap: Vec) -> None:
    found.scores[best] = math.nan
    chosen = [column[best] for column in found.corners]
    for chunk in k.chunks(count):
        other = [chunk.load(column) for column in found.corners]
        height, width = (
            at_least(at_most(other[a + 2], chosen[a + 2]) - at_least(other[a], chosen[a]), 0)
            for a in (0, 1)
        )
        shared = height * width
        overlaps = shared / (_area(other) + _area(chosen) - shared) > most_overlap
        chunk.store(found.scores, select(overlaps, math.nan, chunk.load(found.scores)))


def _area(box: list[Vec]) -> Vec:
    return (box[2] - box[0]) * (box[3] - box[1])
