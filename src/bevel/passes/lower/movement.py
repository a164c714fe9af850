"""Rearrangements as Reshape, Transpose and Expand, and the old forms of Resize."""

from collections.abc import Sequence

import numpy as np

from bevel.dims import Dim
from bevel.graph import Node, Value
from bevel.ops.resize import IS_STAGE, resize_scales
from bevel.passes.lower.registry import lowering
from bevel.passes.rewrite import Patch


@lowering("Tile")
def tile(patch: Patch, x: Value, repeats: Value, *_: Value, node: Node) -> Value | None:
    if node.version < 6:
        return None
    single: list[Dim] = []
    repeated: list[Dim] = []
    for size, count in zip(x.shape, repeats.contents.tolist(), strict=True):
        single += [size] if count == 1 else [1, size]
        repeated += [size] if count == 1 else [count, size]
    return patch.reshape(patch.add("Expand", patch.reshape(x, single), repeated), node.output.shape)


@lowering("DepthToSpace")
def depth_to_space(
    patch: Patch, x: Value, *, node: Node, blocksize: int, mode: str = "DCR"
) -> Value:
    batch, _, height, width = x.shape
    depth = node.output.shape[1]
    split: tuple[Dim, ...]
    if mode == "DCR":
        split, order = (blocksize, blocksize, depth), (0, 3, 4, 1, 5, 2)
    else:
        split, order = (depth, blocksize, blocksize), (0, 1, 4, 2, 5, 3)
    blocks = patch.reshape(x, (batch, *split, height, width))
    return patch.reshape(patch.transpose(blocks, order), node.output.shape)


@lowering("SpaceToDepth")
def space_to_depth(
    patch: Patch, x: Value, *, node: Node, blocksize: int, mode: str = "DCR"
) -> Value:
    height, width = node.output.shape[2:]
    blocks = patch.reshape(x, (*x.shape[:2], height, blocksize, width, blocksize))
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return patch.reshape(patch.transpose(blocks, order), node.output.shape)


@lowering("Upsample", "Resize")
def resize(
    patch: Patch,
    x: Value,
    *inputs: Value | None,
    node: Node,
    mode: str = "nearest",
    scales: Sequence[float] = (),
) -> Value | None:
    """Before opset 11, nearest rounded down on an axis that grew, and up on one that shrank."""
    if node.version < 7:
        return None
    if node.op == "Resize" and node.version >= 11:
        return _interpolated_bytes(patch, x) if mode != "nearest" else None
    factors = inputs[0] if inputs and inputs[0] else patch.constant(scales, np.float32)

    if all(scale == 1 for scale in resize_scales(node)):
        return x

    def scaled(y: Value, by: Value, rounding: str) -> Value:
        options = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": rounding}
        return patch.add("Resize", y, None, by, mode=mode, **options, **{IS_STAGE: 1})

    only_grows = factors.constant is not None and np.all(factors.constant >= 1)
    if mode != "nearest" or node.op == "Upsample" or only_grows:
        return scaled(x, factors, "floor")
    shrunk = scaled(x, patch.add("Min", factors, 1), "ceil")
    return scaled(shrunk, patch.add("Max", factors, 1), "floor")


def _interpolated_bytes(patch: Patch, x: Value) -> Value | None:
    if x.dtype not in (np.int8, np.uint8):
        return None
    y = patch.copy(patch.node, patch.cast(x, np.float32), *patch.node.inputs[1:]).output
    limits = np.iinfo(x.dtype.name)
    return patch.cast(patch.add("Clip", patch.add("Round", y), limits.min, limits.max), x.dtype)
