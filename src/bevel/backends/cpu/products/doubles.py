"""The matrix product in float64. An item packs each panel on its stack, just before it uses it."""

from collections.abc import Sequence

from bevel.backends.cpu.kernels.copying import with_unit_axis
from bevel.backends.cpu.kernels.walk import Plane
from bevel.backends.cpu.products.thin import Stacks
from bevel.backends.cpu.products.tile import tile_height
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor
from bevel.dims import ceil_div, maximum, minimum, product
from bevel.jit.commands import Command
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Chunk, Pointer, first_lanes
from bevel.jit.values import F64, Vec, at_least, at_most, fma

# A panel leaves room in the first-level cache, and the left side's block in the second.
_PANEL_ELEMENTS = 3072
_BLOCK_ROWS = 144
_BLOCK_COLUMNS = 384
_PANEL_VECTORS = 3
_UNROLLED = 4


def multiply_doubles(s: Schedule, a: Tensor, b: Tensor, out: Tensor) -> None:
    (rows, columns), depth = out.shape[-2:], a.shape[-1]
    stacks, lanes = Stacks.of([out, with_unit_axis(s, a, -1), b]), s.target.lanes // 2
    across = ceil_div(columns, _BLOCK_COLUMNS)
    unit = ceil_div(s.threads, maximum(product(stacks.sizes) * across, 1))
    down = minimum(ceil_div(ceil_div(rows, _BLOCK_ROWS), unit) * unit, ceil_div(rows, 8))
    s.launch(
        _double_product,
        stacks,
        (rows, depth, columns, down, across),
        items=product(stacks.sizes) * down * across,
        cost=(rows // maximum(down, 1) + 4)
        * depth
        * minimum(columns, _BLOCK_COLUMNS)
        // lanes
        // 2,
    )


def _double_product(k: Command, stacks: Stacks, sizes: Sequence[Vec]) -> None:
    rows, depth, columns, down, across = sizes
    width = _PANEL_VECTORS * k.lanes // 2
    panel, deepest = k.stack(_PANEL_ELEMENTS, F64), _PANEL_ELEMENTS // width
    tall = tile_height(k.target, _PANEL_VECTORS)
    tiles = (rows + (tall - 1)) // tall
    parts = at_least((depth + (deepest - 1)) // deepest, 1)
    for item in k.items():
        *position, i, j = k.unravel(item, [*stacks.sizes, down, across])
        (out, a, b), (row, height) = stacks.at(k, position), k.share(tiles, down, i)
        row, height = row * tall, at_most(height * tall, rows - row * tall)
        end = at_most((j + 1) * _BLOCK_COLUMNS, columns)
        for part in k.range(parts):
            first, steps = k.share(depth, parts, part)
            for column in k.range(j * _BLOCK_COLUMNS, end, width):
                count = at_most(end - column, width)
                k.call(_pack, panel, b.at(first, column), steps, count)
                arguments = (out.at(row, column), a.at(row, first), panel, (height, steps, count))
                needed = (2 * count + (k.lanes - 1)) // k.lanes
                for vectors in k.cases(needed, range(_PANEL_VECTORS, 0, -1)):
                    k.call(_strip, *arguments, part, vectors=vectors)


def _chunks(k: Kernel, vectors: int, count: Vec | None = None) -> list[Chunk]:
    """The vectors of a panel's row. With the `count` of its columns, the last is masked."""
    lanes = k.lanes // 2
    *whole, last = (Chunk(k.constant(i * lanes), lanes) for i in range(vectors))
    mask = None if count is None else first_lanes(count - last.start, lanes)
    return [*whole, Chunk(last.start, lanes, mask)]


def _pack(k: Kernel, panel: Pointer, source: Plane, steps: Vec, count: Vec) -> None:
    width = _PANEL_VECTORS * k.lanes // 2
    for partial in k.either(count < width):
        for step in k.range(steps):
            target = panel + step * width
            source.at(step, 2 * width - 1).first.prefetch(2)
            for chunk in _chunks(k, _PANEL_VECTORS):
                live = first_lanes(count - chunk.start, chunk.lanes) if partial else None
                if partial and source.step is not None:
                    chunk.store(target, k.constant(0, F64))
                else:
                    chunk.store(target, source.load(step, Chunk(chunk.start, chunk.lanes, live)))
            for column in k.range(count) if partial and source.step is not None else ():
                target[column] = source.at(step, column).first[0]


def _strip(
    k: Kernel,
    out: Plane,
    left: Plane,
    panel: Pointer,
    sizes: Sequence[Vec],
    part: Vec,
    *,
    vectors: int,
) -> None:
    """All parts of the depth but the first add to the result. The last row fills the last tile."""
    (rows, steps, count), chunks = sizes, _chunks(k, vectors)
    height, width = tile_height(k.target, vectors), vectors * chunks[0].lanes
    whole, pitch = steps & -_UNROLLED, _PANEL_VECTORS * chunks[0].lanes
    for first in k.range(0, rows, height):
        lines = [left.row(at_most(first + i, rows - 1)) for i in range(height)]
        sums = [[k.variable(k.constant(0, F64, c.lanes)) for c in chunks] for _ in lines]
        for i in range(height):
            for column in range(0, width, 8):
                out.at(first + i, column).first.prefetch()
        for start, stop, unrolled in ((0, whole, _UNROLLED), (whole, steps, 1)):
            for step in k.range(start, stop, unrolled):
                for d in range(unrolled):
                    right = [chunk.load(panel + (step + d) * pitch) for chunk in chunks]
                    k.in_order()
                    for line, totals in zip(lines, sums, strict=True):
                        element = (line + step)[d].splat(chunks[0].lanes)
                        for total, vector in zip(totals, right, strict=True):
                            total.value = fma(element, vector, total.value)
        for masked in k.either(count < width):
            for i, totals in enumerate(sums):
                with k.when(first + i < rows):
                    pairs = list(
                        zip(_chunks(k, vectors, count if masked else None), totals, strict=True)
                    )
                    with k.when(part > 0):
                        for chunk, total in pairs:
                            total.value += out.load(first + i, chunk)
                    for chunk, total in pairs:
                        chunk.store(out.row(first + i), total.value)
