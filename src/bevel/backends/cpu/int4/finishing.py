"""Storing a tile of sums, with the part of its epilogue that is done in registers."""

from collections.abc import Sequence

from bevel.backends.cpu.kernels.walk import Plane
from bevel.backends.cpu.products.tile import Finish, store_tile
from bevel.jit.kernel import Kernel, Variable
from bevel.jit.memory import Index, first_lanes
from bevel.jit.values import Vec, at_most


def finish_at(finish: Finish, row: Index, column: Index) -> Finish:
    """For the part of the result from there on. A null pointer stays null."""
    bias, addend = finish.bias, finish.addend.first
    moved = finish.addend.at(row, column).first.where(addend.address != 0, addend)
    return finish._replace(
        bias=(bias + column).where(bias.address != 0, bias),
        addend=finish.addend._replace(first=moved),
    )


def finish_rows(
    k: Kernel,
    sums: Sequence[Sequence[Variable]],
    out: Plane,
    row: Vec,
    column: Vec,
    columns: Vec,
    finish: Finish,
) -> None:
    """The tile lies at `row` and `column`. Only its last vector may reach past `columns`."""
    vectors, finish = len(sums[0]), finish_at(finish, 0, column)
    rest = at_most(columns - column - (vectors - 1) * k.lanes, k.lanes)
    tail = first_lanes(rest, k.lanes)
    with k.when(finish.bias.address != 0):
        for v in range(vectors):
            bias = (finish.bias + v * k.lanes).load(k.lanes, tail if v == vectors - 1 else None)
            for totals in sums:
                totals[v].value = totals[v].value + bias
    store_tile(k, sums, out.at(0, column), row, finish, rest < k.lanes, tail)
