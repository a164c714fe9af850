"""A block of rows times some neighbouring panels, in parts of the depth that fit the cache."""

from bevel.backends.cpu.kernels.walk import Plane
from bevel.backends.cpu.products.panels import Panels
from bevel.backends.cpu.products.tile import Finish, Left, Upcoming, tile_height
from bevel.dims import Dim, ceil_div, maximum
from bevel.jit.halves import widened
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Pointer
from bevel.jit.values import F32, U8, Vec, at_least, at_most, select

DEEPEST_PART = 384


def part_runs(runs: Dim, run: int, deepest: int = DEEPEST_PART) -> Dim:
    """The runs in each of nearly equal parts."""
    return maximum(ceil_div(runs, maximum(ceil_div(runs * run, deepest), 1)), 1)


def multiply_block(
    k: Kernel,
    out: Plane,
    left: Left,
    weights: Pointer,
    columns: Vec,
    finish: Finish,
    part: Vec,
    following: Pointer | None,
    *,
    panels: Panels,
) -> None:
    """Each step fetches the weights of the next, and the last step those `following`.

    With None for those, the weights are in the cache, and it fetches the next block's rows.
    """
    depth = left.runs * panels.run
    for done in k.range(0, at_least(left.runs, 1), part):
        runs = at_most(left.runs - done, part)
        some, last = left._replace(offsets=left.offsets + done, runs=runs), done + runs >= left.runs
        for column, count in panels.across(k, 0, columns):
            pitch, place = panels.pitch(k, count), out.at(0, column)
            start, size = (
                weights + column * depth + done * panels.run * pitch,
                runs * panels.run * pitch,
            )
            if following is None:
                upcoming = _next_rows(left, column, count, columns)
                # Where the results far outweigh the rows, it is they that would be waited for.
                is_wide = (columns > 2 * depth) & (out.stride == columns)
                results = (out.row(left.rows) + column * left.rows).cast(U8)
                upcoming = Upcoming(
                    results.where(is_wide, upcoming.first),
                    select(is_wide, 4 * count * left.rows, upcoming.size),
                )
            else:
                next_pitch = panels.pitch(k, at_most(columns - column - count, panels.width))
                beside = weights + (column + count) * depth + done * panels.run * next_pitch
                below = weights + (done + runs) * panels.run * panels.pitch(
                    k, at_most(columns, panels.width)
                )
                first = beside.where(column + count < columns, following.where(last, below))
                upcoming = Upcoming(first.cast(U8), size * weights.dtype.itemsize)
            partial = finish_of_part(k, finish, column, place, done == 0, last)
            if weights.dtype == F32:
                panels.multiply(k, place, some, start, count, partial, upcoming)
                continue
            # Many rows would each widen the weights again, so for them it is done beforehand.
            for few in k.either(left.rows <= 2 * tile_height(k.target, panels.vectors[0])):
                source = start if few else k.stack(DEEPEST_PART * panels.width)
                for chunk in () if few else k.chunks(size, whole=True):
                    chunk.store(source, widened(chunk.load(start)))
                panels.multiply(k, place, some, source, count, partial, upcoming)


def finish_of_part(
    k: Kernel, finish: Finish, column: Vec, out: Plane, first: Vec, last: Vec
) -> Finish:
    """The first part takes the bias and the addend, later ones add to it, and the last clamps."""
    plain, addend = Finish.plain(k), finish.addend
    bias = (finish.bias + column).where(first & (finish.bias.address != 0), plain.bias)
    given = (addend.first + column).where(addend.first.address != 0, addend.first)
    return Finish(
        bias,
        Plane(given.where(first, out.first), select(first, addend.stride, out.stride)),
        select(last, finish.low, plain.low),
        select(last, finish.high, plain.high),
    )


def _next_rows(left: Left, column: Vec, count: Vec, columns: Vec) -> Upcoming:
    """A panel's share of the memory that follows these rows."""
    last = left.starts[left.rows - 1]
    share = at_least(last - left.starts[0], 0) // columns + 1
    first = left.first + last + left.offsets[left.runs - 1] + share * column
    return Upcoming(first.cast(U8), share * count * 4)
