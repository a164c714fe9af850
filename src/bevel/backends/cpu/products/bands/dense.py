"""A convolution of one group, on some whole rows of one image."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from bevel.backends.cpu.kernels.walk import Plane
from bevel.backends.cpu.products.block import multiply_block, part_runs
from bevel.backends.cpu.products.blocking import MOST_ROWS, ROW_UNIT
from bevel.backends.cpu.products.convolution import as_factors, windows
from bevel.backends.cpu.products.epilogue import Outputs
from bevel.backends.cpu.products.panels import Panels, packed
from bevel.backends.cpu.products.product import Axes, depth_offsets, list_starts
from bevel.backends.cpu.products.tile import Finish, Left
from bevel.backends.cpu.schedule import Schedule
from bevel.backends.tensor import Tensor, typical
from bevel.dims import product
from bevel.graph import Node
from bevel.jit.kernel import Kernel
from bevel.jit.memory import Index, Pointer
from bevel.jit.values import I64, Vec, at_least, at_most
from bevel.ops.window import window


class Form(NamedTuple):
    """The static part. A layer that `leads` fetches its next rows from memory."""

    panels: Panels
    leads: bool


class Weights(NamedTuple):
    """`pixels` are multiplied by all panels before the next are."""

    first: Any
    columns: Any
    offsets: Any
    runs: Any
    part: Any
    pixels: Any


class Dense(NamedTuple):
    """A kernel's argument. `strides` lead to a window, by a position and then along the row."""

    first: Any
    strides: Sequence[Any]
    weights: Weights

    @staticmethod
    def of(s: Schedule, x: Tensor, w: Tensor, node: Node) -> tuple["Dense", Form]:
        patches = windows(s, x, window(node), node.output.shape[2:], 1)
        patches, filters = (factor.pick(0, 0) for factor in as_factors(s, patches, w, 1))
        offsets, run = depth_offsets(s, patches.shape[3:], patches.strides[3:])
        depth, columns = typical(product(w.shape[1:])), typical(w.shape[0])
        panels = Panels.of(s.target, columns, run).folded(s.target, depth, columns)
        matrix = packed(s, filters, panels)
        # The pixels are read again for each panel, from the first-level cache.
        fitting = s.target.l1 // 2 // (4 * depth) // ROW_UNIT * ROW_UNIT
        pixels = min(max(fitting, 4 * ROW_UNIT), MOST_ROWS)
        weights = Weights(
            matrix, columns, offsets, offsets.size, part_runs(offsets.size, run), pixels
        )
        strides = (*position_strides(patches), patches.strides[2])
        return Dense(patches, strides, weights), Form(panels, not x.storage.per_thread)

    def run(
        self,
        k: Kernel,
        outputs: Outputs,
        position: Sequence[Index],
        rows: Vec,
        width: Vec,
        form: Form,
    ) -> None:
        """The results of all the rows are evenly spaced."""
        k.call(
            _multiply,
            outputs.sums.at(k, position, 0, 0),
            self.first + k.dot(position, self.strides[:-1]),
            Axes((rows, width), self.strides[-2:]),
            self.weights,
            outputs.finish(k, position, 0, 0),
            form=form,
        )


def position_strides(x: Tensor) -> tuple[Any, ...]:
    """A position is an image, a row, and a count of rows from there.

    A thread's scratch holds only the rows from there on.
    """
    batch, row = x.strides[:2]
    return (0, 0, row) if x.storage.per_thread else (batch, row, row)


def _multiply(
    k: Kernel,
    out: Plane,
    first: Pointer,
    axes: Axes,
    weights: Weights,
    finish: Finish,
    *,
    form: Form,
) -> None:
    starts, total = k.stack(MOST_ROWS + k.lanes, I64), axes.sizes[0] * axes.sizes[1]
    pieces = at_least((total + weights.pixels - 1) // weights.pixels, 1)
    size = (total + pieces * ROW_UNIT - 1) // (pieces * ROW_UNIT) * ROW_UNIT
    for done in k.range(0, total, size):
        count, addend = at_most(total - done, size), finish.addend
        list_starts(k, starts, axes, done, count)
        addend = addend._replace(
            first=addend.row(done).where(addend.first.address != 0, addend.first)
        )
        k.call(
            multiply_block,
            out.at(done),
            Left(first, starts, count, weights.offsets, weights.runs),
            weights.first,
            weights.columns,
            finish._replace(addend=addend),
            weights.part,
            None if form.leads else weights.first,
            panels=form.panels,
        )
