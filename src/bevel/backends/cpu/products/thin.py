"""A few vectors times a matrix. Reading the matrix is all the cost, so it is read where it lies."""

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import add
from typing import Any, NamedTuple

from bevel.backends.cpu.kernels.copying import with_unit_axis
from bevel.backends.cpu.kernels.walk import Plane
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor, coalesce, typical
from bevel.dims import Dim, ceil_div, maximum, minimum, product
from bevel.jit.across import fold_each, sum_lanes
from bevel.jit.commands import Command
from bevel.jit.kernel import Kernel, Variable
from bevel.jit.memory import Chunk, Pointer
from bevel.jit.values import Vec, at_most, fma

MOST_VECTORS = 4
# The sums in flight, and the rows of the matrix that are read side by side.
_CHAINS = 8
_ITEM_ELEMENTS = 32 * 1024
# An item's sums stay in the first-level cache.
_SUM_BYTES = 16 * 1024
_COLUMN_UNIT = 64
# In vectors. Sums start afresh after it, as rounding errors grow with their length.
_STRETCH = 1024


class Stacks(NamedTuple):
    """The planes of the result, the vectors and the matrix, and the axes that lead to them."""

    planes: Sequence[Plane]
    sizes: Sequence[Any]
    strides: Sequence[Sequence[Any]]

    @staticmethod
    def of(tensors: Sequence[Tensor]) -> "Stacks":
        lead = tensors[0].shape[:-2]
        planes = [
            Plane.of(x, x.strides[-2], 1 if x.is_unit(-1) else x.strides[-1]) for x in tensors
        ]
        strides = [x.broadcast_to((*lead, *x.shape[-2:])).strides[:-2] for x in tensors]
        return Stacks(planes, *coalesce(lead, strides))

    def at(self, k: Kernel, position: Sequence[Vec]) -> list[Plane]:
        pairs = zip(self.planes, self.strides, strict=True)
        return [x._replace(first=x.first + k.dot(position, strides)) for x, strides in pairs]


def transposed(x: Tensor) -> Tensor:
    return x.permute((*range(x.rank - 2), x.rank - 1, x.rank - 2))


def multiply_vectors(s: Schedule, vectors: Tensor, matrix: Tensor, out: Tensor) -> None:
    """[..., count, depth] times [..., depth, columns], for a fixed count up to `MOST_VECTORS`."""
    (depth, columns), count = matrix.shape[-2:], typical(vectors.shape[-2])
    vectors = with_unit_axis(s, vectors, -1)
    if (matrix.is_unit(-2) and depth != 1) or columns == 1:
        kernel, matrix = _dot_products, transposed(with_unit_axis(s, matrix, -2))
        block: Dim = ceil_div(_ITEM_ELEMENTS // _CHAINS, maximum(depth, 1)) * _CHAINS
    else:
        kernel, matrix = _mix_rows, with_unit_axis(s, matrix, -1)
        parts = ceil_div(s.threads, maximum(product(out.shape[:-2]), 1))
        block = ceil_div(maximum(columns, 1), parts * _COLUMN_UNIT) * _COLUMN_UNIT
        block = minimum(block, _most_columns(count, out.dtype.itemsize))
    stacks = Stacks.of([out, vectors, matrix])
    s.launch(
        kernel,
        stacks,
        (depth, columns, block),
        items=product(stacks.sizes) * ceil_div(columns, block),
        cost=minimum(block, columns) * (depth * (count + 1) // (2 * s.target.lanes) + 2) + 30,
        count=count,
    )


def _most_columns(count: int, itemsize: int) -> int:
    return _SUM_BYTES // (count * itemsize) & -_COLUMN_UNIT


def _blocks(k: Command, stacks: Stacks, columns: Vec, block: Vec) -> Iterator[tuple[Any, Vec, Vec]]:
    """Each item's planes, its first column and how many it has."""
    for *position, part in k.positions([*stacks.sizes, (columns + block - 1) // block]):
        yield stacks.at(k, position), part * block, at_most(columns - part * block, block)


def _dot_products(k: Command, stacks: Stacks, sizes: Sequence[Vec], *, count: int) -> None:
    """The matrix is [columns, depth]."""
    depth, together = sizes[0], 4 if count < 3 else 2
    k.flush_subnormals()
    for (out, vectors, matrix), first, columns in _blocks(k, stacks, *sizes[1:]):
        left, whole = [vectors.row(i) for i in range(count)], first + (columns & -together)
        for start, stop, step in ((first, whole, together), (whole, first + columns, 1)):
            for column in k.range(start, stop, step):
                right = [matrix.row(column + j) for j in range(step)]
                for index, total in enumerate(_sums_of(_dots(k, left, right, depth))):
                    out.at(index % count, column + index // count).first[0] = total


def _sums_of(vectors: Sequence[Vec]) -> list[Vec]:
    """Four at a time share their shuffles."""
    whole = len(vectors) & -4 if vectors[0].lanes >= 4 else 0
    fours = [fold_each(vectors[i : i + 4], add) for i in range(0, whole, 4)]
    return [*(x.lane(i) for x in fours for i in range(4)), *map(sum_lanes, vectors[whole:])]


def _dots(k: Kernel, left: Sequence[Pointer], right: Sequence[Pointer], depth: Vec) -> list[Vec]:
    """For each of `right` and then of `left`, a vector whose lanes add up to their product."""
    dtype, pairs = left[0].dtype, len(left) * len(right)
    lanes, sets = k.lanes * 4 // dtype.itemsize, max(_CHAINS // pairs, 1)

    def zeros() -> list[Variable]:
        return [k.variable(k.constant(0, dtype, lanes)) for _ in range(pairs)]

    def accumulate(sums: Sequence[Variable], chunk: Chunk) -> None:
        factors = [chunk.load(row) for row in left]
        for j, row in enumerate(right):
            elements = chunk.load(row)
            for total, factor in zip(sums[j * len(left) :], factors, strict=False):
                total.value = fma(elements, factor, total.value)

    totals, whole = zeros(), depth & -(sets * lanes)
    for stretch in k.range(0, whole, _STRETCH * lanes):
        chains = [zeros() for _ in range(sets)]
        for start in k.range(stretch, at_most(stretch + _STRETCH * lanes, whole), sets * lanes):
            for i, sums in enumerate(chains):
                accumulate(sums, Chunk(start + i * lanes, lanes))
        for total, *parts in zip(totals, *chains, strict=True):
            total.value += reduce(add, (part.value for part in parts))
    for chunk in k.chunks(depth - whole, lanes):
        accumulate(totals, Chunk(whole + chunk.start, lanes, chunk.mask))
    return [total.value for total in totals]


def _mix_rows(k: Command, stacks: Stacks, sizes: Sequence[Vec], *, count: int) -> None:
    """The matrix is [depth, columns]. A few of its rows at a time are added to the sums."""
    depth, dtype = sizes[0], stacks.planes[0].first.dtype
    lanes, together = k.lanes * 4 // dtype.itemsize, _CHAINS if count == 1 else _CHAINS // 2
    pitch = _most_columns(count, dtype.itemsize) + lanes
    sums, whole = Plane(k.stack(count * pitch, dtype), pitch), depth & -together
    k.flush_subnormals()
    for (out, vectors, matrix), first, columns in _blocks(k, stacks, *sizes[1:]):
        for column in k.range(0, columns, lanes):
            for i in range(count):
                (sums.row(i) + column).store(k.constant(0, dtype, lanes))
        for start, stop, step in ((0, whole, together), (whole, depth, 1)):
            for row in k.range(start, stop, step):
                rows = [matrix.at(row + d, first).first for d in range(step)]
                factors = [
                    [vectors.row(i)[row + d].splat(lanes) for d in range(step)]
                    for i in range(count)
                ]
                for chunk in k.chunks(columns, lanes):
                    elements = [chunk.load(line) for line in rows]
                    for i, own in enumerate(factors):
                        part = elements[0] * own[0]
                        for pair in zip(elements[1:], own[1:], strict=True):
                            part = fma(*pair, part)
                        place = sums.row(i) + chunk.start
                        place.store(place.load(lanes) + part)
        for i in range(count):
            if out.step is None:
                k.copy(out.row(i) + first, sums.row(i), columns)
                continue
            for column in k.range(columns):
                out.at(i, first + column).first[0] = sums.row(i)[column]
