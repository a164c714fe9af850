"""The register tile: some vectors from anywhere in the image, for a few outputs of one group."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from bevel.backends.cpu.kernels.walk import Plane
from bevel.jit.across import interleave
from bevel.jit.kernel import Kernel, Variable
from bevel.jit.memory import Pointer, first_lanes
from bevel.jit.target import Target
from bevel.jit.values import Vec, at_most, fma

Sums: TypeAlias = Sequence[Sequence[Variable]]

# Each vector of a tile takes a general register.
MOST_VECTORS = 8
MOST_OUTPUTS = 4


class Tile(NamedTuple):
    """It reads every `step`th element. Sets of `woven` outputs take turns along a row."""

    outputs: int
    vectors: int
    step: int
    woven: int
    masked: bool = False

    @staticmethod
    def of(target: Target, outputs: int, step: int, woven: int) -> "Tile":
        """Registers hold the sums, all of the shorter side and one of the longer."""
        sets = outputs // woven
        rows = -(-sets // -(-sets // (MOST_OUTPUTS // woven))) * woven
        widths = range(1, MOST_VECTORS + 1)
        vectors = max(n for n in widths if rows * n + min(rows, n) < target.registers)
        return Tile(rows, vectors, step, woven)

    def load(self, k: Kernel, place: Pointer, width: Vec) -> Vec:
        """Nothing is read beyond the last element that is wanted."""
        lanes, step = k.lanes, self.step
        if self.masked:
            span = place.load(step * lanes, first_lanes(step * (width - 1) + 1, step * lanes))
            return span.shuffle(range(0, step * lanes, step))
        if step == 1:
            return place.load(lanes)
        picks = [*range(0, lanes, 2), *range(lanes + 1, 2 * lanes, 2)]
        return place.load(lanes).shuffle(picks, (place + (lanes - 1)).load(lanes))


class Filters(NamedTuple):
    """`offsets` has where each of `depth` weights reads, and `places` where each output goes."""

    weights: Any
    bias: Any
    outputs: Any
    depth: Any
    offsets: Any
    places: Any


def multiply_piece(
    k: Kernel,
    image: Pointer,
    out: Plane,
    filters: Filters,
    starts: Pointer,
    count: Vec,
    width: Vec,
    *,
    tile: Tile,
) -> None:
    for first in k.range(0, count, tile.vectors):
        own = starts + 2 * first
        for block in k.range(0, filters.outputs, tile.outputs):
            output = at_most(block, filters.outputs - tile.outputs)
            inputs = [image + own[2 * v] for v in range(tile.vectors)]
            sums = _sums(k, inputs, filters, output, tile, width)
            if out.step is None or tile.woven > 1:
                _store(k, sums, out.first, filters.places + output, own + 1, tile, width)
            else:
                vectors = at_most(count - first, tile.vectors)
                _scatter(k, sums, out, filters.places + output, own + 1, vectors, tile, width)


def _store(
    k: Kernel, sums: Sums, out: Pointer, places: Pointer, starts: Pointer, tile: Tile, width: Vec
) -> None:
    mask = first_lanes(width * tile.woven, k.lanes * tile.woven) if tile.masked else None
    for i in range(0, tile.outputs, tile.woven):
        row = out + places[i]
        for v, totals in enumerate(zip(*sums[i : i + tile.woven], strict=True)):
            (row + starts[2 * v]).store(interleave([total.value for total in totals]), mask)


def _scatter(
    k: Kernel,
    sums: Sums,
    out: Plane,
    places: Pointer,
    starts: Pointer,
    vectors: Vec,
    tile: Tile,
    width: Vec,
) -> None:
    spilt = k.stack(tile.outputs * tile.vectors * k.lanes)
    for index, total in enumerate(x for column in zip(*sums, strict=True) for x in column):
        (spilt + index * k.lanes).store(total.value)
    for vector in k.range(vectors):
        for i in range(tile.outputs):
            target = out.first + places[i] + starts[2 * vector]
            source = spilt + (vector * tile.outputs + i) * k.lanes
            for lane in k.range(width) if tile.masked else range(k.lanes):
                target[lane * out.step] = source[lane]


def _sums(
    k: Kernel,
    inputs: Sequence[Pointer],
    filters: Filters,
    output: Vec,
    tile: Tile,
    width: Vec,
) -> Sums:
    outputs = [output + i for i in range(tile.outputs)]
    sums = [[k.variable(filters.bias[i].splat(k.lanes)) for _ in inputs] for i in outputs]
    weights = [filters.weights + i * filters.depth for i in outputs]
    for tap in k.range(filters.depth):
        offset = filters.offsets[tap]
        if tile.outputs <= tile.vectors:
            factors = [row[tap].splat(k.lanes) for row in weights]
            for place, totals in zip(inputs, zip(*sums, strict=True), strict=True):
                _accumulate(k, totals, tile.load(k, place + offset, width), factors)
        else:
            vectors = [tile.load(k, place + offset, width) for place in inputs]
            for row, line in zip(weights, sums, strict=True):
                _accumulate(k, line, row[tap].splat(k.lanes), vectors)
    return sums


def _accumulate(k: Kernel, sums: Sequence[Variable], one: Vec, held: Sequence[Vec]) -> None:
    for total, other in zip(sums, held, strict=True):
        total.value = fma(one, other, total.value)
    if len(held) > 1:
        k.in_order()
