"""AffineGrid. The body that ONNX defines for it fails on a batch of one."""

from bevel.graph import Node, Value
from bevel.passes.lower.indexing import positions
from bevel.passes.lower.registry import lowering
from bevel.passes.rewrite import Patch


@lowering("AffineGrid")
def affine_grid(
    patch: Patch, theta: Value, _size: Value, *, node: Node, align_corners: int = 0
) -> Value:
    """A sum of one term for each axis, made a coordinate at a time and then interleaved."""
    batch, *sides, _ = node.output.shape
    rank = len(sides)

    def column(index: int) -> Value:
        picked = patch.add("Gather", theta, patch.dims(index), axis=2)
        return patch.reshape(picked, (batch, rank, *[1] * rank))

    total = column(rank)
    for axis, side in enumerate(sides):
        places = patch.cast(positions(patch, tuple(sides), axis), theta.dtype)
        extent = patch.cast(patch.dims(side), theta.dtype)
        last = patch.add("Sub", extent, 1)
        if align_corners:  # A lone element lies at -1, as in ONNX's reference.
            extent = last = patch.add("Max", last, 1)
        centred = patch.add("Div", patch.add("Sub", patch.add("Add", places, places), last), extent)
        total = patch.add("Add", total, patch.add("Mul", column(rank - 1 - axis), centred))
    return patch.transpose(total, (0, *range(2, rank + 2), 1))
